//! Decoding selected rows of text and binary values.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::bits;
use super::decode::{dictionary_indices, wrong_encoding};
use super::gather::{Validity, row_count, split_page, spread};
use super::unpack::vectorized;
use crate::file::GROUP_BYTES;
use crate::file::map::{Chunk, Encoding};
use crate::file::pages::{Part, Selected};
use crate::format::varint::Cursor;
use crate::{Error, Result};

/// LZ4 cannot shrink anything further than this.
const MAX_LZ4_RATIO: usize = 256;

/// Offsets start at 0, never descend, and end at the length of the data.
struct Values {
    offsets: Vec<i32>,
    data: Vec<u8>,
    nulls: Option<NullBuffer>,
    ascii: bool,
}

pub(super) fn decode(data_type: &DataType, chunk: &Chunk, leaf: &Selected) -> Result<ArrayRef> {
    // The wanted rows' share of the chunk's bytes, less its offsets, and a little to spare.
    let all_bytes = (chunk.decoded_bytes.saturating_sub(4 * u64::from(chunk.rows)) as usize).min(GROUP_BYTES);
    let expected_bytes = all_bytes * row_count(&leaf.parts) / chunk.rows.max(1) as usize + 64;
    let Values { offsets, data, nulls, ascii } = match (chunk.encoding, &leaf.dictionary) {
        (Encoding::Dictionary, Some(dictionary)) => from_dictionary(dictionary, &leaf.parts, expected_bytes)?,
        (Encoding::Lengths | Encoding::LengthsLz4, _) => from_lengths(&leaf.parts, expected_bytes)?,
        _ => return Err(wrong_encoding()),
    };
    if i32::try_from(data.len()).is_err() {
        return Err(Error::unsupported("a batch would hold more than 2 GiB of one column"));
    }
    // SAFETY: the offsets are running sums of lengths that are not negative, and their total fits.
    let offsets = unsafe { OffsetBuffer::new_unchecked(offsets.into()) };
    Ok(match data_type {
        DataType::Utf8 if ascii => {
            // SAFETY: the offsets end at the data's length, and any cut of ASCII is valid UTF-8.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, data.into(), nulls) })
        }
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, data.into(), nulls)?),
        _ => Arc::new(BinaryArray::try_new(offsets, data.into(), nulls)?),
    })
}

/// Appends the running sums of `lengths`, going on from the last offset.
fn extend_offsets(offsets: &mut Vec<i32>, lengths: impl Iterator<Item = i32>) {
    let mut end = offsets.last().copied().unwrap_or(0);
    offsets.extend(lengths.map(move |length| {
        end = end.wrapping_add(length);
        end
    }));
}

fn first_offset(rows: usize) -> Vec<i32> {
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0);
    offsets
}

fn from_dictionary(dictionary: &Part, parts: &[Part], expected_bytes: usize) -> Result<Values> {
    let input = &mut Cursor(dictionary.verified()?);
    let entry = |_| {
        let length = u32::from_le_bytes(input.array()?);
        input.take(length as usize)
    };
    let mut entries = (0..dictionary.page.rows).map(entry).collect::<Result<Vec<_>>>()?;
    entries.push(&[]);
    let (rows, null) = (row_count(parts), dictionary.page.rows);
    let (mut offsets, mut data) = (first_offset(rows), Vec::with_capacity(expected_bytes));
    let longest = entries.iter().map(|entry| entry.len()).max().filter(|_| entries.len() < rows);
    let nulls = match longest {
        Some(..=16) => copy_short::<16>(&entries, parts, &mut offsets, &mut data)?,
        Some(..=32) => copy_short::<32>(&entries, parts, &mut offsets, &mut data)?,
        _ => dictionary_indices(parts, null, null, |indices| {
            let values = indices.iter().map(|&index| entries[index as usize]);
            extend_offsets(&mut offsets, values.clone().map(|value| value.len() as i32));
            values.for_each(|value| data.extend_from_slice(value));
        })?,
    };
    Ok(Values { offsets, data, nulls, ascii: entries.iter().all(|entry| entry.is_ascii()) })
}

