//! Functions of other dialects, as spellings of expressions that DataFusion has.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value, visit_expressions_mut,
};
use tarsia::{Error, Result};

use crate::syntax::parse_expression;

/// By name and number of arguments.
fn template(name: &str, arguments: usize) -> Option<Option<&'static str>> {
    Some(Some(match (name, arguments) {
        ("date", 1) => "CAST($1 AS DATE)",
        ("date", 2) => "CAST(CAST($1 AS TIMESTAMPTZ) AT TIME ZONE $2 AS DATE)",
        ("date", 3) => "make_date($1, $2, $3)",
        ("timestamp", 1) => "CAST($1 AS TIMESTAMPTZ)",
        ("format_date", 2) => "to_char(CAST($2 AS DATE), $1)",
        ("format_timestamp", 2) => "to_char(CAST($2 AS TIMESTAMPTZ), $1)",
        ("format_timestamp", 3) => "to_char(CAST($2 AS TIMESTAMPTZ) AT TIME ZONE $3, $1)",
        ("timestamp_add", 2) => "CAST($1 AS TIMESTAMPTZ) + $2",
        ("timestamp_sub", 2) => "CAST($1 AS TIMESTAMPTZ) - $2",
        ("date_add", 2) => "CAST($1 AS DATE) + $2",
        ("date_sub", 2) => "CAST($1 AS DATE) - $2",
        ("if", 3) => "CASE WHEN $1 THEN $2 ELSE $3 END",
        (
            "date" | "timestamp" | "format_date" | "format_timestamp" | "timestamp_add" | "timestamp_sub"
            | "date_add" | "date_sub" | "if",
            _,
        ) => return Some(None),
        _ => return None,
    }))
}

/// Replaces a call of one of these functions, and leaves any other alone.
pub(super) fn expand(expr: &mut Expr) -> Result<()> {
    let Expr::Function(function) = expr else { return Ok(()) };
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    let name = function.name.to_string().to_lowercase();
    let Some(template) = template(&name, list.args.len()) else { return Ok(()) };
    let plain = |argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(Some(expr)),
        _ => None,
    };
    let is_simple = function.over.is_none()
        && function.filter.is_none()
        && list.duplicate_treatment.is_none()
        && list.clauses.is_empty();
    let arguments: Option<Vec<_>> = list.args.drain(..).map(plain).collect();
    let (Some(template), Some(mut arguments), true) = (template, arguments, is_simple) else {
        return Err(Error::invalid(format!("{} does not take these arguments", name.to_uppercase())));
    };
    let mut expanded = parse_expression(template)?;
    let _ = visit_expressions_mut(&mut expanded, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(place) = &value.value
            && let Some(argument) =
                place[1..].parse::<usize>().ok().and_then(|place| arguments.get_mut(place - 1)?.take())
        {
            *expr = argument;
        }
        ControlFlow::<()>::Continue(())
    });
    *expr = Expr::Nested(Box::new(expanded));
    Ok(())
}
