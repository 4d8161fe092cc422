//! Parquet's bit-packed runs and its `DELTA_BINARY_PACKED` encoding.

use bitpacking::{BitPacker, BitPacker1x};

use super::layout::Word;
use crate::format::varint::{self, Cursor};
use crate::{Error, Result};

/// Values that are packed together: a miniblock of deltas, or four groups of a run.
const BATCH: usize = 32;
const MINIBLOCKS: usize = 4;

pub(super) fn width_of(largest: u32) -> u8 {
    (u32::BITS - largest.leading_zeros()) as u8
}

/// Packs up to a batch of values, padded with zeros.
fn pack(values: &[u32], width: u8, out: &mut Vec<u8>) {
    let mut padded = [0; BATCH];
    padded[..values.len()].copy_from_slice(values);
    let start = out.len();
    out.resize(start + usize::from(width) * BATCH / 8, 0);
    BitPacker1x::new().compress(&padded, &mut out[start..], width);
}

pub(super) fn put_repeated_run(out: &mut Vec<u8>, count: usize, value: u32, width: u8) {
    varint::put(out, (count as u64) << 1);
    out.extend_from_slice(&value.to_le_bytes()[..usize::from(width).div_ceil(8)]);
}

pub(super) fn put_packed_run_header(out: &mut Vec<u8>, count: usize) {
    varint::put(out, (count.div_ceil(8) as u64) << 1 | 1);
}

/// The values of a dictionary-encoded page: a width, and one run.
pub(super) fn put_indices(indices: &[u32], out: &mut Vec<u8>) {
    let (any, all) = indices.iter().fold((0, u32::MAX), |(any, all), index| (any | index, all & index));
    let width = width_of(any).max(1);
    out.push(width);
    if any == all {
        return put_repeated_run(out, indices.len(), any, width);
    }
    put_packed_run_header(out, indices.len());
    let end = out.len() + indices.len().div_ceil(8) * usize::from(width);
    indices.chunks(BATCH).for_each(|batch| pack(batch, width, out));
    out.truncate(end);
}

/// Appends the `count` indices that [`put_indices`] wrote.
pub(super) fn read_indices(bytes: &[u8], count: usize, out: &mut Vec<u32>) -> Result<()> {
    let input = &mut Cursor(bytes);
    let (width, header) = (checked_width(input.byte()?)?, input.varint()?);
    let (start, batch_bytes) = (out.len(), usize::from(width) * BATCH / 8);
    if header & 1 == 0 {
        let value = input.take(usize::from(width).div_ceil(8))?;
        out.resize(start + count, value.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte)));
        return Ok(());
    }
    let packed = input.take(count.div_ceil(8) * usize::from(width))?;
    out.resize(start + count, 0);
    let (batches, rest) = out[start..].as_chunks_mut::<BATCH>();
    let (whole, tail) = packed.split_at(batches.len() * batch_bytes);
    for (index, batch) in batches.iter_mut().enumerate() {
        BitPacker1x::new().decompress(&whole[index * batch_bytes..], batch, width);
    }
    let (mut padded, mut last) = ([0; 4 * BATCH], [0; BATCH]);
    padded[..tail.len()].copy_from_slice(tail);
    BitPacker1x::new().decompress(&padded, &mut last, width);
    rest.copy_from_slice(&last[..rest.len()]);
    Ok(())
}

/// Returns false, with `out` in no particular state, if a delta needs more than 32 bits.
pub(super) fn put_deltas<W: Word>(values: &[W], out: &mut Vec<u8>) -> bool {
    for number in [BATCH * MINIBLOCKS, MINIBLOCKS, values.len()] {
        varint::put(out, number as u64);
    }
    varint::put_signed(out, values.first().map_or(0, |first| first.widen()));
    let word_mask = u64::MAX >> (64 - 8 * size_of::<W>());
    for start in (1..values.len()).step_by(BATCH * MINIBLOCKS) {
        let block = &values[start..values.len().min(start + BATCH * MINIBLOCKS)];
        let deltas = || block.iter().zip(&values[start - 1..]).map(|(value, before)| value.minus(*before));
        let least = deltas().min().unwrap_or_default();
        let (mut excess, mut any) = ([0; BATCH * MINIBLOCKS], 0);
        for (slot, delta) in excess.iter_mut().zip(deltas()) {
            let over = delta.minus(least).widen() as u64 & word_mask;
            any |= over;
            *slot = over as u32;
        }
        if any > u64::from(u32::MAX) {
            return false;
        }
        varint::put_signed(out, least.widen());
        let miniblocks = excess.as_chunks::<BATCH>().0;
        let widths: [u8; MINIBLOCKS] =
            std::array::from_fn(|index| width_of(miniblocks[index].iter().fold(0, |any, over| any | over)));
        out.extend(widths);
        for (miniblock, width) in miniblocks.iter().zip(widths).take(block.len().div_ceil(BATCH)) {
            pack(miniblock, width, out);
        }
    }
    true
}

/// Appends the `count` values that [`put_deltas`] wrote, and leaves `input` just past them.
pub(super) fn read_deltas<W: Word>(input: &mut Cursor, count: usize, out: &mut Vec<W>) -> Result<()> {
    let header = [input.varint()?, input.varint()?, input.varint()?];
    if header != [BATCH * MINIBLOCKS, MINIBLOCKS, count].map(|number| number as u64) || count == 0 {
        return Err(Error::corrupt("a delta page has an unexpected header"));
    }
    let mut value = W::wrap(input.signed()?);
    out.push(value);
    let (mut left, mut excess) = (count - 1, [0; BATCH]);
    while left > 0 {
        let least = W::wrap(input.signed()?);
        for width in input.array::<MINIBLOCKS>()?.into_iter().take(left.div_ceil(BATCH)) {
            let packed = input.take(usize::from(checked_width(width)?) * BATCH / 8)?;
            BitPacker1x::new().decompress(packed, &mut excess, width);
            let sums: [W; BATCH] = std::array::from_fn(|index| {
                value = value.plus(least.plus(W::wrap(excess[index].into())));
                value
            });
            if left >= BATCH {
                out.extend_from_slice(&sums);
            } else {
                out.extend_from_slice(&sums[..left]);
            }
            left = left.saturating_sub(BATCH);
        }
    }
    Ok(())
}

fn checked_width(width: u8) -> Result<u8> {
    if width <= 32 { Ok(width) } else { Err(Error::corrupt("a bit width is too large")) }
}
