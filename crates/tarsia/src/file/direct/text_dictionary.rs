//! Numbering the distinct values of text, for a page or for a dictionary column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, DictionaryArray, StringArray, UInt32Array};
use arrow::datatypes::DataType;

use super::dictionary::{self, Dictionary};
use crate::simd::{self, vectorized};
use crate::{Result, arrays};

/// Turns text into the dictionary type `to`, unless few of its values repeat.
pub(crate) fn pack_text(text: &StringArray, to: &DataType) -> Option<Result<ArrayRef>> {
    let array = BinaryArray::from(text.clone());
    let Dictionary { entries, mut indices } = build_dictionary(&array, valid_rows(&array).as_deref(), 256)?;
    if let Some(nulls) = text.nulls() {
        simd::expand(&mut std::mem::take(&mut indices), nulls.inner(), 0, &mut indices);
    }
    let pack = || {
        let values = StringArray::try_from_binary(BinaryArray::from_iter_values(entries))?;
        let packed = DictionaryArray::try_new(
            UInt32Array::new(indices.into(), text.nulls().cloned()),
            Arc::new(values),
        )?;
        arrays::convert(&(Arc::new(packed) as ArrayRef), to)
    };
    Some(pack())
}

pub(super) fn valid_rows(array: &BinaryArray) -> Option<Vec<u32>> {
    array
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .map(|nulls| nulls.inner().set_indices_u32().collect())
}

/// `valid` lists the rows that are not NULL, if any is.
pub(super) fn build_dictionary<'a>(
    array: &'a BinaryArray,
    valid: Option<&[u32]>,
    expected: usize,
) -> Option<Dictionary<&'a [u8]>> {
    let (offsets, data) = (array.value_offsets(), array.value_data());
    let rows = (0..valid.map_or(array.len(), <[u32]>::len))
        .map(|index| valid.map_or(index, |valid| valid[index] as usize));
    if !vectorized(|| offsets.windows(2).fold(true, |short, pair| short & (pair[1] - pair[0] < 16))) {
        return dictionary::build(rows.map(|row| array.value(row)), expected);
    }
    // A short value and its length make one number, which hashes and compares without a loop.
    let number = |row: usize| {
        let (rest, length) = (&data[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as u32);
        let bytes = rest
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        u128::from_le_bytes(bytes) & ((1 << (8 * length)) - 1) | u128::from(length) << 120
    };
    let Dictionary { entries: numbers, indices } = dictionary::build(rows.clone().map(number), expected)?;
    let mut entries = Vec::with_capacity(numbers.len());
    for (row, &index) in rows.zip(&indices) {
        if index as usize == entries.len() {
            entries.push(array.value(row));
        } else if entries.len() == numbers.len() {
            break;
        }
    }
    Some(Dictionary { entries, indices })
}
