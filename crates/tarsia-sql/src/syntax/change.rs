//! Parsing INSERT, UPDATE, DELETE and MERGE.

use datafusion::sql::sqlparser::ast::{AssignmentTarget, Expr, Ident, TableWithJoins, With};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarsia::{Error, Result};

use super::parser::Parser;
use super::{Action, Clause, Insert, Kind, RowChange, When, Write, alone, refuse};
use crate::error::OrError;
use crate::names::same_name;

impl Parser {
    /// A query or, as Hive has it, `WITH … INSERT …`.
    pub(super) fn query_or_insert(&mut self) -> Result<Kind> {
        let start = self.sql.index();
        let with_token = self.sql.peek_token();
        if self.takes("WITH") {
            let recursive = self.takes("RECURSIVE");
            let cte_tables = self.list(|parser| parser.sql.parse_cte().or_error())?;
            if self.takes("INSERT") {
                let mut statement = self.insert()?;
                if let Kind::Write(_, write) = &mut statement
                    && let Write::Insert(insert) = &mut **write
                    && insert
                        .query
                        .with
                        .replace(With { with_token: with_token.into(), recursive, cte_tables })
                        .is_some()
                {
                    return Err(refuse("WITH both before INSERT and before its query"));
                }
                return Ok(statement);
            }
            (start..self.sql.index()).for_each(|_| self.sql.prev_token());
        }
        self.query().map(Kind::Query)
    }

    pub(super) fn insert(&mut self) -> Result<Kind> {
        let overwrite = self.takes("OVERWRITE");
        self.takes("INTO");
        let table = self.optional_table_word()?;
        let mut columns = self.column_list()?;
        let partition = if self.takes("PARTITION") { self.partition_values()? } else { Vec::new() };
        if columns.is_empty() {
            columns = self.column_list()?;
        }
        let by_name = columns.is_empty() && self.takes("BY NAME");
        Ok(Kind::Write(
            table,
            Box::new(Write::Insert(Insert { overwrite, partition, columns, by_name, query: self.query()? })),
        ))
    }

    /// Names in brackets, as opposed to a query in brackets.
    fn column_list(&mut self) -> Result<Vec<String>> {
        let is_list = self.sees_token(0, &Token::LParen)
            && (self.sees_token(2, &Token::Comma) || self.sees_token(2, &Token::RParen));
        if is_list { self.bracketed(Self::name) } else { Ok(Vec::new()) }
    }

    fn target(&mut self) -> Result<(String, Option<Ident>)> {
        let table = self.table_name()?;
        let ends =
            ["SET", "EVOLVE COLUMNS", "WHERE", "USING", "LIMIT", "ORDER BY", "VERSION AS", "TIMESTAMP AS"]
                .iter()
                .any(|words| self.sees(words));
        let has_alias =
            self.takes("AS") || !ends && matches!(self.sql.peek_token_ref().token, Token::Word(_));
        Ok((table, has_alias.then(|| self.identifier()).transpose()?))
    }

    fn relations(&mut self, word: &str) -> Result<Vec<TableWithJoins>> {
        if self.takes(word) {
            self.list(|parser| parser.sql.parse_table_and_joins().or_error())
        } else {
            Ok(Vec::new())
        }
    }

    /// `owner` is the name by which a column may be qualified.
    fn assignments(&mut self, owner: &str) -> Result<Vec<(String, Expr)>> {
        self.list(|parser| {
            let assignment = parser.sql.parse_assignment().or_error()?;
            let AssignmentTarget::ColumnName(name) = &assignment.target else {
                return Err(refuse("setting several columns from one value"));
            };
            match name.0.iter().filter_map(|part| part.as_ident()).collect::<Vec<_>>().as_slice() {
                [column] => Ok((column.value.clone(), assignment.value)),
                [table, column] if same_name(&table.value, owner) => {
                    Ok((column.value.clone(), assignment.value))
                }
                _ => Err(Error::invalid(format!(
                    "cannot set {name}: only whole columns of {owner:?} can be set"
                ))),
            }
        })
    }

