//! Decoding selected rows of fixed-width values.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, FixedSizeListArray, NullBufferBuilder, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use bytes::Bytes;

use super::layout::{Layout, Word, from_words};
use super::{bits, decode_bytes};
use crate::file::map::Encoding;
use crate::file::pages::{Part, Selected};
use crate::format::varint::Cursor;
use crate::rows::Rows;
use crate::{Error, Result};

/// Fewer bytes are copied: sharing them would keep a whole file mapped for next to nothing.
const SHARE_FROM_BYTES: usize = 32 << 10;

pub(in crate::file) fn decode(data_type: &DataType, encoding: Encoding, leaf: &Selected) -> Result<ArrayRef> {
    match (Layout::of(data_type), data_type) {
        (Some(Layout::Bool), _) => decode_bools(&leaf.parts),
        (Some(Layout::Word4), _) => decode_words::<i32>(data_type, encoding, leaf),
        (Some(Layout::Word8), _) => decode_words::<i64>(data_type, encoding, leaf),
        (Some(Layout::Bytes), _) => decode_bytes::decode(data_type, encoding, leaf),
        (Some(Layout::Vector { size, item_bytes }), DataType::FixedSizeList(item, _))
            if is_array(encoding, leaf) =>
        {
            let values = array_rows(&leaf.parts, size * item_bytes, item_bytes)?;
            let items = primitive(item.data_type(), values.len() / item_bytes, values, None)?;
            Ok(Arc::new(FixedSizeListArray::try_new(item.clone(), size as i32, items, None)?))
        }
        _ => Err(wrong_encoding()),
    }
}

pub(super) fn wrong_encoding() -> Error {
    Error::corrupt("an encoding does not fit its column's type")
}

pub(super) fn row_count(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.rows.len()).sum()
}

fn is_array(encoding: Encoding, leaf: &Selected) -> bool {
    encoding == Encoding::Plain && !leaf.map.has_nulls()
}

fn primitive(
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

/// Rows of plain pages without NULLs. A large run shares the file's bytes.
fn array_rows(parts: &[Part], row_bytes: usize, alignment: usize) -> Result<Buffer> {
    let mut out = MutableBuffer::new(0);
    for part in parts {
        let (bytes, first) = array_bytes(part, row_bytes)?;
        let shareable =
            parts.len() == 1 && bytes.len() >= SHARE_FROM_BYTES && bytes.as_ptr().addr() % alignment == 0;
        if shareable && matches!(part.rows, Rows::Range(_)) {
            return Ok(bytes.into());
        } else if out.capacity() == 0 {
            out.reserve(row_count(parts) * row_bytes);
        }
        match (&part.rows, row_bytes) {
            (Rows::Range(_), _) => out.extend_from_slice(&bytes),
            (Rows::Picks(picks), 4) => out.extend(pick(&bytes, picks, first).map(u32::from_ne_bytes)),
            (Rows::Picks(picks), 8) => out.extend(pick(&bytes, picks, first).map(u64::from_ne_bytes)),
            (Rows::Picks(picks), _) => {
                for row in picks {
                    out.extend_from_slice(&bytes[(row - first) as usize * row_bytes..][..row_bytes]);
                }
            }
        }
    }
    Ok(out.into())
}

fn pick<const N: usize>(bytes: &[u8], picks: &[u32], first: u32) -> impl Iterator<Item = [u8; N]> {
    let values = bytes.as_chunks().0;
    picks.iter().map(move |row| values[(row - first) as usize])
}

fn read_plain<W: Word>(bytes: &[u8], count: usize, out: &mut Vec<W>) -> Result<()> {
    let bytes = Cursor(bytes).take(count * size_of::<W>())?;
    out.extend(bytes.chunks_exact(size_of::<W>()).map(bytemuck::pod_read_unaligned::<W>));
    Ok(())
}

fn decode_words<W: Word>(data_type: &DataType, encoding: Encoding, leaf: &Selected) -> Result<ArrayRef> {
    let (parts, width) = (leaf.parts.as_slice(), size_of::<W>());
    let (words, nulls): (ScalarBuffer<W>, _) = match (encoding, &leaf.dictionary) {
        _ if is_array(encoding, leaf) => (array_rows(parts, width, width)?.into(), None),
        (Encoding::Plain, _) => {
            gather(parts, W::default(), read_plain).map(|(words, nulls)| (words.into(), nulls))?
        }
        (Encoding::Delta, _) => {
            let read = |bytes: &[u8], count, out: &mut _| bits::read_deltas(&mut Cursor(bytes), count, out);
            gather(parts, W::default(), read).map(|(words, nulls)| (words.into(), nulls))?
        }
        (Encoding::Dictionary, Some(dictionary)) => {
            let mut entries = Vec::<W>::new();
            read_plain(dictionary.verified()?, dictionary.page.rows as usize, &mut entries)?;
            entries.push(W::default());
            let (indices, nulls) = dictionary_indices(parts, dictionary.page.rows)?;
            (indices.iter().map(|&index| entries[index as usize]).collect::<Vec<_>>().into(), nulls)
        }
        _ => return Err(wrong_encoding()),
    };
    primitive(data_type, words.len(), from_words(words, data_type), nulls)
}

/// Each row's index, which for a NULL is `entries`: one past the last.
pub(super) fn dictionary_indices(parts: &[Part], entries: u32) -> Result<(Vec<u32>, Option<NullBuffer>)> {
    let (indices, nulls) = gather(parts, entries, bits::read_indices)?;
    if indices.iter().fold(false, |past, &index| past | (index > entries)) {
        return Err(Error::corrupt("an index lies past its dictionary"));
    }
    Ok((indices, nulls))
}

fn decode_bools(parts: &[Part]) -> Result<ArrayRef> {
    let read = |bytes: &[u8], count: usize, out: &mut Vec<bool>| {
        let packed = Cursor(bytes).take(count.div_ceil(8))?;
        let end = out.len() + count;
        packed.iter().for_each(|byte| {
            out.extend_from_slice(&std::array::from_fn::<_, 8, _>(|bit| byte >> bit & 1 != 0))
        });
        out.truncate(end);
        Ok(())
    };
    let (values, nulls) = gather(parts, false, read)?;
    Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row]), nulls)))
}

