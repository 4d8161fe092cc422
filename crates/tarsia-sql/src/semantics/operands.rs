//! Operands of different kinds, before DataFusion makes one type of them.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, lit};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite::{compared, in_any};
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
            let mut changed = false;
            match &mut expr {
                Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                    check_not_ticks(expr, field.data_type(), schema)?
                }
                Expr::InList(among) => {
                    if let [Expr::Literal(ScalarValue::List(list), _)] = among.list.as_slice()
                        && list.is_valid(0)
                        && among.expr.get_type(schema).is_ok_and(|subject| !subject.is_list())
                    {
                        let items = list.value(0);
                        if items.is_empty() {
                            return Ok(Transformed::yes(lit(among.negated)));
                        }
                        let item = |row| ScalarValue::try_from_array(&items, row).map(lit);
                        among.list = (0..items.len()).map(item).collect::<Result<_>>()?;
                        changed = true;
                    }
                }
                _ => {}
            }
            compared(&mut expr).iter().try_for_each(|group| check_comparable(group, schema))?;
            match expr {
                Expr::InList(among) if has_both_kinds(&among, schema) => {
                    let is_float = |item: &Expr| item.get_type(schema).is_ok_and(|own| own.is_floating());
                    let (floats, others) = among.list.iter().cloned().partition(is_float);
                    Ok(Transformed::yes(in_any(&among, [floats, others])))
                }
                other => Ok(Transformed::new_transformed(other, changed)),
            }
        })
    }
}

/// Whether one float in the list would have its integers rounded, and the subject with them.
fn has_both_kinds(among: &InList, schema: &DFSchema) -> bool {
    let mut types = among.list.iter().filter_map(|item| item.get_type(schema).ok());
    matches!(among.expr.get_type(schema), Ok(DataType::Int64 | DataType::UInt64))
        && types.clone().any(|own| own.is_floating())
        && types.any(|own| own.is_integer())
        && !among.expr.is_volatile()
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

fn check_comparable(group: &[&mut Expr], schema: &DFSchema) -> Result<()> {
    let types: Vec<_> = group.iter().map(|it| it.get_type(schema).unwrap_or(DataType::Null)).collect();
    let Some(number) = types.iter().position(DataType::is_numeric) else { return Ok(()) };
    for (other, other_type) in group.iter().zip(&types) {
        if other_type.is_temporal() {
            check_not_ticks(group[number], other_type, schema)?;
        } else if let Expr::Literal(value @ ScalarValue::Utf8(Some(text)), _) = other
            && value.cast_to(&DataType::Float64).is_err()
        {
            return plan_err!(
                "{} has the type {}, and '{text}' is not a number",
                group[number].human_display(),
                type_name(&types[number])
            );
        }
    }
    Ok(())
}
