//! `/` on integers gives a double, decimals stay exact, a date plus hours is a timestamp, and overflow is an error.

use std::sync::Arc;

use arrow::array::{ArrayRef, PrimitiveArray, downcast_integer_array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunctionDefinition};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::rewrite_expressions;

#[derive(Debug)]
pub(super) struct Operators;

/// Makes a number such as `0.1` a decimal if `other` is one, which would else be rounded to a double.
fn keep_exact(number: &mut Expr, other: &Expr, schema: &DFSchema) {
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

/// Makes a date a timestamp if `span` can hold part of a day, which would else be dropped.
fn keep_hours(date: &mut Expr, span: &Expr, schema: &DFSchema) {
    let has_hours = || match span {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) => span.nanoseconds != 0,
        other => matches!(
            other.get_type(schema),
            Ok(DataType::Duration(_)
                | DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano))
        ),
    };
    if has_hours() && matches!(date.get_type(schema), Ok(DataType::Date32 | DataType::Date64)) {
        *date = cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None));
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
            if !matches!(raw.left.get_type(schema)?, DataType::Timestamp(..))
                || raw.right.get_type(schema)?.is_integer()
            {
                raw.left = cast(raw.left, DataType::Date32);
            }
        }
        if matches!(raw.op, BinaryOperator::Plus | BinaryOperator::Minus) {
            keep_hours(&mut raw.left, &raw.right, schema);
            keep_hours(&mut raw.right, &raw.left, schema);
        }
        if raw.op != BinaryOperator::Divide {
            keep_exact(&mut raw.left, &raw.right, schema);
            keep_exact(&mut raw.right, &raw.left, schema);
        }
        let may_be_integer = |expr: &Expr| match expr.get_type(schema) {
            Ok(DataType::Dictionary(_, values)) => values.is_integer(),
            Ok(other) => other.is_integer() || other.is_null(),
            Err(_) => true,
        };
        Ok(match raw.op {
            BinaryOperator::Divide if may_be_integer(&raw.left) && may_be_integer(&raw.right) => {
                PlannerResult::Planned(cast(raw.left, DataType::Float64) / cast(raw.right, DataType::Float64))
            }
            BinaryOperator::DuckIntegerDivide if may_be_integer(&raw.left) && may_be_integer(&raw.right) => {
                PlannerResult::Planned(raw.left / raw.right)
            }
            BinaryOperator::DuckIntegerDivide => {
                return plan_err!("// and DIV take integers. For other numbers, use trunc(a / b)");
            }
            _ => PlannerResult::Original(raw),
        })
    }
}

/// Runs after type coercion, when both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = rewrite_expressions(plan, |expr, schema| {
            let is_integer =
                |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type.is_integer());
            Ok(match expr {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op:
                        op @ (Operator::Plus
                        | Operator::Minus
                        | Operator::Multiply
                        | Operator::BitwiseShiftLeft
                        | Operator::BitwiseShiftRight),
                    right,
                }) if is_integer(&left) && is_integer(&right) => {
                    Transformed::yes(Checked::call(op, *left, *right))
                }
                Expr::Negative(value) if is_integer(&value) => {
                    let zero = Expr::Literal(ScalarValue::new_zero(&value.get_type(schema)?)?, None);
                    Transformed::yes(Checked::call(Operator::Minus, zero, *value))
                }
                other => Transformed::no(other),
            })
        })?;
        Ok(plan.transform_up_with_subqueries(widen_sums)?.data)
    }
}

/// Has 64-bit integers and long decimals summed in twice the bits, and the results cast back,
/// which checks them.
fn widen_sums(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_), [input]) = (&node, &node.inputs()[..]) else {
        return Ok(Transformed::no(node));
    };
    let (input, output) = (input.schema().clone(), node.schema().clone());
    let is_wide = |expr: &Expr| matches!(expr.get_type(&input), Ok(DataType::Int64 | DataType::UInt64));
    let widen = |function: &str, args: &mut Vec<Expr>| match args.as_slice() {
        // It takes four billion narrower values to overflow.
        [Expr::Cast(widening)]
            if widening.expr.get_type(&input).is_ok_and(|from| from.is_integer())
                && !is_wide(&widening.expr) =>
        {
            false
        }
        [value] if function == "sum" && is_wide(value) => {
            *args = vec![cast(value.clone(), DataType::Decimal128(28, 0))];
            true
        }
        [value] if function == "sum" => match value.get_type(&input) {
            Ok(DataType::Decimal128(precision @ 29.., scale)) => {
                *args = vec![cast(value.clone(), DataType::Decimal256(precision, scale))];
                true
            }
            _ => false,
        },
        _ => false,
    };
    let widened = node.map_expressions(|expr| {
        let (qualifier, name) = expr.qualified_name();
        let widened = expr.transform_down(|mut expr| {
            let changed = match &mut expr {
                Expr::AggregateFunction(AggregateFunction { func, params }) => {
                    widen(func.name(), &mut params.args)
                }
                Expr::WindowFunction(window) => match &window.fun {
                    WindowFunctionDefinition::AggregateUDF(func) => {
                        widen(func.clone().name(), &mut window.params.args)
                    }
                    _ => false,
                },
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, changed))
        })?;
        Ok(if widened.transformed {
            widened.update_data(|expr| expr.unalias().alias_qualified(qualifier, name))
        } else {
            widened
        })
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let node = widened.data.recompute_schema()?;
    let restored = node.schema().columns().into_iter().zip(node.schema().fields()).zip(output.fields()).map(
        |((column, now), before)| match now.data_type() == before.data_type() {
            true => Expr::Column(column),
            false => cast(Expr::Column(column.clone()), before.data_type().clone())
                .alias_qualified(column.relation, column.name),
        },
    );
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(restored.collect(), Arc::new(node))?)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    signature: Signature,
}

impl Checked {
    fn call(op: Operator, left: Expr, right: Expr) -> Expr {
        ScalarUDF::from(Self { op, signature: Signature::any(2, Volatility::Immutable) })
            .call(vec![left, right])
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            Operator::Multiply => "checked_multiply",
            Operator::BitwiseShiftLeft => "checked_shift_left",
            _ => "checked_shift_right",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args is used instead")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(arrow::datatypes::Field::new(
            self.name(),
            args.arg_fields[0].data_type().clone(),
            nullable,
        )))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.op {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            op => {
                let operands = ColumnarValue::values_to_arrays(&args.args)?;
                let (values, counts) = (&operands[0], &operands[1]);
                return downcast_integer_array!(
                    (values, counts) => Ok(shift(values, op, counts)?.into()),
                    _ => internal_err!("the operands of {op} were not given one type"),
                );
            }
        };
        apply(&args.args[0], &args.args[1], kernel)
    }
}

fn shift<T>(values: &PrimitiveArray<T>, op: Operator, counts: &PrimitiveArray<T>) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
{
    let bits = 8 * size_of::<T::Native>() as i128;
    let shifted: PrimitiveArray<T> = try_binary(values, counts, |value, count| {
        let (value, count): (i128, i128) = (value.into(), count.into());
        let wide = || if op == Operator::BitwiseShiftLeft { value << count } else { value >> count };
        let fitted = (0..bits).contains(&count).then(wide).and_then(|wide| wide.try_into().ok());
        fitted.ok_or_else(|| ArrowError::ArithmeticOverflow(format!("{value} {op} {count} in {bits} bits")))
    })?;
    Ok(Arc::new(shifted))
}
