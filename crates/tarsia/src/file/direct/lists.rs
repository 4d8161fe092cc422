//! Lists of numbers, and vectors among NULLs.
//!
//! Their items are plain, so each list is a byte string, and is found and copied like one. Parquet's
//! levels cost a step for every item: they are written for other readers, and ours follows the lengths.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, FixedSizeListArray, LargeListArray, ListArray,
    make_array,
};
use arrow::buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::decode::wrong_encoding;
use super::decode_bytes::{self, wrong_lengths};
use super::page::{LeafBuilder, spans};
use super::{dictionary, encode_bytes};
use crate::Result;
use crate::file::map::{Chunk, Encoding};
use crate::file::pages::Selected;

/// Integers with no more distinct values are left to the stock encoder, whose dictionary holds them.
const FEW_INTEGERS: usize = 1 << 15;

/// `None` if the array needs the stock encoder.
pub(super) fn encode(array: &ArrayRef, item_bytes: usize) -> Result<Option<LeafBuilder>> {
    let (item, items, ends): (_, _, Vec<usize>) = match array.data_type() {
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            (item, list.values(), list.offsets().iter().map(|&end| end as usize).collect())
        }
        DataType::LargeList(item) => {
            let list = array.as_list::<i64>();
            (item, list.values(), list.offsets().iter().map(|&end| end as usize).collect())
        }
        DataType::FixedSizeList(item, size) => (
            item,
            array.as_fixed_size_list().values(),
            (0..=array.len()).map(|row| row * *size as usize).collect(),
        ),
        _ => return Ok(None),
    };
    let length = |row: usize| array.is_valid(row).then(|| ends[row + 1] - ends[row]);
    let has_null_item = |row: usize| {
        items
            .nulls()
            .zip(length(row))
            .is_some_and(|(nulls, length)| nulls.slice(ends[row], length).null_count() > 0)
    };
    let (first, count, data) = (ends[0], ends[array.len()] - ends[0], items.to_data());
    let bytes = data.buffers()[0].slice_with_length((data.offset() + first) * item_bytes, count * item_bytes);
    let distinct = || dictionary::estimate(count, |index| &bytes[index * item_bytes..][..item_bytes]);
    if i32::try_from(bytes.len()).is_err()
        || (0..array.len()).any(has_null_item)
        || item.data_type().is_integer() && distinct().is_some_and(|distinct| distinct <= FEW_INTEGERS)
    {
        return Ok(None);
    }

    let offsets = OffsetBuffer::new(ends.iter().map(|end| ((end - first) * item_bytes) as i32).collect());
    let strings = BinaryArray::try_new(offsets, bytes, array.nulls().cloned())?;
    let mut builder = LeafBuilder::new(Encoding::Lists);
    for span in spans(array.len(), array.nulls(), |_| array.len()) {
        let lengths: Vec<_> = (0..array.len()).map(length).collect();
        builder.lists_page(&span, &lengths, item.is_nullable(), encode_bytes::strings(&strings, &span)?);
    }
    Ok(Some(builder))
}

pub(super) fn decode(
    data_type: &DataType,
    item_bytes: usize,
    chunk: &Chunk,
    leaf: &Selected,
) -> Result<ArrayRef> {
    let (offsets, bytes, nulls) =
        decode_bytes::decode(&DataType::Binary, chunk, leaf)?.as_binary::<i32>().clone().into_parts();
    if !offsets.iter().fold(0, |any, &end| any | end as usize).is_multiple_of(item_bytes) {
        return Err(wrong_lengths());
    }
    let items = |item: &DataType, bytes: Buffer| -> Result<ArrayRef> {
        let data = ArrayData::builder(item.clone()).len(bytes.len() / item_bytes).add_buffer(bytes);
        Ok(make_array(data.align_buffers(true).build()?))
    };
    let ends = offsets.iter().map(|end| end >> item_bytes.ilog2());
    Ok(match data_type {
        DataType::List(item) => Arc::new(ListArray::try_new(
            item.clone(),
            OffsetBuffer::new(ends.collect()),
            items(item.data_type(), bytes)?,
            nulls,
        )?),
        DataType::LargeList(item) => {
            let ends = OffsetBuffer::new(ends.map(i64::from).collect());
            Arc::new(LargeListArray::try_new(item.clone(), ends, items(item.data_type(), bytes)?, nulls)?)
        }
        DataType::FixedSizeList(item, size) => {
            let (rows, row_bytes) = (offsets.len() - 1, *size as usize * item_bytes);
            if bytes.len() != (rows - nulls.as_ref().map_or(0, |nulls| nulls.null_count())) * row_bytes {
                return Err(wrong_lengths());
            }
            // A NULL vector takes up room too.
            let spread = nulls.as_ref().map(|nulls| {
                let (mut all, mut rest) = (MutableBuffer::new(rows * row_bytes), &bytes[..]);
                for (start, end) in nulls.valid_slices() {
                    all.resize(start * row_bytes, 0);
                    all.extend_from_slice(rest.split_off(..(end - start) * row_bytes).unwrap_or_default());
                }
                all.resize(rows * row_bytes, 0);
                all.into()
            });
            Arc::new(FixedSizeListArray::try_new(
                item.clone(),
                *size,
                items(item.data_type(), spread.unwrap_or(bytes))?,
                nulls,
            )?)
        }
        _ => return Err(wrong_encoding()),
    })
}
