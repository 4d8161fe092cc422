//! Timestamps beside text, dates and other times.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast as cast_array;
use arrow::compute::kernels::{cmp, zip::zip};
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

use super::rewrite::compared;
use super::{rewrite_expressions, rewrite_unions};
use crate::error::OrError;

/// The name of a cast's field if the statement chose the zone, as AT TIME ZONE does.
const CHOSEN: &str = "chosen zone";

pub(crate) fn session_zone(config: &ConfigOptions) -> &str {
    config.execution.time_zone.as_ref().map_or("UTC", |zone| zone.as_str())
}

/// Text and dates that meet a timestamp become microseconds, and days and hours are those of the
/// session's zone. DataFusion would use nanoseconds, which end in 2262, and the column's zone or UTC.
#[derive(Debug)]
pub(super) struct InSessionZone;

impl AnalyzerRule for InSessionZone {
    fn name(&self) -> &str {
        "in_session_zone"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = session_zone(config);
        let plan = rewrite_unions(plan, |values| Ok(align_each(values, zone)))?;
        rewrite_expressions(plan, |mut expr, schema| {
            let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
            let mut changed = false;
            compared(&mut expr).into_iter().for_each(|group| changed |= align(group, schema, zone));
            changed |= match &mut expr {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right })
                    if matches!(type_of(right), DataType::Timestamp(..) | DataType::Date32) =>
                {
                    align(vec![left, right], schema, zone)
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
                        DataType::Timestamp(_, Some(own)) if **own != *zone => {
                            *field = Arc::new(Field::clone(field).with_name(CHOSEN));
                            true
                        }
                        to => (is_local(to) || to.is_string()) && rezone(time, schema, zone),
                    }
                }
                Expr::Case(it) => {
                    let results = it.when_then_expr.iter_mut().map(|(_, result)| &mut **result);
                    align(results.chain(it.else_expr.as_deref_mut()).collect(), schema, zone)
                }
                Expr::ScalarFunction(call) => match (call.func.name(), call.args.as_mut_slice()) {
                    ("nvl2", [_, results @ ..]) => align(results.iter_mut().collect(), schema, zone),
                    ("to_date", [text]) if may_hold_offset(&type_of(text), &DataType::Date32, zone) => {
                        *text = cast(std::mem::take(text), DataType::Date32);
                        true
                    }
                    ("date_part", [_, time]) | ("to_char" | "to_date" | "to_time", [time, ..]) => {
                        rezone(time, schema, zone)
                    }
                    ("to_unixtime", [time]) if is_local(&type_of(time)) => {
                        let instant = DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()));
                        *time = cast(std::mem::take(time), instant);
                        true
                    }
                    _ => false,
                },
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

/// Before type coercion's cast gives a value another's zone, reads it in the session's.
pub(super) fn read_in_zone(value: &mut Expr, from: &DataType, to: &Field, zone: &str) -> bool {
    match to.data_type() {
        DataType::Timestamp(unit, Some(own))
            if **own != *zone && to.name() != CHOSEN && (is_local(from) || from.is_string()) =>
        {
            *value = cast(std::mem::take(value), DataType::Timestamp(*unit, Some(zone.into())));
            true
        }
        _ => false,
    }
}

/// Whether a cast could meet text with an offset, for which Arrow gives the date and time in UTC.
pub(super) fn may_hold_offset(from: &DataType, to: &DataType, zone: &str) -> bool {
    use DataType as T;
    zone != "UTC" && from.is_string() && matches!(to, T::Date32 | T::Date64 | T::Timestamp(_, None))
}

/// Casts values for a column, with [`by_session_clock`].
pub(crate) fn assign(values: &ArrayRef, to: &DataType, zone: &str) -> tarsia::Result<ArrayRef> {
    tarsia::cast::assign(&by_session_clock(values, to, zone)?, to)
}

