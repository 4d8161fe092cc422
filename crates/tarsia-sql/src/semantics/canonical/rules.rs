//! Where a plan needs its values in canonical form.

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, Operator, TryCast,
};
use datafusion::optimizer::AnalyzerRule;

use super::{CANONICAL, Form};
use crate::semantics::rewrite::compared;
use crate::semantics::rewrite_expressions;

/// Runs before type coercion, which turns a duration beside an interval into nanoseconds.
#[derive(Debug)]
pub(crate) struct Spans;

impl AnalyzerRule for Spans {
    fn name(&self) -> &str {
        "spans"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            let mut changed = false;
            compared(&mut expr).into_iter().for_each(|group| changed |= by_length(group, schema));
            changed |= match &mut expr {
                Expr::ScalarFunction(call) => match (call.func.name(), call.args.as_mut_slice()) {
                    // The minutes of five hours and seven minutes are 7, not 307.
                    ("date_part", [Expr::Literal(part, _), span])
                        if matches!(span.get_type(schema), Ok(DataType::Duration(_)))
                            && !part.to_string().eq_ignore_ascii_case("epoch") =>
                    {
                        Form::Days.put_on(span)
                    }
                    _ => false,
                },
                Expr::AggregateFunction(call) if matches!(call.func.name(), "min" | "max") => {
                    by_length(call.params.args.iter_mut().collect(), schema)
                }
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, changed))
        })
    }
}

/// If one of the operands is an interval with days or months, makes them all compare by length.
fn by_length(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<_> = operands.iter().map(|it| it.get_type(schema).unwrap_or(DataType::Null)).collect();
    let mut changed = false;
    if types.contains(&DataType::Interval(IntervalUnit::MonthDayNano)) {
        for (operand, given) in operands.into_iter().zip(types) {
            if given.is_string() {
                *operand = datafusion::logical_expr::cast(std::mem::take(operand), Form::Days.of(&given));
            }
            let is_span = given.is_string() || matches!(given, DataType::Duration(_) | DataType::Interval(_));
            changed |= is_span && Form::Days.put_on(operand);
        }
    }
    changed
}

/// Takes the sign off each NaN that a query computes; scans do so for stored ones. Also gives
/// sorts and windows keys that are equal where `=` says so.
#[derive(Debug)]
pub(crate) struct FloatsAndKeys;

