//! The limits on how deep a statement may be.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarsia::{Error, Result};

use super::dialect::{keyword, opens_type};

/// Planning recurses on an expression's depth, and a chain of operators is as deep as it is long.
pub(crate) const MAX_CHAIN: usize = 500;
/// For sums, OR and UNION ALL, which are made shallow before they are planned.
const MAX_TERMS: usize = 5_000;
pub(super) const MAX_NESTING: usize = 100;

pub(crate) fn too_deep() -> Error {
    Error::invalid(format!(
        "the statement nests more than {MAX_NESTING} deep, or chains more than {MAX_CHAIN} operators ({MAX_TERMS} of OR, UNION ALL, or + and - on integers and floats). Use IN (...) or a join instead"
    ))
}

/// A bound on the depth of a tree.
#[derive(Clone, Copy, Default)]
struct Depth {
    /// Levels of the kinds that [`MAX_TERMS`] limits.
    terms: usize,
    others: usize,
}

const TERM: Depth = Depth { terms: 1, others: 0 };
const OTHER: Depth = Depth { terms: 0, others: 1 };

impl Depth {
    fn max(self, other: Self) -> Self {
        Self { terms: self.terms.max(other.terms), others: self.others.max(other.others) }
    }
}

impl std::ops::Add for Depth {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { terms: self.terms + other.terms, others: self.others + other.others }
    }
}

/// How tightly an operator binds.
#[derive(Clone, Copy)]
enum Tier {
    /// Set operations and joins.
    Relation,
    /// What separates the items of a list.
    Item,
    Or,
    And,
    Other,
    Product,
}

const TIERS: usize = Tier::Product as usize + 1;

/// The chains that have begun inside a bracket, a CASE or a type.
#[derive(Default)]
struct Level {
    /// What ends a CASE or a type.
    end: Option<Token>,
    /// For each tier, the operators of its open chain, and the depth of the deepest operand that has ended.
    chains: [(Depth, Depth); TIERS],
}

impl Level {
    /// Of the open chain of the tier with this index.
    fn depth(&self, tier: usize) -> Depth {
        self.chains[tier..]
            .iter()
            .rev()
            .fold(Depth::default(), |open, (chain, ended)| *chain + ended.max(open))
    }

    /// An operator ends the chains of those that bind more tightly.
    fn push(&mut self, tier: Tier, operator: Depth) {
        let (tier, operand) = (tier as usize, self.depth(tier as usize + 1));
        self.chains[tier + 1..].fill(Default::default());
        let (chain, ended) = &mut self.chains[tier];
        (*chain, *ended) = (*chain + operator, ended.max(operand));
    }

    fn push_operand(&mut self, depth: Depth) {
        let (_, ended) = &mut self.chains[TIERS - 1];
        *ended = ended.max(depth);
    }
}

/// Whether a `+` or `-` after this token can be more than a sign.
fn ends_operand(token: &Token) -> bool {
    matches!(
        token,
        Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen | Token::RBracket
    )
}

/// Refuses a text whose tree could be too deep, before there is a tree to overflow the stack.
pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use {Keyword as K, Token as T};
    let (mut outer, mut level, end) = (Vec::<Level>::new(), Level::default(), T::make_keyword("END"));
    let word_at = |index: usize| tokens.get(index).map_or(K::NoKeyword, |token| keyword(&token.token));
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
                level.push_operand(inner.depth(0) + OTHER);
                // `a[1][2]…` chains too.
                if *token == T::RBracket {
                    level.push(Tier::Product, OTHER);
                }
            }
            (T::SemiColon, _) => (outer, level) = Default::default(),
            (T::Comma, _) | (_, K::WHEN | K::SELECT) => level.push(Tier::Item, Depth::default()),
            (_, K::UNION) if word_at(index + 1) == K::ALL && word_at(index + 2) != K::BY => {
                level.push(Tier::Relation, TERM)
            }
            (_, K::UNION | K::EXCEPT | K::INTERSECT | K::MINUS | K::JOIN | K::PIVOT | K::UNPIVOT) => {
                level.push(Tier::Relation, OTHER)
            }
            (_, K::OR) => level.push(Tier::Or, TERM),
            (_, K::AND) => level.push(Tier::And, OTHER),
            (T::Plus | T::Minus, _) if index > 0 && ends_operand(&tokens[index - 1].token) => {
                level.push(Tier::Other, TERM)
            }
            (T::Plus | T::Minus | T::Mul | T::Div | T::Mod | T::DoubleColon, _) => {
                level.push(Tier::Product, OTHER)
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
            ) => level.push(Tier::Other, OTHER),
            (T::Word(_) | T::Number(..) | T::SingleQuotedString(_), _) => {}
            (T::Period, _) if tokens.get(index + 2).is_none_or(|next| next.token != T::Period) => {}
            _ => level.push(Tier::Other, OTHER),
        }
        let Depth { terms, others } = level.depth(0);
        if terms > MAX_TERMS || others > MAX_CHAIN || outer.len() >= MAX_NESTING {
            return Err(too_deep());
        }
        crate::stack::expect_depth(terms + others + 3 * outer.len());
    }
    Ok(())
}
