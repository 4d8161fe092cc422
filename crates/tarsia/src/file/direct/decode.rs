//! Decoding selected rows of fixed-width values.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, FixedSizeListArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use bytemuck::Pod;
use bytes::Bytes;

use super::bits::{Deltas, Indices};
use super::gather::{Codec, Gatherer, row_count};
use super::layout::{Layout, Word, from_words};
use super::{decode_bytes, lists};
use crate::file::map::{Chunk, Encoding};
use crate::file::pages::{Part, Selected};
use crate::format::varint::Cursor;
use crate::rows::Rows;
use crate::simd::vectorized;
use crate::{Error, Result, simd};

/// Fewer bytes are copied: sharing them would keep a whole file mapped for next to nothing.
pub(super) const SHARE_FROM_BYTES: usize = 32 << 10;

pub(in crate::file) fn decode(data_type: &DataType, chunk: &Chunk, leaf: &Selected) -> Result<ArrayRef> {
    let encoding = chunk.encoding;
    match (Layout::of(data_type), data_type) {
        (Some(Layout::Bool), _) => decode_bools(&leaf.parts),
        (Some(Layout::Word4), _) => decode_words::<i32>(data_type, encoding, leaf),
        (Some(Layout::Word8), _) => decode_words::<i64>(data_type, encoding, leaf),
        (Some(Layout::Bytes), _) => decode_bytes::decode(data_type, chunk, leaf),
        (Some(Layout::Vector { item_bytes, .. } | Layout::List { item_bytes }), _)
            if encoding == Encoding::Lists =>
        {
            lists::decode(data_type, item_bytes, chunk, leaf)
        }
        (Some(Layout::Vector { size, item_bytes }), DataType::FixedSizeList(item, _))
            if is_array(encoding, leaf) =>
        {
            let values = match item_bytes {
                2 => array_rows::<i16>(&leaf.parts, size)?.into_inner(),
                4 => array_rows::<i32>(&leaf.parts, size)?.into_inner(),
                _ => array_rows::<i64>(&leaf.parts, size)?.into_inner(),
            };
            let items = primitive(item.data_type(), values.len() / item_bytes, values, None)?;
            Ok(Arc::new(FixedSizeListArray::try_new(item.clone(), size as i32, items, None)?))
        }
        _ => Err(wrong_encoding()),
    }
}

pub(super) fn wrong_encoding() -> Error {
    Error::corrupt("an encoding does not fit its column's type")
}

fn is_array(encoding: Encoding, leaf: &Selected) -> bool {
    encoding == Encoding::Plain && !leaf.map.has_nulls()
}

pub(super) fn primitive(
    data_type: &DataType,
    len: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}

/// The bytes of a run of rows in a plain page without NULLs, and the position of the first.
fn array_bytes(part: &Part, row_bytes: usize) -> Result<(Bytes, u32)> {
    let span = part.rows.span();
    let start = (span.start - part.origin) as usize * row_bytes - part.window.start;
    Ok((part.verified()?.slice(start..start + span.len() * row_bytes), span.start))
}

/// Rows of plain pages without NULLs, each of `row_items` items. A large run shares the file's bytes.
fn array_rows<T: ArrowNativeType + Pod>(parts: &[Part], row_items: usize) -> Result<ScalarBuffer<T>> {
    let (mut out, width) = (Vec::<T>::new(), size_of::<T>());
    for part in parts {
        let (bytes, first) = array_bytes(part, row_items * width)?;
        let shareable =
            parts.len() == 1 && bytes.len() >= SHARE_FROM_BYTES && bytes.as_ptr().addr() % width == 0;
        if shareable && matches!(part.rows, Rows::Range(_)) {
            return Ok(Buffer::from(bytes).into());
        } else if out.capacity() == 0 {
            out.reserve_exact(row_count(parts) * row_items + simd::SLACK);
        }
        let (bytes, item) = (&bytes[..], bytemuck::pod_read_unaligned::<T>);
        match &part.rows {
            Rows::Mask { bits, .. } if row_items == 1 => simd::compress(bytes, bits, &mut out),
            Rows::Picks(picks) if row_items == 1 => out
                .extend(picks.iter().map(move |row| item(&bytes[(row - first) as usize * width..][..width]))),
            rows => {
                let offset = |row: u32| (row - first) as usize * row_items * width;
                rows.runs().into_iter().for_each(|run| {
                    out.extend(bytes[offset(run.start)..offset(run.end)].chunks_exact(width).map(item))
                });
            }
        }
    }
    Ok(out.into())
}

