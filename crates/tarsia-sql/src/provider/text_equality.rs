//! `text = 'literal'`, by the engine's kernel.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, StringArray};
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator, Volatility, create_udf};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

static UNUSED_OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

/// An expression with the same results, if `expr` is such a comparison of a column.
pub(super) fn faster(expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    let binary = expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Eq)?;
    let ScalarValue::Utf8(Some(wanted)) = binary.right().downcast_ref::<Literal>()?.value().clone() else {
        return None;
    };
    binary.left().downcast_ref::<Column>()?;
    let equals = move |operands: &[ColumnarValue]| -> Result<ColumnarValue> {
        let column = operands[0].to_array(1)?;
        Ok(ColumnarValue::Array(Arc::new(match column.as_string_opt() {
            Some(text) => tarsia::text::equals(text, &wanted),
            None => eq(&column, &StringArray::new_scalar(&wanted))?,
        })))
    };
    let function =
        create_udf("=", vec![DataType::Utf8], DataType::Boolean, Volatility::Immutable, Arc::new(equals));
    let (operands, result) = (vec![binary.left().clone()], Field::new("=", DataType::Boolean, true));
    Some(Arc::new(ScalarFunctionExpr::new(
        "=",
        Arc::new(function),
        operands,
        Arc::new(result),
        UNUSED_OPTIONS.clone(),
    )))
}
