//! One form for values that are equal, or that sort together, but differ in their bits.
//!
//! DataFusion orders a NaN by its sign, so `0/0` would be below zero. It sorts `-0.0` apart from
//! `0.0`. It compares intervals field by field, so 25 hours would be less than a day.

mod rules;

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::*;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_datafusion_err, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
pub(super) use rules::{FloatsAndKeys, Spans};

use super::arguments::on_array;

/// The name of the call, which the engine's pruning can look through.
pub(crate) const CANONICAL: &str = "canonical";
const DAY_NANOS: i128 = arrow::temporal_conversions::NANOSECONDS_IN_DAY as i128;
const MONTH_DAYS: i128 = 30;

/// The same values, with no sign on a NaN.
pub(crate) fn unsigned_nans(values: &ArrayRef) -> ArrayRef {
    fn unsigned<T: ArrowPrimitiveType>(values: &ArrayRef, nan: T::Native) -> ArrayRef {
        let floats = values.as_primitive::<T>();
        let is_nan = |value: &T::Native| value.partial_cmp(value).is_none();
        match floats.values().iter().fold(false, |any, value| any | is_nan(value)) {
            true => Arc::new(floats.unary::<_, T>(|value| if is_nan(&value) { nan } else { value })),
            false => values.clone(),
        }
    }
    match values.data_type() {
        DataType::Float16 => {
            unsigned::<Float16Type>(values, <Float16Type as ArrowPrimitiveType>::Native::NAN)
        }
        DataType::Float32 => unsigned::<Float32Type>(values, f32::NAN),
        DataType::Float64 => unsigned::<Float64Type>(values, f64::NAN),
        _ => values.clone(),
    }
}

/// [`unsigned_nans`] of each column.
pub(crate) fn with_unsigned_nans(batch: &RecordBatch) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let columns = batch.columns().iter().map(unsigned_nans).collect();
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

/// Durations or intervals as whole days and a rest of the same sign, which compare as their lengths do.
fn in_days(spans: &ArrayRef) -> Result<ArrayRef> {
    let split = |nanos: i128| match (nanos / DAY_NANOS).try_into() {
        Ok(days) => Ok(IntervalMonthDayNano::new(0, days, (nanos % DAY_NANOS) as i64)),
        Err(_) => Err(exec_datafusion_err!("a span of {} days is too long", nanos / DAY_NANOS)),
    };
    Ok(Arc::new(match spans.data_type() {
        DataType::Duration(unit) => {
            let tick = 1000_i128.pow(TimeUnit::Nanosecond as u32 - *unit as u32);
            let ticks = cast(spans, &DataType::Int64)?;
            let length = |ticks: i64| split(i128::from(ticks) * tick);
            ticks.as_primitive::<Int64Type>().try_unary::<_, IntervalMonthDayNanoType, _>(length)?
        }
        _ => cast(spans, &Form::Days.of(spans.data_type()))?
            .as_primitive::<IntervalMonthDayNanoType>()
            .try_unary(|span| {
                let days = i128::from(span.months) * MONTH_DAYS + i128::from(span.days);
                split(days * DAY_NANOS + i128::from(span.nanoseconds))
            })?,
    }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    UnsignedNan,
    UnsignedZero,
    Days,
}

impl Form {
    fn of(self, given: &DataType) -> DataType {
        if self == Self::Days { DataType::Interval(IntervalUnit::MonthDayNano) } else { given.clone() }
    }

    fn holds(self, expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call)
            if call.func.inner().downcast_ref().is_some_and(|Canonical(form, _)| *form == self))
    }

    /// Returns whether the expression changed.
    fn put_on(self, expr: &mut Expr) -> bool {
        let is_new = !self.holds(expr);
        if is_new {
            let function = ScalarUDF::from(Canonical(self, Signature::any(1, Volatility::Immutable)));
            *expr = function.call(vec![std::mem::take(expr)]);
        }
        is_new
    }

    fn take_off(self, expr: Expr) -> Transformed<Expr> {
        match (self.holds(&expr), expr) {
            (true, Expr::ScalarFunction(mut call)) => Transformed::yes(call.args.remove(0)),
            (_, other) => Transformed::no(other),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Canonical(Form, Signature);

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        CANONICAL
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args is used instead")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let given = &args.arg_fields[0];
        Ok(Arc::new(Field::new(CANONICAL, self.0.of(given.data_type()), given.is_nullable())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_array(&call.args[0], |values| match self.0 {
            Form::UnsignedNan => Ok(unsigned_nans(values)),
            Form::UnsignedZero => Ok(normalize_floats(values)),
            Form::Days => in_days(values),
        })
    }
}
