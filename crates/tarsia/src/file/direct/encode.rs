//! Choosing an encoding for a chunk, and encoding fixed-width values.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use bytes::Bytes;

use super::decode::primitive;
use super::dictionary::Dictionary;
use super::layout::{Layout, Word, from_words, to_words};
use super::page::{LeafBuilder, Span, spans};
use super::{PAGE_ROWS, bits, dictionary, encode_bytes, lists};
use crate::file::chunk::EncodedLeaf;
use crate::file::map::Encoding;
use crate::format::Stats;
use crate::{Result, simd};

/// `None` if the array needs the stock encoder.
pub(in crate::file) fn encode(array: &ArrayRef) -> Result<Option<(Encoding, EncodedLeaf, Stats)>> {
    let encoded = match Layout::of(array.data_type()) {
        None => None,
        Some(Layout::Bool) => Some((encode_bools(array), Stats::of(array))),
        Some(Layout::Word4) => Some(encode_words::<i32>(array)?),
        Some(Layout::Word8) => Some(encode_words::<i64>(array)?),
        Some(Layout::Vector { size, item_bytes }) if array.null_count() == 0 => {
            encode_vectors(array, size, item_bytes).zip(Some(Stats::of(array)))
        }
        Some(Layout::Vector { item_bytes, .. } | Layout::List { item_bytes }) => {
            lists::encode(array, item_bytes)?.zip(Some(Stats::of(array)))
        }
        Some(Layout::Bytes) => Some(encode_bytes::encode(array)?),
    };
    Ok(encoded.map(|(builder, stats)| {
        let (encoding, leaf) = builder.finish();
        (encoding, leaf, Stats { may_have_nulls: array.null_count() > 0, ..stats })
    }))
}

pub(super) fn small_pages(array: &dyn Array) -> Vec<Span> {
    spans(array.len(), array.nulls(), |row| row + PAGE_ROWS)
}

pub(super) fn dictionary_pages(
    array: &dyn Array,
    entries: usize,
    values: Bytes,
    indices: &[u32],
) -> LeafBuilder {
    let mut builder = LeafBuilder::new(Encoding::Dictionary);
    builder.dictionary(entries, values);
    for span in small_pages(array) {
        let mut page = Vec::with_capacity(2 * span.values.len());
        bits::put_indices(&indices[span.values.clone()], &mut page);
        builder.page(&span, page.into());
    }
    builder
}

fn encode_bools(array: &ArrayRef) -> LeafBuilder {
    let mut builder = LeafBuilder::new(Encoding::Plain);
    for span in small_pages(array) {
        let page = array.as_boolean().slice(span.rows.start, span.rows.len());
        let mut values = BooleanBufferBuilder::new(span.values.len());
        match page.null_count() {
            0 => values.append_buffer(page.values()),
            _ => page.iter().flatten().for_each(|value| values.append(value)),
        }
        builder.page(&span, Bytes::copy_from_slice(values.as_slice()));
    }
    builder
}

/// The bounds come from the values that are not NULL, or from the dictionary, which is quicker.
fn encode_words<W: Word>(array: &ArrayRef) -> Result<(LeafBuilder, Stats)> {
    let all = to_words::<W>(array);
    let values = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) if nulls.null_count() == nulls.len() => all.slice(0, 0),
        Some(nulls) => valid_values(&all, nulls),
        None => all,
    };
    let stats_of = |values: &ScalarBuffer<W>| {
        Ok(Stats::of(&primitive(
            array.data_type(),
            values.len(),
            from_words(values.clone(), array.data_type()),
            None,
        )?))
    };
    // Plain costs nothing to decode, so another encoding has to save a good share.
    let mut best = values.len() * size_of::<W>() * 3 / 4;
    let delta_bytes = (!array.data_type().is_floating())
        .then(|| estimate_deltas(&values))
        .flatten()
        .filter(|&bytes| bytes < best);
    let pays = |entries, best| dictionary::encoded_bytes(values.len(), entries, size_of::<W>()) < best;
    let mut built = None;
    if let Some(bytes) = delta_bytes {
        // Numbering a small range needs no hashing, and unlike deltas it lets a reader pick rows.
        built = dictionary::of_range(&values, |entries| pays(entries, best.min(bytes * 3 / 2)));
        best = bytes * 2 / 3;
    }
    if built.is_none() && pays(4, best) {
        let expected =
            dictionary::estimate(values.len(), |row| values[row]).filter(|&entries| pays(entries, best));
        built = expected
            .and_then(|entries| dictionary::build(values.iter().copied(), entries))
            .filter(|built| pays(built.entries.len(), best));
    }
    let Some(Dictionary { entries, indices }) = built else {
        let builder = delta_bytes
            .and_then(|_| delta_pages(array, &values))
            .unwrap_or_else(|| plain_pages(array, &values));
        return stats_of(&values).map(|stats| (builder, stats));
    };
    let entries = ScalarBuffer::from(entries);
    stats_of(&entries)
        .map(|stats| (dictionary_pages(array, entries.len(), entries.into_inner().into(), &indices), stats))
}

fn valid_values<W: Word>(values: &ScalarBuffer<W>, nulls: &NullBuffer) -> ScalarBuffer<W> {
    let mut valid = Vec::<W>::new();
    simd::compress(values.inner(), nulls.inner(), &mut valid);
    valid.into()
}

/// Scales up the size of a few stretches.
fn estimate_deltas<W: Word>(values: &[W]) -> Option<usize> {
    let (mut sample, mut sampled) = (Vec::new(), 0);
    for start in (0..values.len()).step_by(values.len().div_ceil(4).max(257)) {
        let stretch = &values[start..values.len().min(start + 257)];
        bits::put_deltas(stretch, &mut sample).then_some(())?;
        sampled += stretch.len();
    }
    (sample.len() * values.len()).checked_div(sampled)
}

fn delta_pages<W: Word>(array: &dyn Array, values: &[W]) -> Option<LeafBuilder> {
    let mut builder = LeafBuilder::new(Encoding::Delta);
    for span in small_pages(array) {
        let mut page = Vec::with_capacity(2 * span.values.len());
        bits::put_deltas(&values[span.values.clone()], &mut page).then_some(())?;
        builder.page(&span, page.into());
    }
    Some(builder)
}

fn plain_pages<W: Word>(array: &dyn Array, values: &ScalarBuffer<W>) -> LeafBuilder {
    let mut builder = LeafBuilder::new(Encoding::Plain);
    let page_rows = if array.null_count() == 0 { array.len() } else { PAGE_ROWS };
    for span in spans(array.len(), array.nulls(), |row| row + page_rows) {
        builder.page(&span, values.slice(span.values.start, span.values.len()).into_inner().into());
    }
    builder
}

fn encode_vectors(array: &ArrayRef, size: usize, item_bytes: usize) -> Option<LeafBuilder> {
    let DataType::FixedSizeList(item, _) = array.data_type() else { return None };
    let items = array.as_fixed_size_list().values().to_data();
    if items.null_count() > 0 {
        return None;
    }
    let values =
        items.buffers()[0].slice_with_length(items.offset() * item_bytes, array.len() * size * item_bytes);
    let mut builder = LeafBuilder::new(Encoding::Plain);
    builder.vector_page(
        spans(array.len(), None, |_| array.len()).first()?,
        size,
        item.is_nullable(),
        values.into(),
    );
    Some(builder)
}