struct Plain<W>(std::marker::PhantomData<W>);

impl<W: Word> Codec for Plain<W> {
    type Value = W;

    fn read(bytes: &[u8], count: usize, out: &mut Vec<W>) -> Result<()> {
        let bytes = Cursor(bytes).take(count * size_of::<W>())?;
        out.extend(bytes.chunks_exact(size_of::<W>()).map(bytemuck::pod_read_unaligned::<W>));
        Ok(())
    }

    fn picker(bytes: &[u8], count: usize) -> Result<Option<impl Fn(usize) -> W>> {
        let bytes = Cursor(bytes).take(count * size_of::<W>())?;
        Ok(Some(|index: usize| {
            bytemuck::pod_read_unaligned(&bytes[index * size_of::<W>()..][..size_of::<W>()])
        }))
    }
}

fn decode_words<W: Word>(data_type: &DataType, encoding: Encoding, leaf: &Selected) -> Result<ArrayRef> {
    let parts = leaf.parts.as_slice();
    let (words, nulls) = match (encoding, &leaf.head) {
        _ if is_array(encoding, leaf) => {
            let words = array_rows::<W>(parts, 1)?;
            return primitive(data_type, words.len(), from_words(words, data_type), None);
        }
        (Encoding::Plain, _) => Gatherer::<Plain<W>>::collect(parts, W::default())?,
        (Encoding::Delta, _) => Gatherer::<Deltas<W>>::collect(parts, W::default())?,
        (Encoding::Dictionary, Some(dictionary)) => look_up(dictionary, parts)?,
        _ => return Err(wrong_encoding()),
    };
    primitive(data_type, words.len(), from_words(words.into(), data_type), nulls)
}

fn look_up<W: Word>(dictionary: &Part, parts: &[Part]) -> Result<(Vec<W>, Option<NullBuffer>)> {
    let (mut entries, mut out) = (Vec::<W>::new(), Vec::with_capacity(row_count(parts)));
    Plain::read(dictionary.verified()?, dictionary.page.rows as usize, &mut entries)?;
    let (first, last) = (*entries.first().ok_or_else(wrong_encoding)?, entries.len() - 1);
    let is_range = entries.array_windows().all(|&[entry, next]| next.minus(entry) == W::wrap(1));
    let nulls = dictionary_indices(parts, 0, last as u32, |indices| {
        let entries = entries.as_slice();
        // SAFETY: no index is above `last`.
        let entry = move |&index: &u32| unsafe { *entries.get_unchecked(index as usize) };
        vectorized(|| match is_range {
            true => out.extend(indices.iter().map(move |&index| first.plus(W::wrap(index.into())))),
            false => out.extend(indices.iter().map(entry)),
        })
    })?;
    Ok((out, nulls))
}

/// Hands `consume` the indices of one page's rows at a time, while they are in the cache.
/// None is above `last`, and a NULL has the index `fill`.
pub(super) fn dictionary_indices(
    parts: &[Part],
    fill: u32,
    last: u32,
    mut consume: impl FnMut(&[u32]),
) -> Result<Option<NullBuffer>> {
    let (mut gatherer, mut indices) = (Gatherer::<Indices>::new(parts, fill), Vec::new());
    for part in parts {
        indices.clear();
        gatherer.append(part, &mut indices)?;
        if vectorized(|| indices.iter().fold(0, |most, &index| most.max(index))) > last {
            return Err(Error::corrupt("an index lies past its dictionary"));
        }
        consume(&indices);
    }
    Ok(gatherer.finish())
}

struct Bools;

impl Codec for Bools {
    type Value = u8;

    fn read(bytes: &[u8], count: usize, out: &mut Vec<u8>) -> Result<()> {
        let (packed, end) = (Cursor(bytes).take(count.div_ceil(8))?, out.len() + count);
        out.extend(packed.iter().flat_map(|byte| std::array::from_fn::<_, 8, _>(|bit| byte >> bit & 1)));
        out.truncate(end);
        Ok(())
    }
}

fn decode_bools(parts: &[Part]) -> Result<ArrayRef> {
    let (values, nulls) = Gatherer::<Bools>::collect(parts, 0)?;
    Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row] != 0), nulls)))
}
