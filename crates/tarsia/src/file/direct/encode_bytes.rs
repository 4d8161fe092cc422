//! Encoding text and binary values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, DictionaryArray, StringArray, UInt32Array};
use arrow::datatypes::DataType;

use super::dictionary::Dictionary;
use super::encode::dictionary_pages;
use super::page::{LeafBuilder, Span, Strings, spans};
use super::{PAGE_ROWS, bits, dictionary};
use crate::file::map::{BLOCK_BYTES, Encoding};
use crate::format::Stats;
use crate::simd::vectorized;
use crate::{Error, Result, arrays, simd};

/// Of a compressed page: reading one row reads it all, and LZ4 reaches no further.
const PAGE_BYTES: i32 = 64 << 10;
/// Reading one row also reads the dictionary.
const DICTIONARY_BYTES: usize = 1 << 20;
const SAMPLE_BYTES: usize = 16 << 10;
const MAX_VALUE_BYTES: usize = 1 << 30;

pub(super) fn encode(array: &ArrayRef) -> Result<(LeafBuilder, Stats)> {
    let binary = arrays::convert(array, &DataType::Binary)?;
    let array = binary.as_binary::<i32>();
    let valid = valid_rows(array);
    let count = array.len() - array.null_count();
    let value = |index: usize| array.value(valid.as_ref().map_or(index, |valid| valid[index] as usize));
    let built = dictionary::estimate(count, value)
        .and_then(|entries| build_dictionary(array, valid.as_deref(), entries));
    let fits = |entries: &[&[u8]]| entries.iter().map(|entry| entry.len()).sum::<usize>() <= DICTIONARY_BYTES;
    if let Some(built) = built.filter(|built| fits(&built.entries)) {
        let mut values = Vec::new();
        for entry in &built.entries {
            values.extend((entry.len() as u32).to_le_bytes());
            values.extend_from_slice(entry);
        }
        let stats = Stats::of(&BinaryArray::from_iter_values(&built.entries));
        return Ok((dictionary_pages(array, built.entries.len(), values.into(), &built.indices), stats));
    }

    let (offsets, compress) = (array.value_offsets(), compresses(array));
    let page_end = |row: usize| {
        let candidates = &offsets[row..offsets.len().min(row + PAGE_ROWS + 1)];
        if compress {
            row + candidates.partition_point(|offset| offset - offsets[row] <= PAGE_BYTES) - 1
        } else {
            array.len()
        }
    };
    let mut builder = LeafBuilder::new(if compress { Encoding::LengthsLz4 } else { Encoding::Lengths });
    for span in spans(array.len(), array.nulls(), page_end) {
        let strings = strings(array, &span)?;
        match compress {
            true => builder.page(&span, [strings.lengths, strings.bytes].concat().into()),
            false => builder.strings_page(&span, strings),
        }
    }
    Ok((builder, if count == 0 { Stats::EMPTY } else { Stats::of(array) }))
}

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

fn valid_rows(array: &BinaryArray) -> Option<Vec<u32>> {
    array
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .map(|nulls| nulls.inner().set_indices_u32().collect())
}

/// `valid` lists the rows that are not NULL, if any is.
fn build_dictionary<'a>(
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

/// Whether LZ4 saves enough of a sample to be worth its time at every read, which otherwise copies nothing.
fn compresses(array: &BinaryArray) -> bool {
    let offsets = array.value_offsets();
    let bytes = &array.value_data()[offsets[0] as usize..offsets[array.len()] as usize];
    let sample = &bytes[bytes.len().saturating_sub(SAMPLE_BYTES) / 2..][..bytes.len().min(SAMPLE_BYTES)];
    sample.len() == SAMPLE_BYTES && lz4_flex::block::compress(sample).len() <= SAMPLE_BYTES / 2
}

pub(super) fn strings(array: &BinaryArray, span: &Span) -> Result<Strings> {
    let array = array.slice(span.rows.start, span.rows.len());
    let offsets = array.value_offsets();
    let bytes =
        array.values().slice_with_length(offsets[0] as usize, (offsets[array.len()] - offsets[0]) as usize);
    if bytes.len() > MAX_VALUE_BYTES {
        return Err(Error::invalid(format!("a value has {} bytes, and the limit is 1 GiB", bytes.len())));
    }
    let (mut lengths, mut block_rows, mut end) = (Vec::with_capacity(span.values.len()), Vec::new(), 0);
    for (row, value) in array.iter().enumerate().filter_map(|(row, value)| Some((row, value?))) {
        lengths.push(value.len() as i32);
        end += value.len();
        while (block_rows.len() + 1) * BLOCK_BYTES < end {
            block_rows.push(row as u32);
        }
    }
    let mut encoded = Vec::with_capacity(2 * lengths.len());
    if !lengths.is_empty() {
        bits::put_deltas(&lengths, &mut encoded);
    }
    // A NULL may hide bytes, which must be left out.
    let bytes = if end == bytes.len() {
        bytes.into()
    } else {
        array.iter().flatten().collect::<Vec<_>>().concat().into()
    };
    Ok(Strings { lengths: encoded.into(), bytes, block_rows })
}
