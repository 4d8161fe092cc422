//! Operands of different kinds, before DataFusion makes one type of them.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, TryCast, lit};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite::cells;
use super::rewrite_expressions;
use crate::type_name;

/// Refuses a number as a date or time, which would be taken for a count of days or microseconds.
/// Also takes a list, such as a parameter, for the items of IN.
#[derive(Debug)]
pub(super) struct Operands;

impl AnalyzerRule for Operands {
    fn name(&self) -> &str {
        "operands"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            match &mut expr {
                Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                    check_not_ticks(expr, field.data_type(), schema)?
                }
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
                    check_comparable(left, [&**right], schema)?;
                    check_comparable(right, [&**left], schema)?
                }
                Expr::Between(between) => {
                    check_comparable(&between.expr, [&*between.low, &*between.high], schema)?
                }
                Expr::InList(among) => {
                    if let [Expr::Literal(ScalarValue::List(list), _)] = among.list.as_slice()
                        && list.is_valid(0)
                        && among.expr.get_type(schema).is_ok_and(|subject| !subject.is_list())
                    {
                        let items = list.value(0);
                        let item = |row| ScalarValue::try_from_array(&items, row).map(lit);
                        among.list = (0..items.len()).map(item).collect::<Result<_>>()?;
                        check_comparable(&among.expr, &among.list, schema)?;
                        let is_settled = among.list.is_empty().then_some(among.negated);
                        return Ok(Transformed::yes(is_settled.map_or(expr, lit)));
                    }
                    for (place, subject) in cells(&mut among.expr).iter().enumerate() {
                        let others = among.list.iter_mut().filter_map(|row| cells(row).get(place));
                        check_comparable(subject, others, schema)?;
                    }
                }
                _ => {}
            }
            Ok(Transformed::no(expr))
        })
    }
}

fn check_not_ticks(value: &Expr, wanted: &DataType, schema: &DFSchema) -> Result<()> {
    use DataType as T;
    if matches!(wanted, T::Date32 | T::Date64 | T::Timestamp(..) | T::Time32(_) | T::Time64(_))
        && value.get_type(schema).is_ok_and(|found| found.is_numeric())
    {
        return plan_err!(
            "{} is a number, not a {}: use text such as '2024-01-31', or to_timestamp_seconds or to_timestamp_micros",
            value.human_display(),
            type_name(wanted)
        );
    }
    Ok(())
}

fn check_comparable<'a>(
    subject: &Expr,
    others: impl IntoIterator<Item = &'a Expr>,
    schema: &DFSchema,
) -> Result<()> {
    let Ok(own) = subject.get_type(schema) else { return Ok(()) };
    for other in others {
        check_not_ticks(other, &own, schema)?;
        if let Expr::Literal(value @ ScalarValue::Utf8(Some(text)), _) = other
            && own.is_numeric()
            && value.cast_to(&DataType::Float64).is_err()
        {
            return plan_err!(
                "{} has the type {}, and '{text}' is not a number",
                subject.human_display(),
                type_name(&own)
            );
        }
    }
    Ok(())
}
