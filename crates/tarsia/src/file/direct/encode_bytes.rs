//! Encoding text and binary values.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::DataType;

use super::dictionary::Dictionary;
use super::encode::dictionary_pages;
use super::page::{LeafBuilder, Span, spans};
use super::unpack::vectorized;
use super::{PAGE_ROWS, bits, dictionary};
use crate::file::map::Encoding;
use crate::format::Stats;
use crate::{Error, Result, arrays};

/// Reading one row reads its page, so pages are small. It is also the reach of LZ4.
const PAGE_BYTES: i32 = 64 << 10;
/// Reading one row also reads the dictionary.
const DICTIONARY_BYTES: usize = 1 << 20;
const SAMPLE_BYTES: usize = 16 << 10;
const MAX_VALUE_BYTES: usize = 1 << 30;

pub(super) fn encode(array: &ArrayRef) -> Result<(LeafBuilder, Stats)> {
    let binary = arrays::convert(array, &DataType::Binary)?;
    let array = binary.as_binary::<i32>();
    let valid: Option<Vec<u32>> = array
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .map(|nulls| nulls.inner().set_indices_u32().collect());
    let count = array.len() - array.null_count();
    let value = |index: usize| array.value(valid.as_ref().map_or(index, |valid| valid[index] as usize));
    if count == 0 {
        let mut builder = LeafBuilder::new(Encoding::Lengths);
        spans(array.len(), array.nulls(), |_| array.len())
            .iter()
            .for_each(|span| builder.page(span, Default::default()));
        return Ok((builder, Stats::EMPTY));
    }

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

    let offsets = array.value_offsets();
    let page_end = |row: usize| {
        let candidates = &offsets[row..offsets.len().min(row + PAGE_ROWS + 1)];
        row + candidates.partition_point(|offset| offset - offsets[row] <= PAGE_BYTES) - 1
    };
    let mut builder =
        LeafBuilder::new(if compresses(array) { Encoding::LengthsLz4 } else { Encoding::Lengths });
    for span in spans(array.len(), array.nulls(), page_end) {
        builder.page(&span, lengths_page(array, &span, value)?.into());
    }
    Ok((builder, Stats::of(array)))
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

/// Whether LZ4 saves enough of a sample to be worth its time at every read.
fn compresses(array: &BinaryArray) -> bool {
    let offsets = array.value_offsets();
    let bytes = &array.value_data()[offsets[0] as usize..offsets[array.len()] as usize];
    let sample = &bytes[bytes.len().saturating_sub(SAMPLE_BYTES) / 2..][..bytes.len().min(SAMPLE_BYTES)];
    sample.len() == SAMPLE_BYTES && lz4_flex::block::compress(sample).len() <= SAMPLE_BYTES * 7 / 10
}

fn lengths_page<'a>(array: &BinaryArray, span: &Span, value: impl Fn(usize) -> &'a [u8]) -> Result<Vec<u8>> {
    let offsets = &array.value_offsets()[span.rows.start..=span.rows.end];
    let bytes = &array.value_data()[offsets[0] as usize..offsets[span.rows.len()] as usize];
    if bytes.len() > MAX_VALUE_BYTES {
        return Err(Error::invalid(format!("a value has {} bytes, and the limit is 1 GiB", bytes.len())));
    }
    let lengths: Vec<i32> = match span.values.len() == span.rows.len() {
        true => offsets.windows(2).map(|pair| pair[1] - pair[0]).collect(),
        false => span.values.clone().map(|index| value(index).len() as i32).collect(),
    };
    let mut page = Vec::with_capacity(bytes.len() + 2 * lengths.len() + 64);
    bits::put_deltas(&lengths, &mut page);
    // A NULL may hide bytes, which must be left out.
    if lengths.iter().sum::<i32>() as usize == bytes.len() {
        page.extend_from_slice(bytes);
    } else {
        span.values.clone().for_each(|index| page.extend_from_slice(value(index)));
    }
    Ok(page)
}
