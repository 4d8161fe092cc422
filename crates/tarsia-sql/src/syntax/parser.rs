//! The statement parser's entry points, its small statements, and what its other parts share.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use datafusion::sql::sqlparser::parser::{Parser as SqlParser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarsia::{Error, Optimize, PartitionBy, Result};

use super::depth::{MAX_NESTING, too_deep};
use super::dialect::Tarsia;
use super::tokens::{Locator, tokenize};
use super::{AsOf, Kind, PartitionValues, Show, Statement, Write, refuse};
use crate::error::OrError;

pub(crate) fn parse_script(script: &str) -> Result<Vec<Statement>> {
    let (tokens, mut locator) = (tokenize(script)?, Locator::new(script));
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { continue };
        locator.advance(first.span.start);
        let text = locator.advance(last.span.end).to_owned();
        statements.push(Statement { text, kind: Parser::run(tokens.to_vec(), Parser::statement)? });
    }
    Ok(statements)
}

pub(crate) fn parse_expression(text: &str) -> Result<Expr> {
    tokenize(text)
        .and_then(|tokens| Parser::run(tokens, Parser::expression))
        .map_err(|error| error.context(format_args!("in {text:?}")))
}

pub(crate) fn parse_query(text: &str) -> Result<Box<Query>> {
    Parser::run(tokenize(text)?, Parser::query)
}

/// A column's name, or a period such as `day(ts)`.
pub(crate) fn parse_partition(text: &str) -> PartitionBy {
    let parsed = tokenize(text).and_then(|tokens| Parser::run(tokens, Parser::partition_part));
    parsed.unwrap_or_else(|_| PartitionBy::Value(text.into()))
}

pub(super) struct Parser {
    pub sql: SqlParser<'static>,
}

impl Parser {
    fn run<T>(tokens: Vec<TokenWithSpan>, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let sql =
            SqlParser::new(&Tarsia).with_recursion_limit(3 * MAX_NESTING).with_tokens_with_locations(tokens);
        let mut parser = Self { sql };
        let parsed = crate::stack::with_room(|| parse(&mut parser))?;
        if parser.at_end() { Ok(parsed) } else { parser.expected("the end of the statement") }
    }

    pub fn at_end(&self) -> bool {
        self.sql.peek_token_ref().token == Token::EOF
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let failed: Result<T, ParserError> = self.sql.expected_ref(what, self.sql.peek_token_ref());
        failed.or_error()
    }

