//! Choosing an encoding for a chunk, and encoding fixed-width values.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::DataType;
use bytes::Bytes;

use super::layout::{Layout, Word, to_words};
use super::page::{LeafBuilder, Span, spans};
use super::{PAGE_ROWS, bits, dictionary, encode_bytes};
use crate::Result;
use crate::file::chunk::EncodedLeaf;
use crate::file::map::Encoding;
use crate::format::Stats;

/// `None` if the array needs the stock encoder.
pub(in crate::file) fn encode(array: &ArrayRef) -> Result<Option<(Encoding, EncodedLeaf, Stats)>> {
    let mut stats = None;
    let builder = match Layout::of(array.data_type()) {
        None => None,
        Some(Layout::Bool) => Some(encode_bools(array)),
        Some(Layout::Word4) => Some(encode_words::<i32>(array)),
        Some(Layout::Word8) => Some(encode_words::<i64>(array)),
        Some(Layout::Vector { size, item_bytes }) => encode_vectors(array, size, item_bytes),
        Some(Layout::Bytes) => Some(encode_bytes::encode(array, &mut stats)?),
    };
    let finished = builder.map(LeafBuilder::finish);
    Ok(finished.map(|(encoding, leaf)| (encoding, leaf, stats.unwrap_or_else(|| Stats::of(array)))))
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

fn encode_words<W: Word>(array: &ArrayRef) -> LeafBuilder {
    let mut values = to_words::<W>(array);
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        let mut valid = Vec::with_capacity(nulls.len() - nulls.null_count());
        valid.extend(nulls.valid_indices().map(|row| values[row]));
        values = valid.into();
    }
    // Plain costs nothing to decode, so another encoding has to save a good share.
    let mut best = values.len() * size_of::<W>() * 3 / 4;
    let delta_bytes = (!array.data_type().is_floating()).then(|| estimate_deltas(&values)).flatten();
    let delta_bytes = delta_bytes.filter(|&bytes| bytes < best);
    if let Some(bytes) = delta_bytes {
        // And building a dictionary is slower than taking differences.
        best = bytes * 2 / 3;
    }
    let pays = |entries| dictionary::encoded_bytes(values.len(), entries, size_of::<W>()) < best;
    let expected = pays(4).then(|| dictionary::estimate(values.len(), |row| values[row])).flatten();
    let built = expected
        .filter(|&entries| pays(entries))
        .and_then(|entries| dictionary::build(values.iter().copied(), entries));
    if let Some(built) = built.filter(|built| pays(built.entries.len())) {
        return dictionary_pages(
            array,
            built.entries.len(),
            Buffer::from_vec(built.entries).into(),
            &built.indices,
        );
    }
    delta_bytes.and_then(|_| delta_pages(array, &values)).unwrap_or_else(|| plain_pages(array, &values))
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
    if array.null_count() > 0 || items.null_count() > 0 {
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
