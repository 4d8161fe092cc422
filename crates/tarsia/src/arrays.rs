//! Small Arrow operations that the library lacks.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowNativeType, DataType, SchemaRef};

use crate::Result;

/// Casts, failing where the kernel would put a NULL.
pub(crate) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub(crate) fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    match arrays {
        [only] => Ok(only.clone()),
        _ => Ok(arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
    }
}

/// The first value of `value`, `count` times.
pub(crate) fn repeat(value: &ArrayRef, count: usize) -> Result<ArrayRef> {
    if value.logical_null_count() > 0 {
        return Ok(arrow::array::new_null_array(value.data_type(), count));
    }
    Ok(match value.data_type() {
        DataType::Boolean if value.as_boolean().value(0) => {
            Arc::new(BooleanArray::from(BooleanBuffer::new_set(count)))
        }
        DataType::Boolean => Arc::new(BooleanArray::from(BooleanBuffer::new_unset(count))),
        DataType::Utf8 if bytes_of(value, 0..1) * count <= i32::MAX as usize => {
            Arc::new(StringArray::new_repeated(value.as_string::<i32>().value(0), count))
        }
        _ => arrow::compute::take(value, &UInt32Array::from(vec![0; count]), None)?,
    })
}

/// A batch that knows its length even without columns.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// About how many bytes these rows take once stored. Arrow's own measures count whole buffers.
pub(crate) fn bytes_of(array: &dyn Array, rows: Range<usize>) -> usize {
    fn inner<O: ArrowNativeType>(offsets: &OffsetBuffer<O>, rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let viewed = |views: &[u128]| views[rows.clone()].iter().map(|view| *view as u32 as usize).sum();
    let count = rows.len();
    if let Some(width) = array.data_type().primitive_width() {
        return width * count;
    }
    let content = match array.data_type() {
        DataType::Null | DataType::Boolean => return count.div_ceil(8),
        DataType::FixedSizeBinary(width) => return *width as usize * count,
        DataType::FixedSizeList(_, size) => {
            let items = rows.start * *size as usize..rows.end * *size as usize;
            return bytes_of(array.as_fixed_size_list().values(), items);
        }
        DataType::Struct(_) => {
            return array.as_struct().columns().iter().map(|child| bytes_of(child, rows.clone())).sum();
        }
        DataType::Utf8 => inner(array.as_string::<i32>().offsets(), &rows).len(),
        DataType::LargeUtf8 => inner(array.as_string::<i64>().offsets(), &rows).len(),
        DataType::Binary => inner(array.as_binary::<i32>().offsets(), &rows).len(),
        DataType::LargeBinary => inner(array.as_binary::<i64>().offsets(), &rows).len(),
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            bytes_of(list.values(), inner(list.offsets(), &rows))
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            bytes_of(list.values(), inner(list.offsets(), &rows))
        }
        DataType::Map(..) => bytes_of(array.as_map().entries(), inner(array.as_map().offsets(), &rows)),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            return bytes_of(values, 0..values.len()) / values.len().max(1) * count;
        }
        _ => array.get_buffer_memory_size() / array.len().max(1) * count,
    };
    content + 4 * count
}

pub(crate) fn bytes_of_all(columns: &[ArrayRef], rows: Range<usize>) -> usize {
    columns.iter().map(|column| bytes_of(column, rows.clone())).sum()
}

/// How many of the first `rows` fit in `bytes`: all, or a power of two, and at least one.
pub(crate) fn rows_that_fit(rows: usize, bytes: usize, bytes_of_first: impl Fn(usize) -> usize) -> usize {
    let mut count = rows;
    while count > 1 && bytes_of_first(count) > bytes {
        count = count.next_power_of_two() / 2;
    }
    count
}
