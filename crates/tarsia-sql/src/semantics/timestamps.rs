//! Timestamps beside text, dates and other times.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::*;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::datetime::to_local_time;
use datafusion::functions::datetime::to_local_time::adjust_to_local_time;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, TryCast, cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite::cells;
use super::rewrite_expressions;
use crate::error::OrError;

/// Text and dates that meet a timestamp become microseconds, and days and hours are those of the
/// session's zone. DataFusion would use nanoseconds, which end in 2262, and the column's zone or UTC.
#[derive(Debug)]
pub(super) struct InSessionZone;

impl AnalyzerRule for InSessionZone {
    fn name(&self) -> &str {
        "in_session_zone"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_ref().map_or("UTC", |zone| zone.as_str());
        rewrite_expressions(plan, |mut expr, schema| {
            let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
            let changed = match &mut expr {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
                    convert(left, [&mut **right], schema, zone) || convert(right, [&mut **left], schema, zone)
                }
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right })
                    if matches!(type_of(right), DataType::Timestamp(..) | DataType::Date32) =>
                {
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
                Expr::InSubquery(among) if among.subquery.subquery.schema().fields().len() == 1 => {
                    let rows = &mut among.subquery.subquery;
                    let mut item = Expr::Column(rows.schema().columns().remove(0));
                    if adapt(&mut item, rows.schema(), || type_of(&among.expr), zone) {
                        *rows = LogicalPlanBuilder::from(rows.clone())
                            .project([item.alias("#item")])?
                            .build()?
                            .into();
                        true
                    } else {
                        adapt(&mut among.expr, schema, || rows.schema().field(0).data_type().clone(), zone)
                    }
                }
                Expr::Cast(Cast { expr: time, field }) | Expr::TryCast(TryCast { expr: time, field }) => {
                    match field.data_type() {
                        DataType::Timestamp(_, None)
                            if matches!(type_of(time), DataType::Timestamp(_, Some(_))) =>
                        {
                            rezone(time, schema, zone);
                            **time = to_local_time().call(vec![std::mem::take(time)]);
                            true
                        }
                        to => is_local(to) && rezone(time, schema, zone),
                    }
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

/// Whether values of the type are read off a calendar or a clock, in no zone.
fn is_local(data_type: &DataType) -> bool {
    use DataType as T;
    matches!(data_type, T::Date32 | T::Date64 | T::Time32(_) | T::Time64(_) | T::Timestamp(_, None))
}

/// Casts values for a column. An instant gives the date and time that it has in `zone`, as in CAST.
pub(crate) fn assign(values: &ArrayRef, to: &DataType, zone: &str) -> tarsia::Result<ArrayRef> {
    fn local<T: ArrowTimestampType>(instants: &ArrayRef, zone: Tz) -> tarsia::Result<ArrayRef> {
        let adjust = |instant| adjust_to_local_time::<T>(instant, zone);
        Ok(Arc::new(instants.as_primitive::<T>().try_unary::<_, T, _>(adjust).or_error()?))
    }
    let values = match values.data_type() {
        DataType::Timestamp(unit, Some(_)) if is_local(to) => &match unit {
            TimeUnit::Second => local::<TimestampSecondType>(values, zone.parse()?),
            TimeUnit::Millisecond => local::<TimestampMillisecondType>(values, zone.parse()?),
            TimeUnit::Microsecond => local::<TimestampMicrosecondType>(values, zone.parse()?),
            TimeUnit::Nanosecond => local::<TimestampNanosecondType>(values, zone.parse()?),
        }?,
        _ => values,
    };
    tarsia::cast::assign(values, to)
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
    let subject = std::cell::LazyCell::new(|| subject.get_type(schema).unwrap_or(DataType::Null));
    others.into_iter().fold(false, |changed, other| changed | adapt(other, schema, || subject.clone(), zone))
}

/// Gives a value the type of the timestamp or time that it meets.
fn adapt(value: &mut Expr, schema: &DFSchema, subject: impl Fn() -> DataType, zone: &str) -> bool {
    use DataType as T;
    let own = match value {
        Expr::Literal(text, _) if text.try_as_str().is_some() => T::Utf8,
        _ if let Ok(own) = value.get_type(schema)
            && is_local(&own) =>
        {
            own
        }
        _ => return false,
    };
    let (unit, subject_zone) = match (own, subject()) {
        (T::Utf8 | T::Date32, T::Timestamp(unit, subject_zone)) => {
            (unit.max(TimeUnit::Microsecond), subject_zone)
        }
        (T::Timestamp(own, None), T::Timestamp(unit, Some(subject_zone))) => {
            (unit.max(own), Some(subject_zone))
        }
        (T::Time32(own) | T::Time64(own), finer @ (T::Time32(unit) | T::Time64(unit))) if own < unit => {
            *value = cast(std::mem::take(value), finer);
            return true;
        }
        _ => return false,
    };
    *value = cast(std::mem::take(value), T::Timestamp(unit, subject_zone.as_ref().map(|_| zone.into())));
    if subject_zone.as_ref().is_some_and(|own| **own != *zone) {
        *value = cast(std::mem::take(value), T::Timestamp(unit, subject_zone));
    }
    true
}
