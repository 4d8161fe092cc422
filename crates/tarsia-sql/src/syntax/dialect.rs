//! Which of sqlparser's optional syntax is on. What is off is a syntax error, so it cannot be ignored.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

#[derive(Debug)]
pub(super) struct Tarsia;

macro_rules! enabled {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Tarsia {
    /// Much of the parser asks which dialect it has, not what the dialect supports.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        matches!(letter, '"' | '`')
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || matches!(letter, '_' | '@')
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || matches!(letter, '_' | '$')
    }

    /// `||` comes after arithmetic, as in Hive and PostgreSQL, so `'n' || id + 1` needs no parentheses.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat)
            .then(|| Ok(self.prec_value(Precedence::PlusMinus) - 1))
    }

    /// `DIV` is `//`.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        parser.parse_keyword(Keyword::DIV).then(|| {
            let (left, right) = (Box::new(left.clone()), Box::new(parser.parse_subexpr(precedence)?));
            Ok(Expr::BinaryOp { left, op: BinaryOperator::DuckIntegerDivide, right })
        })
    }

    enabled!(
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_lambda_functions,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_map_literal_with_angle_brackets,
        supports_nested_comments,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );
}

pub(super) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Whether the token at `index` is the `<` of a type.
pub(super) fn opens_type(tokens: &[TokenWithSpan], index: usize) -> bool {
    tokens[index].token == Token::Lt
        && index > 0
        && matches!(keyword(&tokens[index - 1].token), Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP)
}
