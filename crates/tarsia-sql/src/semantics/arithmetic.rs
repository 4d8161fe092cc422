//! `/` on integers gives a double, decimals stay exact, and a date plus hours is a timestamp.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::math::trunc;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::checked::Checked;
use crate::error::to_datafusion;
use crate::syntax::{MAX_CHAIN, too_deep};
use crate::types::unpacked;

/// A sum that is this deep goes on as one call. A shorter one stays open to the optimizer.
const LONG_SUM: usize = 16;

#[derive(Debug)]
pub(super) struct Operators;

/// Makes a number such as `0.1` a decimal if `other` is one, which would else be rounded to a double.
pub(super) fn keep_exact(number: &mut Expr, other: &Expr, schema: &DFSchema) {
    if let Expr::Literal(ScalarValue::Float64(Some(value)), _) = number
        && other.get_type(schema).is_ok_and(|found| found.is_decimal())
        && let text = value.to_string()
        && let Ok(digits) = text.replace('.', "").parse()
        && let precision @ ..=38 = text.bytes().filter(u8::is_ascii_digit).count()
    {
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        *number = Expr::Literal(ScalarValue::Decimal128(Some(digits), precision as u8, scale as i8), None);
    }
}

/// Makes a decimal a float if `other` is a column of them, which a decimal might not hold.
/// A constant becomes a decimal instead, so that files can still be skipped.
fn meet_float(number: &mut Expr, other: &Expr, schema: &DFSchema) {
    if number.get_type(schema).is_ok_and(|own| own.is_decimal())
        && other.any_column_refs()
        && let Ok(float) = other.get_type(schema)
        && float.is_floating()
    {
        *number = cast(std::mem::take(number), float);
    }
}

/// Whether it is a span that can hold part of a day.
fn has_hours(span: &Expr, schema: &DFSchema) -> bool {
    match span {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) => span.nanoseconds != 0,
        Expr::ScalarFunction(call)
            if Checked::of(span).is_some_and(Checked::is_product)
                && call.args[1..]
                    .iter()
                    .all(|count| matches!(count.get_type(schema), Ok(DataType::Int64))) =>
        {
            has_hours(&call.args[0], schema)
        }
        other => matches!(
            other.get_type(schema),
            Ok(DataType::Duration(_)
                | DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano))
        ),
    }
}

/// Makes a date a timestamp if it is to get part of a day, which would else be dropped.
fn keep_hours(date: &mut Expr, span: &Expr, schema: &DFSchema) {
    if has_hours(span, schema) && matches!(date.get_type(schema), Ok(DataType::Date32 | DataType::Date64)) {
        *date = cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None));
    }
}

/// An interval times a number, which DataFusion lacks.
fn multiple(span: &Expr, count: &Expr, schema: &DFSchema) -> Option<Expr> {
    let DataType::Interval(_) = span.get_type(schema).ok()? else { return None };
    let count = match count.get_type(schema).ok()? {
        whole if whole.is_integer() => cast(count.clone(), DataType::Int64),
        _ => cast(count.clone(), DataType::Float64),
    };
    Some(Checked::call(Operator::Multiply, span.clone(), count))
}

fn is_deeper(expr: &Expr, depth: usize) -> bool {
    let Some(below) = depth.checked_sub(1) else { return true };
    let stop = |child| {
        Ok(if is_deeper(child, below) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    expr.apply_children(stop).is_ok_and(|walk| walk == TreeNodeRecursion::Stop)
}

fn plan_sum(raw: RawBinaryExpr, op: Operator, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
    // With a signed integer, the largest unsigned one gives a decimal.
    let is_number = |expr: &Expr| {
        expr.get_type(schema)
            .is_ok_and(|found| found.is_floating() || found.is_integer() && found != DataType::UInt64)
    };
    let is_long = Checked::of(&raw.left).is_some() || is_deeper(&raw.left, LONG_SUM) && is_number(&raw.left);
    if is_long && is_number(&raw.right) {
        Ok(PlannerResult::Planned(Checked::call(op, raw.left, raw.right)))
    } else if is_deeper(&raw.left, MAX_CHAIN) || is_deeper(&raw.right, MAX_CHAIN) {
        Err(to_datafusion(too_deep()))
    } else {
        Ok(PlannerResult::Original(raw))
    }
}

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        // DATE_ADD and DATE_SUB. A number counts days from a date, and an interval keeps a time of day.
        if let BinaryOperator::Custom(sign) = &raw.op
            && matches!(sign.as_str(), "+" | "-")
        {
            raw.op = if sign == "+" { BinaryOperator::Plus } else { BinaryOperator::Minus };
            let (start, counts_days) = (raw.left.get_type(schema)?, raw.right.get_type(schema)?.is_integer());
            let shows_time = raw
                .left
                .as_literal()
                .and_then(|text| text.try_as_str()?)
                .is_some_and(|text| text.contains(':'));
            if start.is_string() && !counts_days && (shows_time || has_hours(&raw.right, schema)) {
                raw.left = cast(raw.left, DataType::Timestamp(TimeUnit::Microsecond, None));
            } else if counts_days || !matches!(start, DataType::Timestamp(..)) {
                raw.left = cast(raw.left, DataType::Date32);
            }
        }
        if matches!(raw.op, BinaryOperator::Plus | BinaryOperator::Minus)
            && Checked::of(&raw.left).is_none_or(Checked::is_product)
        {
            keep_hours(&mut raw.left, &raw.right, schema);
            keep_hours(&mut raw.right, &raw.left, schema);
        }
        if raw.op != BinaryOperator::Divide {
            keep_exact(&mut raw.left, &raw.right, schema);
            keep_exact(&mut raw.right, &raw.left, schema);
        }
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        if matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            meet_float(&mut raw.left, &raw.right, schema);
            meet_float(&mut raw.right, &raw.left, schema);
        }
        let may_be_integer = |expr: &Expr| {
            expr.get_type(schema).map_or(true, |found| unpacked(&found).is_integer() || found.is_null())
        };
        let is_whole = |expr: &Expr| {
            may_be_integer(expr) || matches!(expr.get_type(schema), Ok(DataType::Decimal128(..=20, 0)))
        };
        Ok(match raw.op {
            BinaryOperator::Divide if may_be_integer(&raw.left) && may_be_integer(&raw.right) => {
                PlannerResult::Planned(cast(raw.left, DataType::Float64) / cast(raw.right, DataType::Float64))
            }
            BinaryOperator::DuckIntegerDivide if is_whole(&raw.left) && is_whole(&raw.right) => {
                // The largest unsigned integer and a signed one are divided as decimals.
                let quotient = raw.left / raw.right;
                PlannerResult::Planned(match quotient.get_type(schema) {
                    Ok(found) if found.is_decimal() => {
                        cast(trunc().call(vec![quotient]), DataType::Decimal128(20, 0))
                    }
                    _ => quotient,
                })
            }
            BinaryOperator::DuckIntegerDivide => {
                return plan_err!("// and DIV take integers. For other numbers, use trunc(a / b)");
            }
            BinaryOperator::Multiply
                if let Some(product) = multiple(&raw.left, &raw.right, schema)
                    .or_else(|| multiple(&raw.right, &raw.left, schema)) =>
            {
                PlannerResult::Planned(product)
            }
            BinaryOperator::Plus => plan_sum(raw, Operator::Plus, schema)?,
            BinaryOperator::Minus => plan_sum(raw, Operator::Minus, schema)?,
            _ => PlannerResult::Original(raw),
        })
    }
}
