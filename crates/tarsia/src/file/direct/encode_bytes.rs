//! Encoding text and binary values.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::DataType;

use super::encode::dictionary_pages;
use super::page::{LeafBuilder, Span, Strings, spans};
use super::text_dictionary::{build_dictionary, valid_rows};
use super::{PAGE_ROWS, bits, dictionary};
use crate::file::map::{BLOCK_BYTES, Encoding};
use crate::format::Stats;
use crate::{Error, Result, arrays};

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
