//! Timestamps beside text and dates.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, cast};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite::cells;
use super::rewrite_expressions;

/// Text and dates that meet a timestamp become microseconds, and days and hours are those of the
/// session's zone. DataFusion would use nanoseconds, which end in 2262, and the column's zone.
#[derive(Debug)]
pub(super) struct InSessionZone;

impl AnalyzerRule for InSessionZone {
    fn name(&self) -> &str {
        "in_session_zone"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_ref().map_or("UTC", |zone| zone.as_str());
        rewrite_expressions(plan, |mut expr, schema| {
            let changed = match &mut expr {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
                    convert(left, [&mut **right], schema, zone) || convert(right, [&mut **left], schema, zone)
                }
                Expr::Between(between) => {
                    convert(&between.expr, [&mut *between.low, &mut *between.high], schema, zone)
                }
                Expr::InList(among) => {
                    let mut changed = false;
                    for (place, subject) in cells(&mut among.expr).iter().enumerate() {
                        let others = among.list.iter_mut().filter_map(|row| cells(row).get_mut(place));
                        changed |= convert(subject, others, schema, zone);
                    }
                    changed
                }
                Expr::Cast(cast) if *cast.field.data_type() == DataType::Date32 => {
                    rezone(&mut cast.expr, schema, zone)
                }
                Expr::ScalarFunction(call) if call.name() == "date_part" => {
                    call.args.last_mut().is_some_and(|time| rezone(time, schema, zone))
                }
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, changed))
        })
    }
}

fn rezone(time: &mut Expr, schema: &DFSchema, zone: &str) -> bool {
    // A cast, and so AT TIME ZONE, has said which zone it wants.
    let is_explicit = matches!(time, Expr::Cast(_))
        || matches!(time, Expr::ScalarFunction(call) if call.name() == "timezone");
    match time.get_type(schema) {
        Ok(DataType::Timestamp(unit, Some(own))) if *own != *zone && !is_explicit => {
            *time = cast(std::mem::take(time), DataType::Timestamp(unit, Some(zone.into())));
            true
        }
        _ => false,
    }
}

fn convert<'a>(
    subject: &Expr,
    others: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
    zone: &str,
) -> bool {
    let mut changed = false;
    let adapts = |other: &&mut Expr| match other {
        Expr::Literal(value, _) => value.try_as_str().is_some() || value.data_type() == DataType::Date32,
        other => other.get_type(schema).is_ok_and(|found| found == DataType::Date32),
    };
    for text in others.into_iter().filter(adapts) {
        let Ok(DataType::Timestamp(unit, subject_zone)) = subject.get_type(schema) else { return false };
        let unit = unit.max(TimeUnit::Microsecond);
        let parsed =
            cast(text.clone(), DataType::Timestamp(unit, subject_zone.as_ref().map(|_| zone.into())));
        *text = cast(parsed, DataType::Timestamp(unit, subject_zone));
        changed = true;
    }
    changed
}
