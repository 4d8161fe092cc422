//! The arguments and results of functions, each of which is a column or a constant.

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;

pub(super) fn is_constant(value: &ColumnarValue) -> bool {
    matches!(value, ColumnarValue::Scalar(_))
}

/// A constant is one row.
pub(super) fn array_of(value: &ColumnarValue) -> Result<ArrayRef> {
    match value {
        ColumnarValue::Scalar(value) => value.to_array(),
        ColumnarValue::Array(values) => Ok(values.clone()),
    }
}

pub(super) fn value_of(rows: ArrayRef, is_constant: bool) -> Result<ColumnarValue> {
    Ok(if is_constant { ScalarValue::try_from_array(&rows, 0)?.into() } else { rows.into() })
}

pub(crate) fn on_array(
    value: &ColumnarValue,
    map: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    value_of(map(&array_of(value)?)?, is_constant(value))
}
