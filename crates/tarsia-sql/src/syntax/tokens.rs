//! What happens to a script's tokens before they are parsed.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TableVersion};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tarsia::{Error, Result};

use super::dialect::Tarsia;

/// Planning recurses on an expression's depth, and a chain of operators is as deep as it is long.
pub(crate) const MAX_CHAIN: usize = 500;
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

pub(super) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Whether the token at `index` is the `<` of a type.
fn opens_type(tokens: &[TokenWithSpan], index: usize) -> bool {
    tokens[index].token == Token::Lt
        && index > 0
        && matches!(keyword(&tokens[index - 1].token), Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP)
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

/// The chains that have begun inside a bracket, a CASE or a type.
#[derive(Default)]
struct Level {
    /// What ends a CASE or a type.
    end: Option<Token>,
    /// In the statement so far.
    relations: usize,
    /// AND and OR in the present list item.
    connectives: usize,
    /// Other operators since the last of those.
    operators: usize,
    /// The depth of the deepest operand so far, since operators that follow lie above it.
    below: usize,
    /// The depth of the deepest list item that has ended.
    deepest: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.relations + self.deepest.max(self.connectives + self.operators + self.below)
    }
}

/// Refuses a text whose tree could be too deep, before there is a tree to overflow the stack.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use {Keyword as K, Token as T};
    let (mut outer, mut level, end) = (Vec::<Level>::new(), Level::default(), T::make_keyword("END"));
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        let word = keyword(token);
        let mut open = |end| outer.push(std::mem::replace(&mut level, Level { end, ..Level::default() }));
        match (token, word) {
            (T::LParen | T::LBracket | T::LBrace, _) => open(None),
            (_, K::CASE) => open(Some(end.clone())),
            _ if opens_type(tokens, index) => open(Some(T::Gt)),
            _ if matches!(token, T::RParen | T::RBracket | T::RBrace)
                || level.end.as_ref() == Some(if word == K::END { &end } else { token }) =>
            {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.below = level.below.max(inner.depth() + 1);
                // `a[1][2]…` chains too.
                level.operators += usize::from(*token == T::RBracket);
            }
            (T::SemiColon, _) => (outer, level) = Default::default(),
            (T::Comma, _) | (_, K::WHEN | K::SELECT) => {
                level.deepest = level.depth() - level.relations;
                (level.connectives, level.operators, level.below) = (0, 0, 0);
            }
            (_, K::UNION | K::EXCEPT | K::INTERSECT | K::MINUS | K::JOIN | K::PIVOT | K::UNPIVOT) => {
                level.relations += 1
            }
            (_, K::AND | K::OR) => {
                level.below = level.below.max(std::mem::take(&mut level.operators));
                level.connectives += 1;
            }
            (
                _,
                K::IS | K::IN | K::NOT | K::BETWEEN | K::LIKE | K::ILIKE | K::RLIKE | K::REGEXP | K::SIMILAR,
            )
            | (
                _,
                K::XOR
                | K::DIV
                | K::AT
                | K::COLLATE
                | K::OPERATOR
                | K::OVERLAPS
                | K::MEMBER
                | K::NOTNULL
                | K::MATCH
                | K::INTERVAL
                | K::PRIOR,
            ) => level.operators += 1,
            (T::Word(_) | T::Number(..) | T::SingleQuotedString(_), _) => {}
            (T::Period, _) if tokens.get(index + 2).is_none_or(|next| next.token != T::Period) => {}
            _ => level.operators += 1,
        }
        if level.depth() > MAX_CHAIN || outer.len() >= MAX_NESTING {
            return Err(too_deep());
        }
        crate::stack::expect_depth(level.depth() + 3 * outer.len());
    }
    Ok(())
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