/// A page's validity bitmap, if it has NULLs, and its values.
pub(super) fn split_page<'a>(part: &'a Part) -> Result<(Option<BooleanBuffer>, &'a [u8])> {
    let (rows, nulls, bytes) = (part.page.rows as usize, part.page.nulls as usize, part.verified()?);
    if nulls == 0 {
        return Ok((None, bytes));
    } else if nulls == rows {
        return Ok((Some(BooleanBuffer::new_unset(rows)), &[]));
    }
    let mut input = Cursor(bytes);
    let validity = BooleanBuffer::new(Buffer::from(input.take(rows.div_ceil(8))?), 0, rows);
    if validity.count_set_bits() != rows - nulls {
        return Err(Error::corrupt("a page's NULLs do not add up"));
    }
    Ok((Some(validity), input.0))
}

/// Appends whether each of a part's rows is valid.
pub(super) fn append_validity(part: &Part, validity: Option<&BooleanBuffer>, out: &mut NullBufferBuilder) {
    match (validity, &part.rows) {
        (None, rows) => out.append_n_non_nulls(rows.len()),
        (Some(validity), Rows::Range(rows)) => {
            out.append_buffer(&NullBuffer::new(
                validity.slice((rows.start - part.origin) as usize, rows.len()),
            ));
        }
        (Some(validity), Rows::Picks(picks)) => {
            picks.iter().for_each(|row| out.append(validity.value((row - part.origin) as usize)));
        }
    }
}

/// Appends a value for every row: the next of `values` if it is valid, and otherwise `fill`.
pub(super) fn spread<T: Copy>(values: &mut Vec<T>, validity: &BooleanBuffer, fill: T, out: &mut Vec<T>) {
    // With padding, eight values can be looked at whatever the bits say, and no branch is needed.
    values.extend([fill; 8]);
    let (end, mut next) = (out.len() + validity.len(), 0);
    for &byte in &validity.values()[..validity.len().div_ceil(8)] {
        let mut eight = [fill; 9];
        eight[..8].copy_from_slice(&values[next..next + 8]);
        if byte != u8::MAX {
            eight = std::array::from_fn(|row| eight[usize::from(SPREAD[usize::from(byte)][row])]);
        }
        out.extend_from_slice(&eight[..8]);
        next += byte.count_ones() as usize;
    }
    out.truncate(end);
}

/// For each byte of validity, which of the next eight values each row takes; 8 for a NULL.
static SPREAD: [[u8; 9]; 256] = {
    let mut table = [[8; 9]; 256];
    let mut cell = 0;
    while cell < 256 * 8 {
        let (byte, row) = (cell / 8, cell % 8);
        if byte >> row & 1 == 1 {
            table[byte][row] = (byte as u32 & ((1 << row) - 1)).count_ones() as u8;
        }
        cell += 1;
    }
    table
};

/// Decodes each part's page with `read`, which appends a given number of values, and keeps the
/// wanted rows. NULLs get `fill`.
fn gather<T: Copy>(
    parts: &[Part],
    fill: T,
    read: impl Fn(&[u8], usize, &mut Vec<T>) -> Result<()>,
) -> Result<(Vec<T>, Option<NullBuffer>)> {
    let total = row_count(parts);
    let (mut out, mut nulls) = (Vec::with_capacity(total + 8), NullBufferBuilder::new(total));
    let (mut dense, mut page) = (Vec::new(), Vec::new());
    for part in parts {
        let (validity, bytes) = split_page(part)?;
        let count = (part.page.rows - part.page.nulls) as usize;
        let whole = part.rows.len() == part.page.rows as usize;
        page.clear();
        let target = if whole { &mut out } else { &mut page };
        match &validity {
            None => read(bytes, count, target)?,
            Some(validity) if count == 0 => target.extend(std::iter::repeat_n(fill, validity.len())),
            Some(validity) => {
                dense.clear();
                read(bytes, count, &mut dense)?;
                spread(&mut dense, validity, fill, target);
            }
        }
        match &part.rows {
            _ if whole => {}
            Rows::Range(rows) => {
                out.extend_from_slice(&page[(rows.start - part.origin) as usize..][..rows.len()])
            }
            Rows::Picks(picks) => out.extend(picks.iter().map(|row| page[(row - part.origin) as usize])),
        }
        append_validity(part, validity.as_ref(), &mut nulls);
    }
    Ok((out, nulls.finish().filter(|nulls| nulls.null_count() > 0)))
}
