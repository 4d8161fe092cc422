//! Functions of other dialects, written out in SQL. A template can use another.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value, visit_expressions_mut,
};
use tarsia::Result;

use super::rows::check_size;
use super::survey::flow;
use crate::syntax::parse_expression;

/// By name and number of arguments. A quoted name is the planner's function, not the template.
const TEMPLATES: &[(&str, usize, &str)] = &[
    ("date", 1, "CAST($1 AS DATE)"),
    ("date", 2, "CAST(CAST($1 AS TIMESTAMPTZ) AT TIME ZONE $2 AS DATE)"),
    ("date", 3, "make_date($1, $2, $3)"),
    ("timestamp", 1, "CAST($1 AS TIMESTAMPTZ)"),
    ("format_date", 2, "to_char(CAST($2 AS DATE), $1)"),
    ("format_timestamp", 2, "`format_timestamp`($1, CAST($2 AS TIMESTAMPTZ))"),
    ("format_timestamp", 3, "`format_timestamp`($1, CAST($2 AS TIMESTAMPTZ), $3)"),
    ("timestamp_add", 2, "CAST($1 AS TIMESTAMPTZ) + $2"),
    ("timestamp_sub", 2, "CAST($1 AS TIMESTAMPTZ) - $2"),
    ("date_add", 2, "$1 + $2"),
    ("date_sub", 2, "$1 - $2"),
    ("datediff", 2, "CAST($1 AS DATE) - CAST($2 AS DATE)"),
    ("year", 1, "date_part('year', CAST($1 AS DATE))"),
    ("quarter", 1, "date_part('quarter', CAST($1 AS DATE))"),
    ("month", 1, "date_part('month', CAST($1 AS DATE))"),
    ("day", 1, "date_part('day', CAST($1 AS DATE))"),
    ("hour", 1, "date_part('hour', CAST($1 AS TIMESTAMP))"),
    ("minute", 1, "date_part('minute', CAST($1 AS TIMESTAMP))"),
    ("second", 1, "date_part('second', CAST($1 AS TIMESTAMP))"),
    ("last_day", 1, "make_date(year($1), month($1), 1) + INTERVAL 1 MONTH - INTERVAL 1 DAY"),
    ("parse_date", 2, "to_date($2, $1)"),
    ("parse_timestamp", 2, "to_timestamp_micros($2, $1)"),
    ("unix_timestamp", 1, "to_unixtime($1)"),
    ("unix_seconds", 1, "to_unixtime($1)"),
    ("timestamp_seconds", 1, "CAST(to_timestamp_seconds($1) AS TIMESTAMPTZ)"),
    ("timestamp_millis", 1, "CAST(to_timestamp_millis($1) AS TIMESTAMPTZ)"),
    ("timestamp_micros", 1, "to_timestamp_micros($1)"),
    ("now", 0, "CAST(`now`() AS TIMESTAMPTZ)"),
    ("current_timestamp", 0, "CAST(`now`() AS TIMESTAMPTZ)"),
    ("if", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("mod", 2, "$1 % $2"),
    ("element_at", 2, "($1)[$2]"),
    ("safe_divide", 2, "$1 / nullif($2, 0)"),
];

/// Keeps an argument that is written out again to 256 parts, since nesting doubles it each time.
const REPEAT_WEIGHT: usize = 1 << 12;

const UNITS: [&str; 10] =
    ["microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];

pub(super) fn has_template(name: &str) -> bool {
    matches!(name, "date_diff" | "timestamp_diff" | "timestamp_trunc")
        || TEMPLATES.iter().any(|(known, ..)| *known == name)
}

pub(super) fn template(name: &str, arguments: &[&Expr]) -> Option<String> {
    let plain = TEMPLATES.iter().find(|(known, count, _)| (*known, *count) == (name, arguments.len()));
    plain.map(|(.., template)| template.to_string()).or_else(|| with_unit(name, arguments))
}

/// BigQuery's functions that end in a word such as `DAY`. Its weeks start on Sunday.
fn with_unit(name: &str, arguments: &[&Expr]) -> Option<String> {
    let [.., Expr::Identifier(Ident { value: word, .. })] = arguments else {
        return None;
    };
    let unit = UNITS.into_iter().find(|unit| word.eq_ignore_ascii_case(unit))?;
    let difference = |count: &str| format!("({count}) - ({})", count.replace("$1", "$2"));
    let steps = |micros: i64| {
        format!("CAST(CAST($1 AS TIMESTAMPTZ) - CAST($2 AS TIMESTAMPTZ) AS BIGINT) // {micros}")
    };
    Some(match (name, arguments.len(), unit) {
        ("date_diff", 3, "day") => "datediff($1, $2)".into(),
        ("date_diff", 3, "week") => difference("(datediff($1, '0001-01-01') + 1) // 7"),
        ("date_diff", 3, "month") => difference("12 * year($1) + month($1)"),
        ("date_diff", 3, "quarter") => difference("4 * year($1) + quarter($1)"),
        ("date_diff", 3, "year") => difference("year($1)"),
        ("timestamp_diff", 3, "microsecond") => steps(1),
        ("timestamp_diff", 3, "millisecond") => steps(1_000),
        ("timestamp_diff", 3, "second") => steps(1_000_000),
        ("timestamp_diff", 3, "minute") => steps(60_000_000),
        ("timestamp_diff", 3, "hour") => steps(3_600_000_000),
        ("timestamp_diff", 3, "day") => steps(86_400_000_000),
        ("date_trunc", 2, "day") => "date($1)".into(),
        ("date_trunc", 2, "week") => "date($1) - date_part('dow', date($1))".into(),
        ("date_trunc", 2, "month") => "make_date(year($1), month($1), 1)".into(),
        ("date_trunc", 2, "quarter") => "make_date(year($1), 3 * quarter($1) - 2, 1)".into(),
        ("date_trunc", 2, "year") => "make_date(year($1), 1, 1)".into(),
        ("timestamp_trunc", 2, "week") => "timestamp(date_trunc($1, WEEK))".into(),
        ("timestamp_trunc", 2, _) => format!("date_trunc('{unit}', timestamp($1))"),
        _ => return None,
    })
}

/// The arguments, unless one is named or a `*`.
pub(super) fn plain_arguments(call: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return Some(Vec::new()) };
    let values = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    values.collect()
}

/// The template, with the arguments in place of `$1` and so on.
pub(super) fn filled(text: &str, arguments: &[&Expr]) -> Result<Expr> {
    let mut whole = parse_expression(text)?;
    let fill = |expr: &mut Expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(place) = &value.value
            && let Some(argument) = place[1..].parse().ok().and_then(|place: usize| arguments.get(place - 1))
        {
            if text.matches(place.as_str()).count() > 1 {
                check_size(argument, REPEAT_WEIGHT)?;
            }
            *expr = Expr::clone(argument);
        } else if let Expr::Function(call) = expr
            && call.name.0.iter().all(|part| part.as_ident().is_some_and(|name| name.quote_style.is_none()))
            && let Some(arguments) = plain_arguments(call)
            && let Some(inner) = template(&call.name.to_string(), &arguments)
        {
            *expr = filled(&inner, &arguments)?;
        }
        Ok(())
    };
    match visit_expressions_mut(&mut whole, |expr| flow(fill(expr))) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(Expr::Nested(Box::new(whole))),
    }
}
