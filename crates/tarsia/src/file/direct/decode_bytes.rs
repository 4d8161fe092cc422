//! Decoding selected rows of text and binary values.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, NullBufferBuilder, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::bits;
use super::decode::{append_validity, dictionary_indices, row_count, split_page, spread, wrong_encoding};
use crate::file::map::Encoding;
use crate::file::pages::{Part, Selected};
use crate::format::varint::Cursor;
use crate::rows::Rows;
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

pub(super) fn decode(data_type: &DataType, encoding: Encoding, leaf: &Selected) -> Result<ArrayRef> {
    let Values { offsets, data, nulls, ascii } = match (encoding, &leaf.dictionary) {
        (Encoding::Dictionary, Some(dictionary)) => from_dictionary(dictionary, &leaf.parts)?,
        (Encoding::Lengths | Encoding::LengthsLz4, _) => from_lengths(&leaf.parts)?,
        _ => return Err(wrong_encoding()),
    };
    if i32::try_from(data.len()).is_err() {
        return Err(Error::unsupported("a batch would hold more than 2 GiB of one column"));
    }
    // SAFETY: the offsets are running sums of lengths that are not negative, and their total fits.
    let offsets = unsafe { OffsetBuffer::new_unchecked(offsets.into()) };
    Ok(match data_type {
        // SAFETY: the offsets end at the data's length, and any cut of ASCII is valid UTF-8.
        DataType::Utf8 if ascii => {
            Arc::new(unsafe { StringArray::new_unchecked(offsets, data.into(), nulls) })
        }
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, data.into(), nulls)?),
        _ => Arc::new(BinaryArray::try_new(offsets, data.into(), nulls)?),
    })
}

/// Appends the running sums of `lengths`, going on from the last offset.
fn extend_offsets(offsets: &mut Vec<i32>, lengths: impl Iterator<Item = i32>) {
    let mut end = offsets.last().copied().unwrap_or(0);
    offsets.extend(lengths.map(|length| {
        end = end.wrapping_add(length);
        end
    }));
}

fn first_offset(rows: usize) -> Vec<i32> {
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0);
    offsets
}

fn from_dictionary(dictionary: &Part, parts: &[Part]) -> Result<Values> {
    let input = &mut Cursor(dictionary.verified()?);
    let entry = |_| {
        let length = u32::from_le_bytes(input.array()?);
        input.take(length as usize)
    };
    let mut entries = (0..dictionary.page.rows).map(entry).collect::<Result<Vec<_>>>()?;
    entries.push(&[]);
    let (indices, nulls) = dictionary_indices(parts, dictionary.page.rows)?;
    let mut offsets = first_offset(indices.len());
    let longest = entries.iter().map(|entry| entry.len()).max().unwrap_or(0);
    let data = match longest {
        ..=16 if entries.len() < indices.len() => copy_short::<16>(&entries, &indices, &mut offsets),
        ..=32 if entries.len() < indices.len() => copy_short::<32>(&entries, &indices, &mut offsets),
        _ => {
            let values = indices.iter().map(|&index| entries[index as usize]);
            extend_offsets(&mut offsets, values.clone().map(|value| value.len() as i32));
            let mut data = Vec::with_capacity(values.clone().map(<[u8]>::len).sum());
            values.for_each(|value| data.extend_from_slice(value));
            data
        }
    };
    Ok(Values { offsets, data, nulls, ascii: entries.iter().all(|entry| entry.is_ascii()) })
}

/// Copies `N` bytes for every value, each copy overwriting the excess of the one before, because
/// a fixed-size copy is one instruction.
fn copy_short<const N: usize>(entries: &[&[u8]], indices: &[u32], offsets: &mut Vec<i32>) -> Vec<u8> {
    let padded =
        |entry: &&[u8]| (std::array::from_fn(|at| entry.get(at).copied().unwrap_or(0)), entry.len() as u8);
    let table: Vec<([u8; N], u8)> = entries.iter().map(padded).collect();
    let total: usize = indices.iter().map(|&index| usize::from(table[index as usize].1)).sum();
    let mut data = Vec::<u8>::with_capacity(total + N);
    let (start, mut end) = (data.as_mut_ptr(), 0);
    offsets.extend(indices.iter().map(|&index| {
        let (bytes, length) = &table[index as usize];
        // SAFETY: `end` never passes `total`, and there is room for `N` bytes more.
        unsafe { start.add(end).cast::<[u8; N]>().write(*bytes) };
        end += usize::from(*length);
        end as i32
    }));
    // SAFETY: no length is above `N`, so the copies have covered the first `total` bytes.
    unsafe { data.set_len(total) };
    data
}

fn from_lengths(parts: &[Part]) -> Result<Values> {
    let total = row_count(parts);
    let share = |part: &Part| {
        part.page.raw_len.max(part.page.len) as usize * part.rows.len() / part.page.rows as usize
    };
    let mut data = Vec::with_capacity(parts.iter().map(share).sum::<usize>().min(1 << 30));
    let (mut offsets, mut nulls, mut ascii) = (first_offset(total), NullBufferBuilder::new(total), true);
    let (mut raw, mut dense, mut spread_out, mut starts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for part in parts {
        let (validity, bytes) = split_page(part)?;
        append_validity(part, validity.as_ref(), &mut nulls);
        let count = (part.page.rows - part.page.nulls) as usize;
        if count == 0 {
            extend_offsets(&mut offsets, std::iter::repeat_n(0, part.rows.len()));
            continue;
        }
        let mut input = Cursor(decompress(bytes, part.page.raw_len as usize, &mut raw)?);
        dense.clear();
        bits::read_deltas::<i32>(&mut input, count, &mut dense)?;
        let bytes = input.0;
        // As unsigned, a negative length is larger than any page.
        if dense.iter().map(|&length| u64::from(length as u32)).sum::<u64>() != bytes.len() as u64
            || bytes.len() > i32::MAX as usize
        {
            return Err(Error::corrupt("a page's lengths do not add up"));
        }
        let lengths = match &validity {
            None => &dense,
            Some(validity) => {
                spread_out.clear();
                spread(&mut dense, validity, 0, &mut spread_out);
                &spread_out
            }
        };
        let copied_from = data.len();
        match &part.rows {
            Rows::Range(rows) => {
                let (before, wanted) = lengths.split_at((rows.start - part.origin) as usize);
                let bytes_of = |lengths: &[i32]| lengths.iter().sum::<i32>() as usize;
                data.extend_from_slice(&bytes[bytes_of(before)..][..bytes_of(&wanted[..rows.len()])]);
                extend_offsets(&mut offsets, wanted[..rows.len()].iter().copied());
            }
            Rows::Picks(picks) => {
                starts.clear();
                starts.push(0);
                extend_offsets(&mut starts, lengths.iter().copied());
                let rows = picks.iter().map(|row| (row - part.origin) as usize);
                rows.clone().for_each(|row| {
                    data.extend_from_slice(&bytes[starts[row] as usize..starts[row + 1] as usize])
                });
                extend_offsets(&mut offsets, rows.map(|row| lengths[row]));
            }
        }
        ascii = ascii && data[copied_from..].is_ascii();
    }
    Ok(Values { offsets, data, nulls: nulls.finish().filter(|nulls| nulls.null_count() > 0), ascii })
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
