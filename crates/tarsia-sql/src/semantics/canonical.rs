//! One form for values that are equal, or that sort together, but differ in their bits.
//!
//! DataFusion orders a NaN by its sign, so `0/0` would be below zero. It sorts `-0.0` apart from
//! `0.0`. It compares intervals field by field, so 25 hours would be less than a day.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::*;
use datafusion::common::config::ConfigOptions;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, internal_err};
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast, Volatility,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// The name of the call, which the engine's pruning can look through.
pub(crate) const CANONICAL: &str = "canonical";
const DAY_NANOS: i128 = 86_400_000_000_000;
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
        let values = ColumnarValue::values_to_arrays(&call.args)?.remove(0);
        let values = match self.0 {
            Form::UnsignedNan => unsigned_nans(&values),
            Form::UnsignedZero => normalize_floats(&values),
            Form::Days => in_days(&values)?,
        };
        Ok(match call.args[0] {
            ColumnarValue::Scalar(_) => ScalarValue::try_from_array(&values, 0)?.into(),
            ColumnarValue::Array(_) => values.into(),
        })
    }
}

/// Runs before type coercion, which turns a duration beside an interval into nanoseconds.
#[derive(Debug)]
pub(super) struct Spans;

impl AnalyzerRule for Spans {
    fn name(&self) -> &str {
        "spans"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            let changed = match &mut expr {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
                    by_length(vec![left, right], schema)
                }
                Expr::Between(it) => by_length(vec![&mut it.expr, &mut it.low, &mut it.high], schema),
                Expr::InList(it) => {
                    by_length([&mut *it.expr].into_iter().chain(&mut it.list).collect(), schema)
                }
                Expr::ScalarFunction(call) => match (call.func.name(), call.args.as_mut_slice()) {
                    ("greatest" | "least", spans) => by_length(spans.iter_mut().collect(), schema),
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
pub(super) struct FloatsAndKeys;

impl AnalyzerRule for FloatsAndKeys {
    fn name(&self) -> &str {
        "floats_and_keys"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = rewrite_expressions(plan, |mut expr, schema| {
            let mut changed = false;
            let mut key = |key: &mut Expr| changed |= as_key(key, schema);
            match &mut expr {
                Expr::WindowFunction(call) => {
                    call.params.partition_by.iter_mut().for_each(&mut key);
                    call.params.order_by.iter_mut().for_each(|order| key(&mut order.expr));
                }
                // With DISTINCT, the keys have to be the arguments.
                Expr::AggregateFunction(call) if !call.params.distinct => {
                    call.params.order_by.iter_mut().for_each(|order| key(&mut order.expr));
                    // Its result is looked at instead.
                    if matches!(call.func.name(), "sum" | "avg") {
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
            if let LogicalPlan::Sort(sort) = &mut node {
                sort.expr
                    .iter_mut()
                    .for_each(|order| changed |= as_key(&mut order.expr, sort.input.schema()));
            }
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

fn as_key(key: &mut Expr, schema: &DFSchema) -> bool {
    match key.get_type(schema) {
        Ok(float) if float.is_floating() => Form::UnsignedZero.put_on(key),
        _ => by_length(vec![key], schema),
    }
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
