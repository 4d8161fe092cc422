//! Parsing CREATE TABLE and CREATE VIEW.

use datafusion::sql::sqlparser::ast::{ColumnOption, DataType, GeneratedExpressionMode};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarsia::{Error, PARTITION_DATE, PARTITION_TIME, PartitionBy, Period, Result};

use super::parser::Parser;
use super::{ColumnDef, Create, Kind, refuse};
use crate::error::OrError;

fn period_named(name: &str) -> Result<Period> {
    Ok(match name.to_lowercase().trim_end_matches('s') {
        "hour" => Period::Hour,
        "day" | "date" => Period::Day,
        "month" => Period::Month,
        "year" => Period::Year,
        _ => {
            return Err(Error::invalid(format!(
                "cannot partition by {name}: use a column, or hour, day, month or year of one"
            )));
        }
    })
}

impl Parser {
    pub(super) fn create(&mut self) -> Result<Kind> {
        let replace = self.takes("OR REPLACE");
        let temporary = self.takes("TEMPORARY") || self.takes("TEMP");
        if self.takes("VIEW") {
            let name = self.table_name()?;
            self.expect("AS")?;
            return match temporary {
                true => Ok(Kind::CreateView { name, query: self.query()?, replace }),
                false => Err(Error::unsupported("views are not stored: use CREATE TEMPORARY VIEW")),
            };
        }
        self.expect("TABLE")?;
        let mut create = Create {
            replace,
            temporary,
            if_not_exists: self.takes("IF NOT EXISTS"),
            name: self.table_name()?,
            ..Create::default()
        };
        if create.replace && create.if_not_exists {
            return Err(Error::invalid("OR REPLACE and IF NOT EXISTS contradict each other"));
        }
        if self.sees_token(0, &Token::LParen) {
            create.columns = self.bracketed(Self::column_def)?;
        }
        while !self.at_end() && create.query.is_none() {
            self.create_clause(&mut create)?;
        }
        Ok(Kind::Create(Box::new(create)))
    }

    fn create_clause(&mut self, create: &mut Create) -> Result<()> {
        if create.partition_by.is_empty() && (self.sees("PARTITIONED BY") || self.sees("PARTITION BY")) {
            create.timestamps_by_day = self.sees("PARTITION");
            self.sql.advance_token();
            self.expect("BY")?;
            let bracketed = self.sees_token(0, &Token::LParen);
            create.partition_by = self.maybe_bracketed(|parser| {
                let has_type = bracketed && matches!(parser.sql.peek_nth_token_ref(1).token, Token::Word(_));
                if !has_type {
                    return parser.partition_part();
                }
                let column = parser.column_def()?;
                create.partition_columns.push(column.clone());
                Ok(PartitionBy::Value(column.name))
            })?;
        } else if create.cluster_by.is_empty() && (self.takes("CLUSTERED BY") || self.takes("CLUSTER BY")) {
            create.cluster_by = self.maybe_bracketed(Self::name)?;
        } else if self.takes("TBLPROPERTIES") || self.takes("OPTIONS") {
            create.properties.extend(self.properties()?);
        } else if self.takes("COMMENT") {
            create.properties.insert("comment".into(), self.sql.parse_literal_string().or_error()?);
        } else if self.takes("AS") {
            create.query = Some(self.query()?);
        } else if !self.takes("STORED AS PARQUET") {
            return self.expected("PARTITIONED BY, CLUSTERED BY, TBLPROPERTIES, COMMENT or AS");
        }
        Ok(())
    }

    /// `dt`, `day(ts)`, `DATE(ts)`, `TIMESTAMP_TRUNC(ts, HOUR)` or `_PARTITIONDATE`.
    pub(super) fn partition_part(&mut self) -> Result<PartitionBy> {
        let first = self.name()?;
        let (column, period) = match self.sees_token(0, &Token::LParen) {
            false => (first, None),
            true => match self.bracketed(Self::name)?.as_slice() {
                [column] => (column.clone(), Some(period_named(&first)?)),
                [column, period] if first.to_lowercase().ends_with("_trunc") => {
                    (column.clone(), Some(period_named(period)?))
                }
                _ => return Err(refuse(format_args!("partitioning by {first}(...) of these arguments"))),
            },
        };
        let is_arrival =
            [PARTITION_DATE, PARTITION_TIME].iter().any(|hidden| hidden.eq_ignore_ascii_case(&column));
        Ok(match period {
            _ if is_arrival => PartitionBy::Arrival(period.unwrap_or(Period::Day)),
            Some(period) => PartitionBy::Time(column, period),
            None => PartitionBy::Value(column),
        })
    }

    pub(super) fn column_def(&mut self) -> Result<ColumnDef> {
        if let Some(constraint) =
            ["PRIMARY KEY", "FOREIGN KEY", "CONSTRAINT"].into_iter().find(|words| self.sees(words))
        {
            return Err(refuse(constraint));
        }
        let parsed = self.sql.parse_column_def().or_error()?;
        let mut column = ColumnDef {
            name: parsed.name.value,
            data_type: parsed.data_type,
            generated: None,
            not_null: false,
            default: None,
            comment: None,
        };
        for option in parsed.options {
            match option.option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => column.not_null = true,
                ColumnOption::Default(value) => column.default = Some(value),
                ColumnOption::Generated {
                    generation_expr: Some(expression),
                    generation_expr_mode: None | Some(GeneratedExpressionMode::Stored),
                    ..
                } => {
                    column.generated = Some(expression);
                }
                ColumnOption::Comment(text) => column.comment = Some(text),
                other => return Err(refuse(format_args!("{other} on column {:?}", column.name))),
            }
        }
        if column.data_type == DataType::Unspecified && column.generated.is_none() {
            self.expected("a type")
        } else {
            Ok(column)
        }
    }
}
