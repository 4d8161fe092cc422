//! Expressions of other dialects, as spellings of ones that DataFusion has.

use std::ops::ControlFlow;

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Value, visit_expressions_mut,
};
use tarsia::{Error, Result};

use super::Binder;
use crate::syntax::{parse_expression, refuse};

/// By name and number of arguments.
const TEMPLATES: &[(&str, usize, &str)] = &[
    ("date", 1, "CAST($1 AS DATE)"),
    ("date", 2, "CAST(CAST($1 AS TIMESTAMPTZ) AT TIME ZONE $2 AS DATE)"),
    ("date", 3, "make_date($1, $2, $3)"),
    ("timestamp", 1, "CAST($1 AS TIMESTAMPTZ)"),
    ("format_date", 2, "to_char(CAST($2 AS DATE), $1)"),
    ("format_timestamp", 2, "format_timestamp($1, CAST($2 AS TIMESTAMPTZ))"),
    ("format_timestamp", 3, "format_timestamp($1, CAST($2 AS TIMESTAMPTZ), $3)"),
    ("timestamp_add", 2, "CAST($1 AS TIMESTAMPTZ) + $2"),
    ("timestamp_sub", 2, "CAST($1 AS TIMESTAMPTZ) - $2"),
    ("date_add", 2, "$1 + $2"),
    ("date_sub", 2, "$1 - $2"),
    ("datediff", 2, "CAST($1 AS DATE) - CAST($2 AS DATE)"),
    ("year", 1, "date_part('year', CAST($1 AS DATE))"),
    ("quarter", 1, "date_part('quarter', CAST($1 AS DATE))"),
    ("month", 1, "date_part('month', CAST($1 AS DATE))"),
    ("day", 1, "date_part('day', CAST($1 AS DATE))"),
    ("now", 0, "CAST(now() AS TIMESTAMPTZ)"),
    ("current_timestamp", 0, "CAST(now() AS TIMESTAMPTZ)"),
    ("if", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("safe_divide", 2, "$1 / nullif($2, 0)"),
];

/// Other names for functions of DataFusion's.
const SYNONYMS: &[(&str, &str)] = &[("array", "make_array"), ("sign", "signum")];

/// `Some(None)` for the wrong number of arguments.
fn template(name: &str, arguments: usize) -> Option<Option<&'static str>> {
    let mut named = TEMPLATES.iter().filter(|(known, ..)| *known == name).peekable();
    named.peek()?;
    Some(named.find(|(_, count, _)| *count == arguments).map(|(.., template)| *template))
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args =
        arguments.into_iter().map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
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

/// Unknown, not false, if the item is not found and the list has a NULL.
fn is_in_list(item: &Expr, list: &Expr) -> Result<Expr> {
    super::rows::check_size(list, 4)?;
    let test = "CASE WHEN $2 IS NULL THEN NULL WHEN empty($3) THEN false \
        ELSE array_has($4, $1) OR array_position($5, NULL) IS NOT NULL AND NULL END";
    filled(test, [item, list, list, list, list].map(Expr::clone))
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
                *expr = filled(&format!("{}$1", not(*negated)), [is_in_list(item, array_expr)?])?
            }
            Expr::AnyOp { left, compare_op, right, .. } if !matches!(**right, Expr::Subquery(_)) => {
                let opposite = match compare_op {
                    BinaryOperator::NotEq => "=",
                    BinaryOperator::Lt => ">=",
                    BinaryOperator::LtEq => ">",
                    BinaryOperator::Gt => "<=",
                    BinaryOperator::GtEq => "<",
                    BinaryOperator::Eq => return is_in_list(left, right).map(|test| *expr = test),
                    _ => return Ok(()),
                };
                // DataFusion's ALL minds a NULL in the list, and its ANY does not.
                *expr = filled(&format!("NOT ($1 {opposite} ALL($2))"), [*left.clone(), *right.clone()])?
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
            _ => super::rows::expand(expr)?,
        }
        Ok(())
    }

    /// Whether the call can give another value each time.
    pub fn is_volatile(&self, call: &Function) -> bool {
        let function = self.state.scalar_functions().get(&call.name.to_string().to_lowercase());
        function.is_some_and(|function| function.signature().volatility == Volatility::Volatile)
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
        let mut name = function.name.to_string().to_lowercase();
        if let Some((_, ours)) = SYNONYMS.iter().find(|(theirs, _)| *theirs == name) {
            (name, function.name) = ((*ours).into(), Ident::new(*ours).into());
        }
        if let ("countif" | "count_if", FunctionArguments::List(list)) = (name.as_str(), &mut function.args)
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(condition))] = list.args.as_mut_slice()
        {
            *condition = filled("CASE WHEN $1 THEN true END", [condition.clone()])?;
            function.name = Ident::new("count").into();
        }
        let is_query = matches!(function.args, FunctionArguments::Subquery(_));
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
        let is_row =
            |argument: &_| matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)));
        if list.iter().flat_map(|list| &list.args).any(is_row) {
            return Err(refuse("table.* as an argument (name one of its columns)"));
        } else if function.parameters != FunctionArguments::None {
            return Err(refuse("a second list of arguments"));
        } else if is_query {
            return Err(Error::unsupported(
                "a list of arguments cannot have a query in its place: use (SELECT array_agg(...) ...)",
            ));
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
        // What these do depends on their operands' types, which only the planner knows.
        if let ("date_add" | "date_sub", Expr::Nested(sum)) = (name.as_str(), expr)
            && let Expr::BinaryOp { op, .. } = &mut **sum
        {
            *op = BinaryOperator::Custom(op.to_string());
        }
        Ok(())
    }
}