/// Copies `N` bytes for every value, each copy overwriting the excess of the one before, because
/// a fixed-size copy is one instruction. No entry is longer than `N`.
fn copy_short<const N: usize>(
    entries: &[&[u8]],
    parts: &[Part],
    offsets: &mut Vec<i32>,
    data: &mut Vec<u8>,
) -> Result<Option<NullBuffer>> {
    let padded =
        |entry: &&[u8]| (std::array::from_fn(|at| entry.get(at).copied().unwrap_or(0)), entry.len() as u8);
    let table: Vec<([u8; N], u8)> = entries.iter().map(padded).collect();
    let (table, null) = (table.as_slice(), table.len() - 1);
    let entry = move |index: &u32| &table[*index as usize];
    dictionary_indices(parts, null as u32, null as u32, |indices| {
        // Short runs make it rare that the room has to be counted exactly.
        for indices in indices.chunks(256) {
            if data.capacity() - data.len() < (indices.len() + 1) * N {
                data.reserve(indices.iter().map(|index| usize::from(entry(index).1)).sum::<usize>() + N);
            }
            let (start, len, before) = (data.as_mut_ptr(), data.len(), offsets[offsets.len() - 1]);
            let mut end = len;
            offsets.extend(indices.iter().map(move |index| {
                let (bytes, length) = entry(index);
                // SAFETY: there is room for all these values, and `N` bytes more.
                unsafe { start.add(end).copy_from_nonoverlapping(bytes.as_ptr(), N) };
                end += usize::from(*length);
                end as i32
            }));
            // SAFETY: no length is above `N`, so the copies have covered that many bytes.
            unsafe { data.set_len(len + offsets[offsets.len() - 1].wrapping_sub(before) as usize) };
        }
    })
}

fn from_lengths(parts: &[Part], expected_bytes: usize) -> Result<Values> {
    let (mut offsets, mut data) = (first_offset(row_count(parts)), Vec::with_capacity(expected_bytes));
    let (mut nulls, mut ascii, mut raw, mut lengths) =
        (Validity::new(parts), true, Vec::new(), Lengths::default());
    for part in parts {
        let (validity, bytes) = split_page(part)?;
        nulls.append(part, validity.as_ref());
        let (count, copied_from) = ((part.page.rows - part.page.nulls) as usize, data.len());
        if count == 0 {
            extend_offsets(&mut offsets, std::iter::repeat_n(0, part.rows.len()));
            continue;
        }
        let bytes = decompress(bytes, part.page.raw_len as usize, &mut raw)?;
        match bits::read_steady::<i32>(bytes, count)? {
            Some((length @ 0.., 0, bytes))
                if validity.is_none() && length as usize * count == bytes.len() =>
            {
                copy_rows(part, bytes, move |row| row * length as usize, &mut offsets, &mut data);
            }
            _ => {
                let (bytes, starts) = lengths.read(bytes, count, validity.as_ref())?;
                copy_rows(part, bytes, move |row| starts[row] as usize, &mut offsets, &mut data);
            }
        }
        ascii = ascii && vectorized(|| data[copied_from..].iter().fold(0, |any, byte| any | byte)).is_ascii();
    }
    Ok(Values { offsets, data, nulls: nulls.finish(), ascii })
}

/// `start` says where in `bytes` a row of the page starts, or the last one ends.
#[inline]
fn copy_rows(
    part: &Part,
    bytes: &[u8],
    start: impl Fn(usize) -> usize + Copy,
    offsets: &mut Vec<i32>,
    data: &mut Vec<u8>,
) {
    for rows in part.rows.runs() {
        let (first, end) = ((rows.start - part.origin) as usize, (rows.end - part.origin) as usize);
        let shift = data.len().wrapping_sub(start(first));
        data.extend_from_slice(&bytes[start(first)..start(end)]);
        offsets.extend((first + 1..end + 1).map(move |row| start(row).wrapping_add(shift) as i32));
    }
}

/// Room to decode one page's lengths in.
#[derive(Default)]
struct Lengths {
    of_values: Vec<i32>,
    of_rows: Vec<i32>,
    starts: Vec<i32>,
}

impl Lengths {
    /// The bytes after the lengths, and where in them each row starts and the last one ends.
    fn read<'a>(
        &mut self,
        page: &'a [u8],
        count: usize,
        validity: Option<&BooleanBuffer>,
    ) -> Result<(&'a [u8], &[i32])> {
        self.of_values.clear();
        let bytes = bits::read_deltas::<i32>(page, count, &mut self.of_values)?;
        // As unsigned, a negative length is larger than any page.
        let total = vectorized(|| self.of_values.iter().map(|&length| u64::from(length as u32)).sum::<u64>());
        if total != bytes.len() as u64 || total > i32::MAX as u64 {
            return Err(Error::corrupt("a page's lengths do not add up"));
        }
        self.of_rows.clear();
        match validity {
            Some(validity) => spread(&mut self.of_values, validity, 0, &mut self.of_rows),
            None => std::mem::swap(&mut self.of_values, &mut self.of_rows),
        }
        self.starts.clear();
        self.starts.push(0);
        extend_offsets(&mut self.starts, self.of_rows.iter().copied());
        Ok((bytes, &self.starts))
    }
}

fn decompress<'a>(bytes: &'a [u8], raw_len: usize, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    if raw_len == 0 {
        return Ok(bytes);
    }
    scratch.resize(raw_len.min(bytes.len() * MAX_LZ4_RATIO), 0);
    match lz4_flex::block::decompress_into(bytes, scratch) {
        Ok(len) if len == raw_len => Ok(scratch),
        _ => Err(Error::corrupt("a page does not decompress")),
    }
}
