//! Encoding text and binary values.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::DataType;

use super::encode::dictionary_pages;
use super::page::{LeafBuilder, Span, spans};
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

/// Sets `stats` if they come cheaper than from the array.
pub(super) fn encode(array: &ArrayRef, stats: &mut Option<Stats>) -> Result<LeafBuilder> {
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
        return Ok(builder);
    }

    let built = dictionary::estimate(count, value)
        .and_then(|entries| dictionary::build((0..count).map(value), entries));
    let fits = |entries: &[&[u8]]| entries.iter().map(|entry| entry.len()).sum::<usize>() <= DICTIONARY_BYTES;
    if let Some(built) = built.filter(|built| fits(&built.entries)) {
        let mut values = Vec::new();
        for entry in &built.entries {
            values.extend((entry.len() as u32).to_le_bytes());
            values.extend_from_slice(entry);
        }
        let of_entries = Stats::of(&BinaryArray::from_iter_values(&built.entries));
        *stats = Some(Stats { may_have_nulls: valid.is_some(), ..of_entries });
        return Ok(dictionary_pages(array, built.entries.len(), values.into(), &built.indices));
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
    Ok(builder)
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