/// For a type without a zone, replaces each instant by the date and time that it has in `zone`.
pub(super) fn by_session_clock(values: &ArrayRef, to: &DataType, zone: &str) -> tarsia::Result<ArrayRef> {
    fn local<T: ArrowTimestampType>(instants: &ArrayRef, zone: Tz) -> tarsia::Result<ArrayRef> {
        let adjust = |instant| adjust_to_local_time::<T>(instant, zone);
        Ok(Arc::new(instants.as_primitive::<T>().try_unary::<_, T, _>(adjust).or_error()?))
    }
    match values.data_type() {
        DataType::Timestamp(unit, Some(_)) if is_local(to) => match unit {
            TimeUnit::Second => local::<TimestampSecondType>(values, zone.parse()?),
            TimeUnit::Millisecond => local::<TimestampMillisecondType>(values, zone.parse()?),
            TimeUnit::Microsecond => local::<TimestampMicrosecondType>(values, zone.parse()?),
            TimeUnit::Nanosecond => local::<TimestampNanosecondType>(values, zone.parse()?),
        },
        text if may_hold_offset(text, to, zone) => {
            let unit = if let DataType::Timestamp(unit, _) = to { *unit } else { TimeUnit::Microsecond };
            let read = |zone: &str| cast_array(values, &DataType::Timestamp(unit, Some(zone.into())));
            // Text with an offset is the same instant in any zone.
            let instants = read("+00:00")?;
            let has_offset = cmp::eq(&instants, &cast_array(&read("+01:00")?, instants.data_type())?)?;
            if has_offset.true_count() == 0 {
                return Ok(values.clone());
            }
            Ok(zip(&has_offset, &cast_array(&by_session_clock(&instants, to, zone)?, text)?, values)?)
        }
        _ => Ok(values.clone()),
    }
}

fn rezone(time: &mut Expr, schema: &DFSchema, zone: &str) -> bool {
    // A cast, and so AT TIME ZONE, has said which zone it wants.
    let is_explicit = matches!(time, Expr::Cast(_))
        || matches!(time, Expr::ScalarFunction(call) if matches!((call.name(), call.args.len()), ("timezone" | "from_unixtime", 2)));
    match time.get_type(schema) {
        Ok(DataType::Timestamp(unit, Some(own))) if *own != *zone && !is_explicit => {
            *time = cast(std::mem::take(time), DataType::Timestamp(unit, Some(zone.into())));
            true
        }
        _ => false,
    }
}

/// Gives the operands the type of the one that says most: a zone, a time of day, or finer digits.
fn align(operands: Vec<&mut Expr>, schema: &DFSchema, zone: &str) -> bool {
    align_each(operands.into_iter().map(|operand| (operand, schema)).collect(), zone)
}

fn align_each(operands: Vec<(&mut Expr, &DFSchema)>, zone: &str) -> bool {
    let rank = |given: &DataType| match given {
        DataType::Timestamp(unit, zone) => Some((zone.is_some(), *unit)),
        DataType::Time32(unit) | DataType::Time64(unit) => Some((false, *unit)),
        _ => None,
    };
    let types: Vec<_> = operands.iter().rev().filter_map(|(it, schema)| it.get_type(*schema).ok()).collect();
    let leader = match types.iter().filter(|given| rank(given).is_some()).max_by_key(|given| rank(given)) {
        // Text can have more digits.
        Some(DataType::Time32(_)) if types.iter().any(DataType::is_string) => {
            &DataType::Time64(TimeUnit::Microsecond)
        }
        Some(leader) => leader,
        None => return false,
    };
    operands
        .into_iter()
        .fold(false, |changed, (it, schema)| changed | adapt(it, schema, || leader.clone(), zone))
}

/// Gives a value the type of the timestamp or time that it meets.
fn adapt(value: &mut Expr, schema: &DFSchema, subject: impl Fn() -> DataType, zone: &str) -> bool {
    use DataType as T;
    let own = match value.get_type(schema) {
        Ok(own) if crate::types::unpacked(&own).is_string() => T::Utf8,
        Ok(own) if is_local(&own) => own,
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