    /// The WHERE that ends an UPDATE or DELETE.
    fn last_condition(&mut self) -> Result<Option<Expr>> {
        let condition = self.condition()?;
        if self.sees("LIMIT") || self.sees("ORDER BY") {
            return Err(Error::unsupported(
                "a change takes no ORDER BY or LIMIT: use WHERE _rowid IN (SELECT _rowid FROM ... LIMIT ...)",
            ));
        }
        Ok(condition)
    }

    pub(super) fn update(&mut self) -> Result<Kind> {
        let (table, alias) = self.target()?;
        let evolve = self.takes("EVOLVE COLUMNS");
        self.expect("SET")?;
        let action =
            Action::Update(Some(self.assignments(alias.as_ref().map_or(&table, |alias| &alias.value))?));
        let source = self.relations("FROM")?;
        let change = RowChange {
            alias,
            evolve,
            source,
            ..RowChange::of_matches("UPDATE", action, self.last_condition()?)
        };
        Ok(Kind::Write(table, Box::new(Write::Change(change))))
    }

    pub(super) fn delete(&mut self) -> Result<Kind> {
        self.takes("FROM");
        let ((table, alias), source) = (self.target()?, self.relations("USING")?);
        let change = RowChange {
            alias,
            source,
            ..RowChange::of_matches("DELETE", Action::Delete, self.last_condition()?)
        };
        Ok(Kind::Write(table, Box::new(Write::Change(change))))
    }

    pub(super) fn truncate(&mut self) -> Result<Kind> {
        Ok(Kind::Write(
            self.optional_table_word()?,
            Box::new(Write::Change(RowChange::of_matches("DELETE", Action::Delete, None))),
        ))
    }

    pub(super) fn merge(&mut self) -> Result<Kind> {
        self.takes("INTO");
        let (table, alias) = self.target()?;
        self.expect("USING")?;
        let source = vec![alone(self.sql.parse_table_factor().or_error()?)];
        self.expect("ON")?;
        let (condition, mut clauses) = (Some(self.expression()?), Vec::<Clause>::new());
        while clauses.is_empty() || self.sees("WHEN") {
            let clause = self.merge_clause(alias.as_ref().map_or(&table, |alias| &alias.value))?;
            if clauses.iter().any(|earlier| earlier.when == clause.when && earlier.condition.is_none()) {
                return Err(Error::invalid(
                    "a WHEN clause can never apply, because one before it has no condition",
                ));
            }
            clauses.push(clause);
        }
        Ok(Kind::Write(
            table,
            Box::new(Write::Change(RowChange {
                operation: "MERGE",
                alias,
                source,
                condition,
                clauses,
                ..RowChange::default()
            })),
        ))
    }

    fn merge_clause(&mut self, owner: &str) -> Result<Clause> {
        let when = match () {
            () if self.takes("WHEN MATCHED") => When::Matched,
            () if self.takes("WHEN NOT MATCHED BY SOURCE") => When::NotInSource,
            () if self.takes("WHEN NOT MATCHED BY TARGET") || self.takes("WHEN NOT MATCHED") => {
                When::NotInTarget
            }
            () => return self.expected("WHEN [NOT] MATCHED"),
        };
        let condition = self.takes("AND").then(|| self.expression()).transpose()?;
        self.expect("THEN")?;
        let action = match when {
            _ if self.takes("DO NOTHING") => Action::Nothing,
            When::NotInTarget => {
                self.expect("INSERT")?;
                if self.sql.consume_token(&Token::Mul) || self.takes("ROW") {
                    Action::Insert(None)
                } else {
                    let columns = self.column_list()?;
                    self.expect("VALUES")?;
                    Action::Insert(Some((columns, self.bracketed(Self::expression)?)))
                }
            }
            _ if self.takes("DELETE") => Action::Delete,
            _ => {
                self.expect("UPDATE SET")?;
                let from_source = when == When::Matched && self.sql.consume_token(&Token::Mul);
                Action::Update((!from_source).then(|| self.assignments(owner)).transpose()?)
            }
        };
        Ok(Clause { when, condition, action })
    }
}
