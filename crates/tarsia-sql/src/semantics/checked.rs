//! Arithmetic from left to right, in which integer overflow is an error.
//!
//! One call holds a whole chain. DataFusion works out a node's type from all that lies below it,
//! each time that it looks, so nested calls take minutes to plan a sum of some hundred columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, PrimitiveArray, downcast_integer_array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr_common::datum::apply;

/// Its arguments are integers or floats. The first of a product can be an interval.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    /// `+`, `-`, `*` or a shift, before each argument but the first.
    ops: Vec<Operator>,
    signature: Signature,
}

impl Checked {
    pub fn of(expr: &Expr) -> Option<&Self> {
        if let Expr::ScalarFunction(call) = expr { call.func.inner().downcast_ref() } else { None }
    }

    pub fn is_product(&self) -> bool {
        self.ops.iter().all(|op| *op == Operator::Multiply)
    }

    pub fn call(op: Operator, left: Expr, right: Expr) -> Expr {
        let (mut ops, mut args) = match (Self::of(&left).map(|chain| chain.ops.clone()), left) {
            (Some(ops), Expr::ScalarFunction(ScalarFunction { args, .. })) => (ops, args),
            (_, left) => (Vec::new(), vec![left]),
        };
        ops.push(op);
        args.push(right);
        ScalarUDF::from(Self { ops, signature: Signature::variadic_any(Volatility::Immutable) }).call(args)
    }
}

fn common_type(left: &DataType, op: &Operator, right: &DataType) -> Result<DataType> {
    if left == right || matches!(left, DataType::Interval(_)) {
        Ok(left.clone())
    } else {
        BinaryTypeCoercer::new(left, op, right).get_result_type()
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        "checked"
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let ops = [String::new()].into_iter().chain(self.ops.iter().map(|op| format!(" {op} ")));
        Ok(ops.zip(args).map(|(op, arg)| format!("{op}{}", arg.schema_name())).collect())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args is used instead")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [first, rest @ ..] = args.arg_fields else { return internal_err!("a chain has a first operand") };
        let data_type = (self.ops.iter().zip(rest))
            .try_fold(first.data_type().clone(), |left, (op, right)| {
                common_type(&left, op, right.data_type())
            })?;
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), data_type, nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [first, rest @ ..] = &args.args[..] else { return internal_err!("a chain has a first operand") };
        self.ops.iter().zip(rest).try_fold(first.clone(), |left, (op, right)| {
            let to = common_type(&left.data_type(), op, &right.data_type())?;
            let cast = |value: &ColumnarValue| {
                if value.data_type() == to || matches!(to, DataType::Interval(_)) {
                    Ok(value.clone())
                } else {
                    value.cast_to(&to, None)
                }
            };
            compute(cast(&left)?, *op, cast(right)?)
        })
    }
}

fn compute(left: ColumnarValue, op: Operator, right: ColumnarValue) -> Result<ColumnarValue> {
    let kernel = match op {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        op => {
            let operands = ColumnarValue::values_to_arrays(&[left, right])?;
            let (values, counts) = (&operands[0], &operands[1]);
            return downcast_integer_array!(
                (values, counts) => Ok(shift(values, op, counts)?.into()),
                _ => internal_err!("the operands of {op} were not given one type"),
            );
        }
    };
    apply(&left, &right, kernel)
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
