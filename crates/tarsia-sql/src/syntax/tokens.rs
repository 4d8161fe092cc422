//! What happens to a script's tokens before they are parsed.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TableVersion};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tarsia::{Error, Result};

use super::dialect::Tarsia;

/// Planning recurses on an expression's depth, and a chain of operators is as deep as it is long.
const MAX_CHAIN: usize = 1000;
pub(super) const MAX_NESTING: usize = 100;

pub(crate) fn too_deep() -> Error {
    Error::invalid(format!(
        "the statement nests more than {MAX_NESTING} deep, or chains more than {MAX_CHAIN} operators. Use IN (...) or a join instead"
    ))
}

/// Without white space and comments.
pub(super) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&Tarsia, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Error::invalid(format!("syntax error: {error}")))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_depth(&tokens)?;
    mark_tags(&mut tokens);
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

pub(super) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword as K;
    // For each open bracket, the operators in the present list item, and the relations so far.
    let (mut levels, mut total) = (vec![(0, 0)], 0);
    for TokenWithSpan { token, .. } in tokens {
        let (innermost, nested) = (levels.len() - 1, levels.len() > 1);
        let (operators, relations) = &mut levels[innermost];
        match (token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => levels.push((0, 0)),
            (Token::RParen | Token::RBracket | Token::RBrace, _) if nested => {
                total -= *operators + *relations;
                levels.pop();
                // `a[1][2]…` chains too.
                if *token == Token::RBracket {
                    levels[innermost - 1].0 += 1;
                    total += 1;
                }
            }
            (Token::SemiColon, _) => (levels, total) = (vec![(0, 0)], 0),
            (Token::Comma, _) | (_, K::WHEN | K::SELECT) => total -= std::mem::take(operators),
            (_, K::UNION | K::EXCEPT | K::INTERSECT | K::JOIN) => {
                (*relations, total) = (*relations + 1, total + 1)
            }
            (_, K::AND | K::OR | K::XOR | K::IS | K::IN | K::LIKE | K::ILIKE | K::AT | K::COLLATE)
            | (
                Token::Plus
                | Token::Minus
                | Token::Mul
                | Token::Div
                | Token::Mod
                | Token::StringConcat
                | Token::DoubleColon,
                _,
            )
            | (
                Token::Pipe
                | Token::Ampersand
                | Token::Caret
                | Token::ShiftLeft
                | Token::ShiftRight
                | Token::DuckIntDiv,
                _,
            ) => {
                (*operators, total) = (*operators + 1, total + 1);
            }
            _ => {}
        }
        if total > MAX_CHAIN || levels.len() > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(())
}

/// sqlparser takes only a number after `VERSION AS OF`. A tag or a parameter becomes `AT(…)`,
/// which has as many tokens.
fn mark_tags(tokens: &mut [TokenWithSpan]) {
    for start in 0..tokens.len().saturating_sub(3) {
        let [version, as_, of, value] = &mut tokens[start..start + 4] else { continue };
        let is_clause = [&version, &as_, &of].map(|token| keyword(&token.token))
            == [Keyword::VERSION, Keyword::AS, Keyword::OF];
        if is_clause && !matches!(value.token, Token::Number(..)) {
            (version.token, as_.token) = (Token::make_keyword("AT"), Token::LParen);
            of.token = std::mem::replace(&mut value.token, Token::RParen);
        }
    }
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