    /// Whether these words, separated by spaces, come next. They need not be sqlparser's keywords.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(index, wanted)| {
            matches!(&self.sql.peek_nth_token_ref(index).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    pub fn takes(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.sql.advance_token());
        }
        seen
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.takes(words) { Ok(()) } else { self.expected(words) }
    }

    pub fn sees_token(&self, ahead: usize, token: &Token) -> bool {
        self.sql.peek_nth_token_ref(ahead).token == *token
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        self.sql.expect_token(token).map(drop).or_error()
    }

    pub fn identifier(&mut self) -> Result<Ident> {
        self.sql.parse_identifier().or_error()
    }

    pub fn name(&mut self) -> Result<String> {
        Ok(self.identifier()?.value)
    }

    pub fn table_name(&mut self) -> Result<String> {
        let name = self.name()?;
        if self.sees_token(0, &Token::Period) {
            return Err(Error::invalid(format!(
                "a table's name has one part: leave out \"{name}.\", or quote the whole name"
            )));
        }
        Ok(name)
    }

    pub fn expression(&mut self) -> Result<Expr> {
        self.sql.parse_expr().or_error()
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        self.sql.parse_query().or_error()
    }

    pub fn condition(&mut self) -> Result<Option<Expr>> {
        self.takes("WHERE").then(|| self.expression()).transpose()
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.sql.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(&Token::RParen).map(|()| items)
    }

    /// A list whose brackets may be left out.
    pub fn maybe_bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.sees_token(0, &Token::LParen) { self.bracketed(item) } else { self.list(item) }
    }

    /// The text of the tokens up to one that `ends` it.
    fn text_until(&mut self, ends: &[Token]) -> Result<String> {
        let mut text = String::new();
        while !self.at_end() && !ends.contains(&self.sql.peek_token_ref().token) {
            text += &match self.sql.next_token().token {
                Token::SingleQuotedString(text) => text,
                Token::Word(word) => word.value,
                other => other.to_string(),
            };
        }
        Ok(text)
    }

    pub fn properties(&mut self) -> Result<BTreeMap<String, String>> {
        let property = |parser: &mut Self| {
            let name = parser.text_until(&[Token::Eq, Token::Comma, Token::RParen])?;
            parser.expect_token(&Token::Eq)?;
            Ok((name, parser.text_until(&[Token::Comma, Token::RParen])?))
        };
        let (listed, mut properties) = (self.bracketed(property)?, BTreeMap::new());
        for (name, value) in listed {
            if properties.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(format!("the property {name:?} is set twice")));
            }
        }
        Ok(properties)
    }

    pub fn partition_values(&mut self) -> Result<PartitionValues> {
        self.bracketed(|parser| {
            Ok((
                parser.name()?,
                parser.sql.consume_token(&Token::Eq).then(|| parser.expression()).transpose()?,
            ))
        })
    }

    fn statement(&mut self) -> Result<Kind> {
        let first = self.sql.peek_token_ref().token.to_string().to_uppercase();
        if ["SELECT", "WITH", "VALUES", "("].contains(&first.as_str()) {
            return self.query_or_insert();
        }
        self.sql.advance_token();
        Ok(match first.as_str() {
            "EXPLAIN" if !self.sees("EXPLAIN") => {
                Kind::Explain { analyze: self.takes("ANALYZE"), inner: Box::new(self.statement()?) }
            }
            "CREATE" => self.create()?,
            "ALTER" => self.alter()?,
            "INSERT" => self.insert()?,
            "UPDATE" => self.update()?,
            "DELETE" => self.delete()?,
            "TRUNCATE" => self.truncate()?,
            "MERGE" => self.merge()?,
            "DROP" => self.drop()?,
            "RESTORE" => self.restore()?,
            "OPTIMIZE" => self.optimize()?,
            "VACUUM" => self.vacuum()?,
            "SHOW" => Kind::Show(self.show()?),
            "DESCRIBE" | "DESC" => Kind::Show(Show::Columns(self.optional_table_word()?)),
            "SET" => self.set()?,
            "BEGIN" | "START" => self.transaction_word(Kind::Begin),
            "COMMIT" => self.transaction_word(Kind::Commit),
            "ROLLBACK" => self.transaction_word(Kind::Rollback),
            _ => {
                self.sql.prev_token();
                return self.expected("a statement");
            }
        })
    }

    /// A table's name, with or without TABLE before it.
    pub fn optional_table_word(&mut self) -> Result<String> {
        self.takes("TABLE");
        self.table_name()
    }

    fn transaction_word(&mut self, kind: Kind) -> Kind {
        let _ = self.takes("TRANSACTION") || self.takes("WORK");
        kind
    }

    fn drop(&mut self) -> Result<Kind> {
        let is_view = self.takes("VIEW");
        if !is_view {
            self.expect("TABLE")?;
        }
        Ok(Kind::Drop { is_view, if_exists: self.takes("IF EXISTS"), name: self.table_name()? })
    }

    fn restore(&mut self) -> Result<Kind> {
        let table = self.optional_table_word()?;
        let columns = if self.takes("COLUMNS") || self.takes("COLUMN") {
            self.maybe_bracketed(Self::name)?
        } else {
            Vec::new()
        };
        self.takes("TO");
        let Some(version) = self.sql.maybe_parse_table_version().or_error()? else {
            return self.expected("VERSION AS OF or TIMESTAMP AS OF");
        };
        let filter = self.condition()?;
        if filter.is_some() && columns.is_empty() {
            return Err(refuse("RESTORE with WHERE but without COLUMNS"));
        }
        Ok(Kind::Write(
            table,
            Box::new(Write::Restore { version: AsOf::from_ast(version)?, columns, filter }),
        ))
    }

    fn optimize(&mut self) -> Result<Kind> {
        let table = self.optional_table_word()?;
        let how = match () {
            () if self.takes("COLUMNS") => Optimize::Columns,
            () if self.takes("FULL") => Optimize::Full,
            () => Optimize::Auto,
        };
        Ok(Kind::Write(table, Box::new(Write::Optimize { how, filter: self.condition()? })))
    }

    fn vacuum(&mut self) -> Result<Kind> {
        let (table, mut retain_hours) = (self.optional_table_word()?, None);
        if self.takes("RETAIN") {
            let Token::Number(number, _) = &self.sql.peek_token_ref().token else {
                return self.expected("a number");
            };
            let number: f64 =
                number.parse().map_err(|_| Error::invalid(format!("{number} is not a number")))?;
            self.sql.advance_token();
            retain_hours = Some(match () {
                () if self.takes("HOURS") || self.takes("HOUR") => number,
                () if self.takes("DAYS") || self.takes("DAY") => 24.0 * number,
                () => return self.expected("HOURS or DAYS"),
            });
        }
        Ok(Kind::Vacuum { table, retain_hours, dry_run: self.takes("DRY RUN") })
    }

    fn show(&mut self) -> Result<Show> {
        Ok(match () {
            () if self.takes("TABLES") => Show::Tables,
            () if self.takes("CREATE TABLE") => Show::Create(self.table_name()?),
            () if self.takes("PARTITIONS") => Show::Partitions(self.table_name()?),
            () if self.takes("TAGS") => Show::Tags(self.table_name()?),
            () if self.takes("COLUMNS FROM") || self.takes("COLUMNS IN") => Show::Columns(self.table_name()?),
            () => return self.expected("TABLES, CREATE TABLE, COLUMNS, PARTITIONS or TAGS"),
        })
    }

    fn set(&mut self) -> Result<Kind> {
        let name = if self.takes("TIME ZONE") {
            "timezone".into()
        } else {
            self.text_until(&[Token::Eq, Token::make_keyword("TO"), Token::make_keyword("to")])?
        };
        let _ = self.sql.consume_token(&Token::Eq) || self.takes("TO");
        if self.at_end() {
            return self.expected("a value");
        }
        Ok(Kind::Set { name: name.to_lowercase(), value: self.text_until(&[])? })
    }
}

impl<T> OrError<T> for Result<T, ParserError> {
    fn or_error(self) -> tarsia::Result<T> {
        self.map_err(|error| match error {
            ParserError::ParserError(message) if message.starts_with("No infix parser") => {
                let place = message.rfind(" at Line").map_or("", |start| &message[start..]);
                Error::invalid(format!("syntax error: unknown operator{place}"))
            }
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                Error::invalid(format!("syntax error: {message}"))
            }
            ParserError::RecursionLimitExceeded => too_deep(),
        })
    }
}
