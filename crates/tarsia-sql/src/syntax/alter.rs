//! Parsing ALTER TABLE.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarsia::{Error, Result};

use super::parser::Parser;
use super::{Alter, AsOf, Kind, Write, all_of};
use crate::error::OrError;

fn unbracketed(expr: Expr) -> Expr {
    if let Expr::Nested(inner) = expr { *inner } else { expr }
}

impl Parser {
    pub(super) fn alter(&mut self) -> Result<Kind> {
        self.expect("TABLE")?;
        let table = self.table_name()?;
        let change = match () {
            () if self.takes("ADD") => self.add_columns()?,
            () if self.takes("DROP TAG") => Alter::DropTag(self.name()?),
            () if self.takes("DROP") => self.drop_part()?,
            () if self.takes("RENAME") && !self.sees("TO") => {
                self.takes("COLUMN");
                let name = self.name()?;
                self.expect("TO")?;
                Alter::RenameColumn(name, self.name()?)
            }
            () if self.takes("ALTER") => {
                self.takes("COLUMN");
                let name = self.name()?;
                if self.takes("SET EXPRESSION") {
                    self.takes("AS");
                    Alter::SetExpression(name, self.expression().map(unbracketed)?)
                } else {
                    self.takes("SET DATA");
                    self.expect("TYPE")?;
                    Alter::SetType(name, self.sql.parse_data_type().or_error()?)
                }
            }
            () if self.takes("SET TBLPROPERTIES") || self.takes("SET OPTIONS") => {
                Alter::SetProperties(self.properties()?)
            }
            () if self.takes("CREATE TAG") => {
                let name = self.name()?;
                let version = match () {
                    () if self.takes("AS OF VERSION") => Some(AsOf::Version(self.expression()?)),
                    () if self.takes("AS OF TIMESTAMP") => Some(AsOf::Time(self.expression()?)),
                    () => None,
                };
                Alter::CreateTag(name, version)
            }
            () if self.takes("CLONE PARTITION") => {
                let from = self.partition_values()?;
                self.expect("TO")?;
                self.takes("PARTITION");
                Alter::ClonePartition {
                    from,
                    to: self.partition_values()?,
                    overwrite: self.takes("OVERWRITE"),
                }
            }
            () => return self.expected(
                "ADD, DROP, RENAME COLUMN, ALTER COLUMN, SET TBLPROPERTIES, CREATE TAG or CLONE PARTITION",
            ),
        };
        Ok(Kind::Write(table, Box::new(Write::Alter(change))))
    }

    fn column_word(&mut self) {
        let _ = self.takes("COLUMNS") || self.takes("COLUMN");
    }

    fn add_columns(&mut self) -> Result<Alter> {
        self.column_word();
        let if_not_exists = self.takes("IF NOT EXISTS");
        if self.sees("PARTITION") && self.sees_token(1, &Token::LParen) {
            return Err(Error::unsupported(
                "a partition exists while it has rows: leave out ADD PARTITION, and INSERT them",
            ));
        }
        let columns = self.maybe_bracketed(|parser| {
            if parser.takes("ADD") {
                parser.column_word();
            }
            parser.column_def()
        })?;
        Ok(Alter::AddColumns { columns, if_not_exists })
    }

    fn drop_part(&mut self) -> Result<Alter> {
        let mut if_exists = self.takes("IF EXISTS");
        if !self.takes("PARTITION") {
            self.column_word();
            if_exists |= self.takes("IF EXISTS");
            return Ok(Alter::DropColumns { names: self.maybe_bracketed(Self::name)?, if_exists });
        }
        let conditions = self.bracketed(Self::expression)?.into_iter().map(|condition| match condition {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if matches!(&*right, Expr::Value(null) if null.value == Value::Null) => {
                Expr::IsNull(left)
            }
            other => other,
        });
        all_of(conditions).map_or_else(
            || self.expected("a partition"),
            |filter| Ok(Alter::DropPartition { filter, if_exists }),
        )
    }
}
