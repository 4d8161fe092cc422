//! Decoding selected rows of text and binary values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::bits;
use super::decode::{SHARE_FROM_BYTES, dictionary_indices, wrong_encoding};
use super::gather::{Validity, row_count, split_page};
use crate::file::map::{Chunk, Encoding, Page};
use crate::file::pages::{Part, Selected};
use crate::format::varint::Cursor;
use crate::rows::Rows;
use crate::simd::vectorized;
use crate::store::GROUP_BYTES;
use crate::{Error, Result, simd};

/// LZ4 cannot shrink anything further than this.
const MAX_LZ4_RATIO: usize = 256;

/// From this many rows to a gap, copying runs beats copying values.
const LONG_RUN: usize = 12;
/// The same for short values of one length.
const VERY_LONG_RUN: usize = 128;
/// So many bytes are copied in one instruction.
const SHORT: usize = 32;

/// Offsets start at 0, never descend, and end at the length of the data.
struct Values {
    offsets: Vec<i32>,
    data: Buffer,
    nulls: Option<NullBuffer>,
    known_ascii: bool,
}

pub(super) fn decode(data_type: &DataType, chunk: &Chunk, leaf: &Selected) -> Result<ArrayRef> {
    // The wanted rows' share of the chunk's bytes, less its offsets. Some rows are longer than the
    // mean half the time, and growing would copy them all, so they get room to spare.
    let all_bytes = (chunk.decoded_bytes.saturating_sub(4 * u64::from(chunk.rows)) as usize).min(GROUP_BYTES);
    let share = all_bytes * row_count(&leaf.parts) / chunk.rows.max(1) as usize;
    let expected_bytes = all_bytes.min(share + share / 16) + 64;
    let Values { offsets, data, nulls, known_ascii } = match (chunk.encoding, &leaf.head) {
        (Encoding::Dictionary, Some(dictionary)) => from_dictionary(dictionary, &leaf.parts, expected_bytes)?,
        (Encoding::Lengths | Encoding::Lists, Some(lengths)) => {
            from_lengths(lengths, &leaf.parts, expected_bytes)?
        }
        (Encoding::LengthsLz4, _) => from_compressed(&leaf.parts, expected_bytes)?,
        _ => return Err(wrong_encoding()),
    };
    if i32::try_from(data.len()).is_err() {
        return Err(Error::unsupported("a batch would hold more than 2 GiB of one column"));
    }
    // SAFETY: the offsets are running sums of lengths that are not negative, and their total fits.
    let offsets = unsafe { OffsetBuffer::new_unchecked(offsets.into()) };
    Ok(match data_type {
        DataType::Utf8
            if known_ascii || vectorized(|| data.iter().fold(0, |any, byte| any | byte)).is_ascii() =>
        {
            // SAFETY: the offsets end at the data's length, and any cut of ASCII is valid UTF-8.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, data, nulls) })
        }
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, data, nulls)?),
        _ => Arc::new(BinaryArray::try_new(offsets, data, nulls)?),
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
        Some(..8) => copy_short::<8>(&entries, parts, &mut offsets, &mut data)?,
        Some(..16) => copy_short::<16>(&entries, parts, &mut offsets, &mut data)?,
        Some(..32) => copy_short::<32>(&entries, parts, &mut offsets, &mut data)?,
        _ => dictionary_indices(parts, null, null, |indices| {
            let values = indices.iter().map(|&index| entries[index as usize]);
            extend_offsets(&mut offsets, values.clone().map(|value| value.len() as i32));
            values.for_each(|value| data.extend_from_slice(value));
        })?,
    };
    Ok(Values {
        offsets,
        data: data.into(),
        nulls,
        known_ascii: entries.iter().all(|entry| entry.is_ascii()),
    })
}

