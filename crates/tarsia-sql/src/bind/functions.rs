//! Expressions of other dialects, as spellings of ones that DataFusion has.

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, NullTreatment, Subscript, Value,
};
use tarsia::{Error, Result};

use super::Binder;
use super::templates::{filled, has_template, plain_arguments, template};
use crate::syntax::{parse_expression, refuse};

/// Other names for functions of DataFusion's.
const SYNONYMS: &[(&str, &str)] = &[
    ("approx_count_distinct", "approx_distinct"),
    ("array", "make_array"),
    ("ifnull", "coalesce"),
    ("logical_and", "bool_and"),
    ("logical_or", "bool_or"),
    ("nvl", "coalesce"),
    ("regexp_contains", "regexp_like"),
    ("sign", "signum"),
    ("size", "length"),
];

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

/// Unknown, not false, if the item is not found and the list has a NULL.
fn is_in_list(item: &Expr, list: &Expr) -> Result<Expr> {
    super::rows::check_size(list, 4)?;
    let test = "CASE WHEN $2 IS NULL THEN NULL WHEN empty($3) THEN false \
        ELSE array_has($4, $1) OR array_position($5, NULL) IS NOT NULL AND NULL END";
    filled(test, &[item, list, list, list, list])
}

/// BigQuery's ways to count a list's items. None counts from the end.
fn subscript(way: &str) -> Option<&'static str> {
    match way.to_lowercase().trim_start_matches("safe_") {
        "offset" => Some("if($1 >= 0, $1 + 1, NULL)"),
        "ordinal" => Some("if($1 > 0, $1, NULL)"),
        _ => None,
    }
}

fn is_literal(count: &Expr) -> bool {
    match count {
        Expr::UnaryOp { expr, .. } => is_literal(expr),
        other => matches!(other, Expr::Value(_)),
    }
}

/// A number with more digits than a double or an integer holds, as a decimal.
fn long_number(text: &str) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let is_long = digits.trim_matches('0').len() > DOUBLE_DIGITS && text.parse::<u64>().is_err();
    (is_long && digits.len() <= 38 && digits.bytes().all(|digit| digit.is_ascii_digit()))
        .then(|| format!("CAST('{text}' AS DECIMAL({}, {}))", digits.len(), fraction.len()))
}

/// Aggregates of other dialects, which can have OVER and FILTER too.
fn respell_aggregate(name: &str, function: &mut Function) -> Result<()> {
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    match (name, list.args.as_mut_slice()) {
        ("countif" | "count_if", [FunctionArg::Unnamed(FunctionArgExpr::Expr(condition))]) => {
            *condition = filled("CASE WHEN $1 THEN true END", &[condition])?;
            function.name = Ident::new("count").into();
        }
        ("collect_list" | "collect_set", [_]) => {
            function.name = Ident::new("array_agg").into();
            function.null_treatment.get_or_insert(NullTreatment::IgnoreNulls);
            list.duplicate_treatment =
                (name == "collect_set").then_some(DuplicateTreatment::Distinct).or(list.duplicate_treatment);
        }
        // DataFusion would ignore what follows the value, or its place.
        ("first_value" | "last_value", [_, more @ ..]) | ("nth_value", [_, _, more @ ..])
            if !more.is_empty() =>
        {
            let skips = match more {
                [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(flag)))]
                    if let Value::Boolean(skips) = flag.value =>
                {
                    skips
                }
                _ => return Err(refuse("an argument other than true or false for skipping NULLs")),
            };
            list.args.pop();
            function.null_treatment = skips.then_some(NullTreatment::IgnoreNulls).or(function.null_treatment);
        }
        _ => {}
    }
    Ok(())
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
            Expr::Interval(interval) => {
                self.write_out(&mut interval.value)?;
                if let (Some(unit), None) = (&interval.leading_field, &interval.last_field)
                    && !is_literal(&interval.value)
                {
                    *expr = filled(&format!("(INTERVAL 1 {unit}) * ($1)"), &[&interval.value])?;
                }
            }
            Expr::AtTimeZone { time_zone, .. } => self.write_out(time_zone)?,
            Expr::RLike { negated, expr: text, pattern, .. } => {
                *expr = filled(&format!("{}regexp_like($1, $2)", not(*negated)), &[text, pattern])?
            }
            Expr::InUnnest { negated, expr: item, array_expr } => {
                *expr = filled(&format!("{}$1", not(*negated)), &[&is_in_list(item, array_expr)?])?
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
                *expr = filled(&format!("NOT ($1 {opposite} ALL($2))"), &[left, right])?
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
                        AccessExpr::Subscript(Subscript::Index { index })
                            if let Expr::Function(call) = &*index
                                && let Some([place]) = plain_arguments(call).as_deref()
                                && let Some(template) = subscript(&call.name.to_string()) =>
                        {
                            (*index, in_name) = (filled(template, &[place])?, false)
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

    pub fn is_aggregate(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Function(call) if self.state.aggregate_functions().contains_key(&call.name.to_string().to_lowercase()))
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
        let collects = matches!(name.as_str(), "collect_list" | "collect_set");
        respell_aggregate(&name, function)?;
        let is_query = matches!(function.args, FunctionArguments::Subquery(_));
        let list = if let FunctionArguments::List(list) = &mut function.args { Some(list) } else { None };
        let is_plain = function.over.is_none()
            && function.filter.is_none()
            && function.null_treatment.is_none()
            && function.within_group.is_empty()
            && list.as_ref().is_none_or(|list| list.duplicate_treatment.is_none() && list.clauses.is_empty());
        let is_scalar = has_template(&name)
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
        if let ("date", Some([_, FunctionArg::Unnamed(FunctionArgExpr::Expr(zone))])) =
            (name.as_str(), list.map(|list| list.args.as_mut_slice()))
        {
            self.write_out(zone)?;
        }
        // In `date_trunc('month', day)`, the word is a column.
        let is_unit = |first: &Expr| {
            let is_word = |text: &str| text.chars().all(char::is_alphabetic);
            self.constant(first).is_ok_and(|value| value.try_as_str().flatten().is_some_and(is_word))
        };
        let arguments = plain_arguments(function).filter(|given| {
            !matches!((name.as_str(), given.as_slice()), ("date_trunc", [first, Expr::Identifier(_)]) if is_unit(first))
        });
        let Some((template, arguments)) = arguments.and_then(|given| Some((template(&name, &given)?, given)))
        else {
            if has_template(&name) {
                return Err(Error::invalid(format!("{} does not take these arguments", name.to_uppercase())));
            } else if collects {
                *expr = filled("coalesce($1, [])", &[expr])?;
            }
            return Ok(());
        };
        *expr = filled(&template, &arguments)?;
        // What these do depends on their operands' types, which only the planner knows.
        if let ("date_add" | "date_sub", Expr::Nested(sum)) = (name.as_str(), expr)
            && let Expr::BinaryOp { op, .. } = &mut **sum
        {
            *op = BinaryOperator::Custom(op.to_string());
        }
        Ok(())
    }
}
