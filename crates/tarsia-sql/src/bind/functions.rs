//! Expressions of other dialects, as spellings of ones that DataFusion has.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value, visit_expressions_mut,
};
use tarsia::{Error, Result};

use super::Binder;
use crate::syntax::{parse_expression, refuse};

/// By name and number of arguments.
fn template(name: &str, arguments: usize) -> Option<Option<&'static str>> {
    Some(Some(match (name, arguments) {
        ("date", 1) => "CAST($1 AS DATE)",
        ("date", 2) => "CAST(CAST($1 AS TIMESTAMPTZ) AT TIME ZONE $2 AS DATE)",
        ("date", 3) => "make_date($1, $2, $3)",
        ("timestamp", 1) => "CAST($1 AS TIMESTAMPTZ)",
        ("format_date", 2) => "to_char(CAST($2 AS DATE), $1)",
        ("format_timestamp", 2) => "format_timestamp($1, CAST($2 AS TIMESTAMPTZ))",
        ("format_timestamp", 3) => "format_timestamp($1, CAST($2 AS TIMESTAMPTZ), $3)",
        ("timestamp_add", 2) => "CAST($1 AS TIMESTAMPTZ) + $2",
        ("timestamp_sub", 2) => "CAST($1 AS TIMESTAMPTZ) - $2",
        ("date_add", 2) => "CAST($1 AS DATE) + $2",
        ("date_sub", 2) => "CAST($1 AS DATE) - $2",
        ("now" | "current_timestamp", 0) => "CAST(now() AS TIMESTAMPTZ)",
        ("if", 3) => "CASE WHEN $1 THEN $2 ELSE $3 END",
        (
            "date" | "timestamp" | "format_date" | "format_timestamp" | "timestamp_add" | "timestamp_sub"
            | "date_add" | "date_sub" | "if",
            _,
        ) => return Some(None),
        _ => return None,
    }))
}

/// A double holds this many digits at most.
const DOUBLE_DIGITS: usize = 17;

/// The template, with the arguments in place of `$1` and so on.
fn filled(template: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<Expr> {
    let (mut filled, mut arguments) =
        (parse_expression(template)?, arguments.into_iter().map(Some).collect::<Vec<_>>());
    let _ = visit_expressions_mut(&mut filled, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(place) = &value.value
            && let Some(argument) =
                place[1..].parse::<usize>().ok().and_then(|place| arguments.get_mut(place - 1)?.take())
        {
            *expr = argument;
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(Expr::Nested(Box::new(filled)))
}

/// A number with more digits than a double or an integer holds, as a decimal.
fn long_number(text: &str) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let is_long = digits.trim_matches('0').len() > DOUBLE_DIGITS && text.parse::<u64>().is_err();
    (is_long && digits.len() <= 38 && digits.bytes().all(|digit| digit.is_ascii_digit()))
        .then(|| format!("CAST('{text}' AS DECIMAL({}, {}))", digits.len(), fraction.len()))
}

impl Binder<'_> {
    /// Respells one expression, whose operands have had their turn.
    pub(super) fn expand(&self, expr: &mut Expr) -> Result<()> {
        let not = |negated: bool| if negated { "NOT " } else { "" };
        match expr {
            Expr::Function(_) => return self.expand_call(expr),
            Expr::Value(value) => {
                if let Value::Number(text, _) = &value.value
                    && let Some(decimal) = long_number(text)
                {
                    *expr = parse_expression(&decimal)?;
                }
            }
            Expr::Interval(interval) => self.write_out(&mut interval.value)?,
            Expr::AtTimeZone { time_zone, .. } => self.write_out(time_zone)?,
            Expr::RLike { negated, expr: text, pattern, .. } => {
                *expr = filled(
                    &format!("{}regexp_like($1, $2)", not(*negated)),
                    [*text.clone(), *pattern.clone()],
                )?
            }
            Expr::InUnnest { negated, expr: item, array_expr } => {
                *expr = filled(
                    &format!("{}array_has($1, $2)", not(*negated)),
                    [*array_expr.clone(), *item.clone()],
                )?
            }
            // After anything but a name, DataFusion takes a struct's field only as text.
            Expr::CompoundFieldAccess { root, access_chain } => {
                let mut in_name = matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                for access in access_chain {
                    match access {
                        AccessExpr::Dot(Expr::Identifier(name)) if !in_name => {
                            *access =
                                AccessExpr::Dot(Expr::value(Value::SingleQuotedString(name.value.clone())))
                        }
                        _ => in_name &= matches!(access, AccessExpr::Dot(_)),
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Puts a parameter's value where DataFusion takes only a literal.
    fn write_out(&self, expr: &mut Expr) -> Result<()> {
        if !matches!(expr, Expr::Value(_)) && expr.to_string().contains('@') {
            *expr = Expr::value(Value::SingleQuotedString(self.constant(expr)?.to_string()));
        }
        Ok(())
    }

    fn expand_call(&self, expr: &mut Expr) -> Result<()> {
        let Expr::Function(function) = expr else { return Ok(()) };
        let name = function.name.to_string().to_lowercase();
        let list = if let FunctionArguments::List(list) = &mut function.args { Some(list) } else { None };
        let template = template(&name, list.as_ref().map_or(0, |list| list.args.len()));
        let is_plain = function.over.is_none()
            && function.filter.is_none()
            && function.null_treatment.is_none()
            && function.within_group.is_empty()
            && list.as_ref().is_none_or(|list| list.duplicate_treatment.is_none() && list.clauses.is_empty());
        let is_scalar = template.is_some()
            || self.state.scalar_functions().contains_key(&name)
            || self.state.higher_order_functions().contains_key(&name);
        if function.parameters != FunctionArguments::None {
            return Err(refuse("a second list of arguments"));
        } else if is_scalar && !is_plain {
            return Err(Error::invalid(format!(
                "{} is not an aggregate, so it takes no DISTINCT, ORDER BY, FILTER or OVER",
                name.to_uppercase()
            )));
        }
        let Some(template) = template else { return Ok(()) };
        let plain = |argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        };
        let arguments: Option<Vec<_>> =
            list.into_iter().flat_map(|list| list.args.drain(..)).map(plain).collect();
        let (Some(template), Some(mut arguments)) = (template, arguments) else {
            return Err(Error::invalid(format!("{} does not take these arguments", name.to_uppercase())));
        };
        if let ("date", [_, zone]) = (name.as_str(), arguments.as_mut_slice()) {
            self.write_out(zone)?;
        }
        *expr = filled(template, arguments)?;
        Ok(())
    }
}