/// Copies `N` bytes for every value, each copy overwriting the excess of the one before, because
/// a fixed-size copy is one instruction. Every entry is shorter than `N`, which leaves a byte for its length.
fn copy_short<const N: usize>(
    entries: &[&[u8]],
    parts: &[Part],
    offsets: &mut Vec<i32>,
    data: &mut Vec<u8>,
) -> Result<Option<NullBuffer>> {
    let mut table = vec![[0; N]; entries.len()];
    for (slot, entry) in table.iter_mut().zip(entries) {
        slot[..entry.len()].copy_from_slice(entry);
        slot[N - 1] = entry.len() as u8;
    }
    let (table, null) = (table.as_slice(), table.len() - 1);
    // SAFETY: no index is above `null`.
    let entry = move |index: &u32| unsafe { table.get_unchecked(*index as usize) };
    dictionary_indices(parts, null as u32, null as u32, |indices| {
        // Short runs make it rare that the room has to be counted exactly.
        for indices in indices.chunks(256) {
            if data.capacity() - data.len() < (indices.len() + 1) * N {
                data.reserve(indices.iter().map(|index| usize::from(entry(index)[N - 1])).sum::<usize>() + N);
            }
            let (start, len, before) = (data.as_mut_ptr(), data.len(), offsets[offsets.len() - 1]);
            let mut end = len;
            offsets.extend(indices.iter().map(move |index| {
                let bytes = entry(index);
                // SAFETY: there is room for all these values, and `N` bytes more.
                unsafe { start.add(end).copy_from_nonoverlapping(bytes.as_ptr(), N) };
                end += usize::from(bytes[N - 1]);
                end as i32
            }));
            // SAFETY: no length is above `N`, so the copies have covered that many bytes.
            unsafe { data.set_len(len + offsets[offsets.len() - 1].wrapping_sub(before) as usize) };
        }
    })
}

/// A large run of rows shares the file's bytes.
fn from_lengths(head: &Part, parts: &[Part], expected_bytes: usize) -> Result<Values> {
    if parts.iter().any(|part| part.page.rows != head.page.rows) {
        return Err(wrong_lengths());
    }
    let ((validity, encoded), mut lengths) = (split_page(head)?, Lengths::default());
    let (starts, _) = lengths.read(encoded, head.page, validity.as_ref())?;
    let (mut offsets, mut data, mut nulls) =
        (first_offset(row_count(parts)), Vec::new(), Validity::new(parts));
    for part in parts {
        let rows = part.rows.span();
        let (first, end) = ((rows.start - part.origin) as usize, (rows.end - part.origin) as usize);
        if starts.of(first) < part.window.start || starts.of(end) > part.window.end {
            return Err(wrong_lengths());
        }
        nulls.append(part, validity.as_ref());
        let bytes =
            part.verified()?.slice(starts.of(first) - part.window.start..starts.of(end) - part.window.start);
        if parts.len() == 1 && bytes.len() >= SHARE_FROM_BYTES && part.rows.len() == rows.len() {
            starts.extend_offsets(first..end, &mut offsets);
            return Ok(Values { offsets, known_ascii: false, data: bytes.into(), nulls: nulls.finish() });
        }
        data.reserve(expected_bytes.saturating_sub(data.len()));
        copy_rows(part, &bytes, starts, &mut offsets, &mut data);
    }
    Ok(Values { offsets, known_ascii: false, data: data.into(), nulls: nulls.finish() })
}

fn from_compressed(parts: &[Part], expected_bytes: usize) -> Result<Values> {
    let (mut offsets, mut data) = (first_offset(row_count(parts)), Vec::with_capacity(expected_bytes));
    let (mut nulls, mut raw, mut lengths) = (Validity::new(parts), Vec::new(), Lengths::default());
    for part in parts {
        let (validity, bytes) = split_page(part)?;
        nulls.append(part, validity.as_ref());
        let page = decompress(bytes, part.page.raw_len as usize, &mut raw)?;
        let (starts, bytes) = lengths.read(page, part.page, validity.as_ref())?;
        if starts.of(part.page.rows as usize) != bytes.len() {
            return Err(wrong_lengths());
        }
        let skipped = starts.of((part.rows.span().start - part.origin) as usize);
        copy_rows(part, &bytes[skipped..], starts, &mut offsets, &mut data);
    }
    Ok(Values { offsets, known_ascii: false, data: data.into(), nulls: nulls.finish() })
}

pub(super) fn wrong_lengths() -> Error {
    Error::corrupt("a page's lengths do not add up")
}

