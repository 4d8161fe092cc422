//! What happens to a script's tokens before they are parsed.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TableVersion};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tarsia::{Error, Result};

use super::depth::check_depth;
use super::dialect::{Tarsia, keyword, opens_type};

/// Without white space and comments.
pub(super) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&Tarsia, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Error::invalid(format!("syntax error: {error}")))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut tokens = split_closing_angles(tokens);
    check_depth(&tokens)?;
    mark_tags(&mut tokens)?;
    tokens.iter_mut().try_for_each(read_hexadecimal)?;
    Ok(tokens)
}

/// Whether a script ends where a statement does, so that a shell can run it.
pub fn is_complete(script: &str) -> bool {
    match Tokenizer::new(&Tarsia, script).tokenize() {
        Ok(tokens) => tokens
            .iter()
            .rfind(|token| !matches!(token, Token::Whitespace(_)))
            .is_none_or(|last| *last == Token::SemiColon),
        Err(error) => !["Unterminated", "EOF"].iter().any(|open| error.message.contains(open)),
    }
}

/// sqlparser gives the `[]` of `STRUCT<a STRUCT<b INT>>[]` to the inner type, unless `>>` is two tokens.
fn split_closing_angles(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut split, mut open) = (Vec::with_capacity(tokens.len()), 0usize);
    for mut token in tokens {
        if token.token == Token::ShiftRight && open > 1 {
            (token.token, open) = (Token::Gt, open - 1);
            split.push(token.clone());
        }
        open = match token.token {
            Token::Gt => open.saturating_sub(1),
            Token::SemiColon => 0,
            _ => open,
        };
        split.push(token);
        open += usize::from(opens_type(&split, split.len() - 1));
    }
    split
}

/// sqlparser takes only a number after `VERSION AS OF`. A tag or a parameter becomes `AT(…)`,
/// which has as many tokens.
fn mark_tags(tokens: &mut [TokenWithSpan]) -> Result<()> {
    for start in 0..tokens.len().saturating_sub(3) {
        let [version, as_, of, value] = &mut tokens[start..start + 4] else { continue };
        let is_clause = [&version, &as_, &of].map(|token| keyword(&token.token))
            == [Keyword::VERSION, Keyword::AS, Keyword::OF];
        if is_clause && matches!(value.token, Token::Minus | Token::Plus | Token::LParen) {
            return Err(Error::invalid(format!(
                "VERSION AS OF takes a number from 0, a tag or a parameter{}",
                value.span.start
            )));
        } else if is_clause && !matches!(value.token, Token::Number(..)) {
            (version.token, as_.token) = (Token::make_keyword("AT"), Token::LParen);
            of.token = std::mem::replace(&mut value.token, Token::RParen);
        }
    }
    Ok(())
}

/// `0x10` is a number and `X'10'` is bytes. Their tokens differ only in length.
fn read_hexadecimal(TokenWithSpan { token, span }: &mut TokenWithSpan) -> Result<()> {
    if let Token::HexStringLiteral(digits) = token
        && span.end == Location::new(span.start.line, span.start.column + 2 + digits.len() as u64)
    {
        let number = u64::from_str_radix(&digits.replace('_', ""), 16).map_err(|_| {
            Error::invalid(format!("0x{digits} is not a 64-bit number. Bytes are X'{digits}'"))
        })?;
        *token = Token::Number(number.to_string(), false);
    }
    Ok(())
}

/// The inverse of [`mark_tags`].
pub(super) fn tag_of(version: &TableVersion) -> Option<Expr> {
    let TableVersion::Function(Expr::Function(at)) = version else { return None };
    let FunctionArguments::List(list) = &at.args else { return None };
    match list.args.as_slice() {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(tag))] if at.name.to_string() == "AT" => {
            Some(tag.clone())
        }
        _ => None,
    }
}

/// Finds the text at ascending locations of a script.
pub(super) struct Locator<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Locator<'a> {
    pub fn new(script: &'a str) -> Self {
        Self { rest: script, at: Location::new(1, 1) }
    }

    /// The text from the last location to this one.
    pub fn advance(&mut self, to: Location) -> &'a str {
        let mut letters = self.rest.chars();
        while self.at < to {
            self.at = match letters.next() {
                Some('\n') => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => break,
            };
        }
        let (passed, rest) = self.rest.split_at(self.rest.len() - letters.as_str().len());
        self.rest = rest;
        passed
    }
}