impl AnalyzerRule for FloatsAndKeys {
    fn name(&self) -> &str {
        "floats_and_keys"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = rewrite_expressions(plan, |mut expr, schema| {
            let mut changed = false;
            // These compare bits.
            let unsigned = |value: &mut Expr| without_negative_zero(value, schema);
            if matches!(expr, Expr::Case(_))
                || matches!(&expr, Expr::ScalarFunction(call) if call.name() == "nullif")
            {
                compared(&mut expr).into_iter().flatten().for_each(|value| changed |= unsigned(value));
            }
            match &mut expr {
                Expr::WindowFunction(call) if call.params.distinct => {
                    call.params.args.iter_mut().for_each(|value| changed |= unsigned(value))
                }
                // Its keys have to be among its arguments.
                Expr::AggregateFunction(AggregateFunction { params, .. }) if params.distinct => {
                    if params
                        .order_by
                        .iter()
                        .any(|order| matches!(order.expr.get_type(schema), Ok(DataType::Interval(_))))
                    {
                        return not_impl_err!(
                            "an aggregate with DISTINCT cannot sort intervals: put DISTINCT in a subquery"
                        );
                    }
                    let keys = params.order_by.iter_mut().map(|order| &mut order.expr);
                    keys.chain(&mut params.args).for_each(|value| changed |= unsigned(value))
                }
                _ => {}
            }
            let mut key = |key: &mut Expr| changed |= as_key(key, schema);
            match &mut expr {
                Expr::WindowFunction(call) => {
                    call.params.partition_by.iter_mut().for_each(&mut key);
                    call.params.order_by.iter_mut().for_each(|order| key(&mut order.expr));
                }
                Expr::AggregateFunction(call) if !call.params.distinct => {
                    call.params.order_by.iter_mut().for_each(|order| key(&mut order.expr));
                    if matches!(call.func.name(), "sum" | "avg") {
                        // Its result is looked at instead.
                        return expr.map_children(|value| Ok(Form::UnsignedNan.take_off(value)));
                    }
                }
                // Only the last step of a calculation needs it.
                other if Form::UnsignedNan.holds(other) => {
                    return expr.map_children(|value| Ok(Form::UnsignedNan.take_off(value)));
                }
                other if may_sign_nan(other, schema) => {
                    expr = expr.map_children(|value| Ok(Form::UnsignedNan.take_off(value)))?.data;
                    changed = Form::UnsignedNan.put_on(&mut expr);
                }
                _ => {}
            }
            Ok(Transformed::new_transformed(expr, changed))
        })?;
        let sorted = plan.transform_up_with_subqueries(|mut node| {
            let mut changed = false;
            let (keys, orders, input) = match &mut node {
                LogicalPlan::Sort(sort) => (&mut [][..], &mut sort.expr, &sort.input),
                LogicalPlan::Distinct(Distinct::On(DistinctOn {
                    on_expr,
                    sort_expr: Some(orders),
                    input,
                    ..
                })) => (&mut on_expr[..], orders, &*input),
                _ => return Ok(Transformed::no(node)),
            };
            let keys = keys.iter_mut().chain(orders.iter_mut().map(|order| &mut order.expr));
            keys.for_each(|key| changed |= as_key(key, input.schema()));
            Ok(Transformed::new_transformed(node, changed))
        });
        match sorted?.data {
            // Nothing compares the statement's own results, and a table's scan takes the sign off later.
            LogicalPlan::Projection(mut results) => {
                results.expr = results.expr.into_iter().map(as_computed).collect();
                Ok(LogicalPlan::Projection(results))
            }
            other => Ok(other),
        }
    }
}

fn as_computed(result: Expr) -> Expr {
    let Expr::Alias(mut alias) = result else { return result };
    *alias.expr = Form::UnsignedNan.take_off(*alias.expr).data;
    match *alias.expr {
        Expr::Column(column) if (&column.relation, &column.name) == (&alias.relation, &alias.name) => {
            column.into()
        }
        _ => Expr::Alias(alias),
    }
}

/// The call also keeps DataFusion from its shortcut for the top groups, which one NaN makes wrong.
fn as_key(key: &mut Expr, schema: &DFSchema) -> bool {
    without_negative_zero(key, schema) || by_length(vec![key], schema)
}

fn without_negative_zero(value: &mut Expr, schema: &DFSchema) -> bool {
    value.get_type(schema).is_ok_and(|own| own.is_floating()) && Form::UnsignedZero.put_on(value)
}

fn may_sign_nan(expr: &Expr, schema: &DFSchema) -> bool {
    use Operator::*;
    let computes = match expr {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => matches!(op, Plus | Minus | Multiply | Divide | Modulo),
        Expr::Negative(_) => true,
        // These compare their arguments, and give one of them.
        Expr::ScalarFunction(call) => !matches!(call.name(), CANONICAL | "greatest" | "least" | "nullif"),
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => {
            expr.get_type(schema).is_ok_and(|from| from.is_string())
        }
        // The result of an aggregate or a window is a column that is named after the call.
        Expr::Column(column) => column.relation.is_none() && column.name.contains('('),
        Expr::Literal(ScalarValue::Float32(Some(value)), _) => value.is_nan(),
        Expr::Literal(ScalarValue::Float64(Some(value)), _) => value.is_nan(),
        _ => false,
    };
    computes && expr.get_type(schema).is_ok_and(|result| result.is_floating())
}