/// `bytes` start with those of the part's first row.
fn copy_rows(part: &Part, bytes: &[u8], starts: Starts, offsets: &mut Vec<i32>, data: &mut Vec<u8>) {
    let rows = part.rows.span();
    let first = (rows.start - part.origin) as usize;
    let left_out = rows.len() - part.rows.len();
    if let (Starts::Steady(length @ ..=SHORT), Rows::Mask { bits, .. }) = (starts, &part.rows)
        && left_out * VERY_LONG_RUN > rows.len()
    {
        starts.extend_offsets(0..part.rows.len(), offsets);
        return copy_short_rows(bytes, length, bits, data);
    } else if left_out * LONG_RUN <= rows.len() {
        let (skipped, is_steady) = (starts.of(first), matches!(starts, Starts::Steady(_)));
        if is_steady {
            starts.extend_offsets(0..part.rows.len(), offsets);
        }
        for run in part.rows.runs() {
            let (start, end) = ((run.start - part.origin) as usize, (run.end - part.origin) as usize);
            if !is_steady {
                starts.extend_offsets(start..end, offsets);
            }
            data.extend_from_slice(&bytes[starts.of(start) - skipped..starts.of(end) - skipped]);
        }
        return;
    }
    let positions = part.rows.to_buffer();
    let wanted = positions.iter().map(|position| (position - rows.start) as usize);
    let ends_from = offsets.len();
    match starts {
        Starts::Steady(length) => {
            starts.extend_offsets(0..positions.len(), offsets);
            copy_values(bytes, wanted.map(|row| row * length), &offsets[ends_from - 1..], data);
        }
        Starts::Listed(starts) => {
            let starts = &starts[first..];
            extend_offsets(offsets, wanted.clone().map(|row| starts[row + 1] - starts[row]));
            copy_values(
                bytes,
                wanted.map(|row| (starts[row] - starts[0]) as usize),
                &offsets[ends_from - 1..],
                data,
            );
        }
    }
}

/// Appends the rows whose bit is set.
fn copy_short_rows(bytes: &[u8], length: usize, keep: &BooleanBuffer, data: &mut Vec<u8>) {
    let copy = if length <= SHORT / 2 { copy_rows_as::<{ SHORT / 2 }> } else { copy_rows_as::<SHORT> };
    copy(bytes, length, keep, data)
}

/// Every row is copied as `N` bytes, and the next overwrites what is not wanted, so nothing branches.
fn copy_rows_as<const N: usize>(bytes: &[u8], length: usize, keep: &BooleanBuffer, data: &mut Vec<u8>) {
    // So many rows have `N` bytes from their start, in whole words of `keep`.
    let roomy = bytes.len().checked_sub(N).and_then(|room| room.checked_div(length)).unwrap_or(0);
    let (words, kept) = (roomy.min(keep.len()) / 64, simd::count(keep) * length);
    data.reserve(kept + N);
    let (source, target) = (bytes.as_ptr(), data.spare_capacity_mut().as_mut_ptr().cast::<u8>());
    let added = vectorized(
        #[inline(always)]
        move || {
            let (mut start, mut end) = (0, 0);
            for word in keep.bit_chunks().iter().take(words) {
                for bit in 0..64 {
                    // SAFETY: the row is one of the roomy ones, and `end` is at most `kept`.
                    unsafe { target.add(end).copy_from_nonoverlapping(source.add(start), N) };
                    (start, end) = (start + length, end + length * (word >> bit & 1) as usize);
                }
            }
            end
        },
    );
    // SAFETY: the copies have covered that many bytes.
    unsafe { data.set_len(data.len() + added) };
    for row in (64 * words..keep.len()).filter(|&row| keep.value(row)) {
        data.extend_from_slice(&bytes[row * length..][..length]);
    }
}

/// Appends the values that have these starts in `bytes`, and these offsets in `data`.
fn copy_values(bytes: &[u8], starts: impl Iterator<Item = usize>, offsets: &[i32], data: &mut Vec<u8>) {
    let length = |from: i32, to: i32| to.wrapping_sub(from) as u32 as usize;
    data.reserve(length(offsets[0], offsets[offsets.len() - 1]) + SHORT);
    let room = data.spare_capacity_mut();
    let added = vectorized(
        #[inline(always)]
        move || {
            let mut end = 0;
            for (start, pair) in starts.zip(offsets.windows(2)) {
                // A fixed-size copy is one instruction, and the next overwrites its excess.
                let (length, short) = (length(pair[0], pair[1]), bytes[start..].first_chunk::<SHORT>());
                if let Some(short) = short {
                    room[end..][..SHORT].write_copy_of_slice(short);
                }
                if short.is_none() || length > SHORT {
                    room[end..][..length].write_copy_of_slice(&bytes[start..][..length]);
                }
                end += length;
            }
            end
        },
    );
    // SAFETY: the copies have covered that many bytes.
    unsafe { data.set_len(data.len() + added) };
}

/// Where each row of a page starts among its bytes, and the last one ends.
#[derive(Clone, Copy)]
enum Starts<'a> {
    /// Every row has this length.
    Steady(usize),
    Listed(&'a [i32]),
}

impl Starts<'_> {
    fn of(self, row: usize) -> usize {
        match self {
            Self::Steady(length) => row * length,
            Self::Listed(starts) => starts[row] as usize,
        }
    }

    /// Appends the ends of `rows`, as if they followed the last offset.
    fn extend_offsets(self, rows: Range<usize>, offsets: &mut Vec<i32>) {
        let last = offsets[offsets.len() - 1];
        vectorized(|| match self {
            Self::Steady(length) => offsets
                .extend((1..rows.len() as i32 + 1).map(move |rows| last.wrapping_add(rows * length as i32))),
            Self::Listed(starts) => {
                let shift = last - starts[rows.start];
                offsets
                    .extend(starts[rows.start + 1..=rows.end].iter().map(move |end| end.wrapping_add(shift)));
            }
        })
    }
}

/// Room to decode one page's lengths in.
#[derive(Default)]
struct Lengths {
    of_values: Vec<i32>,
    starts: Vec<i32>,
}

impl Lengths {
    /// Also returns the bytes after the lengths.
    fn read<'a>(
        &mut self,
        encoded: &'a [u8],
        page: &Page,
        validity: Option<&BooleanBuffer>,
    ) -> Result<(Starts<'_>, &'a [u8])> {
        let count = (page.rows - page.nulls) as usize;
        if count == 0 {
            return Ok((Starts::Steady(0), &[]));
        } else if let (None, Some((length @ 0.., 0, rest))) =
            (validity, bits::read_steady::<i32>(encoded, count)?)
            && length as usize * count <= i32::MAX as usize
        {
            return Ok((Starts::Steady(length as usize), rest));
        }
        self.starts.clear();
        self.starts.reserve((page.rows as usize + 1).min(1 << 17));
        self.starts.push(0);
        let rest = match validity {
            None => bits::read_deltas(encoded, count, &mut self.starts)?,
            Some(validity) => {
                self.of_values.clear();
                let rest = bits::read_deltas(encoded, count, &mut self.of_values)?;
                simd::expand(&mut self.of_values, validity, 0, &mut self.starts);
                rest
            }
        };
        // As unsigned, a negative length is larger than any page.
        let mut total = 0;
        for length in &mut self.starts {
            total += u64::from(*length as u32);
            *length = total as i32;
        }
        if total <= i32::MAX as u64 { Ok((Starts::Listed(&self.starts), rest)) } else { Err(wrong_lengths()) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_rows_of_every_length_are_copied_as_one_by_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (0..=SHORT).flat_map(|length| [length; 20]) {
            let (rows, offset, share) = (rng.usize(..300), rng.usize(..70), rng.u8(..));
            let keep =
                BooleanBuffer::collect_bool(offset + rows, |_| rng.u8(..) <= share).slice(offset, rows);
            let bytes: Vec<_> = (0..rows * length).map(|_| rng.u8(..)).collect();
            let mut data = vec![7];
            copy_short_rows(&bytes, length, &keep, &mut data);
            let kept = keep.set_indices().flat_map(|row| &bytes[row * length..][..length]);
            assert!(data.iter().eq([&7].into_iter().chain(kept)), "{rows} rows of {length} bytes");
        }
    }
}
