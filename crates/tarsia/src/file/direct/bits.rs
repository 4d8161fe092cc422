//! Parquet's bit-packed runs and its `DELTA_BINARY_PACKED` encoding.

use bitpacking::{BitPacker, BitPacker1x};

use super::gather::Codec;
use super::layout::Word;
use super::unpack::{BATCH, running_sums, unpack, unpack_one};
use crate::format::varint::{self, Cursor};
use crate::simd::vectorized;
use crate::{Error, Result};

const MINIBLOCKS: usize = 4;
const BLOCK: usize = BATCH * MINIBLOCKS;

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

/// The indices that [`put_indices`] wrote.
pub(super) struct Indices;

enum Run<'a> {
    Repeated(u32),
    Packed(&'a [u8], u8),
}

fn read_run(bytes: &[u8], count: usize) -> Result<Run<'_>> {
    let mut input = Cursor(bytes);
    let (width, header) = (checked_width(input.byte()?)?, input.varint()?);
    Ok(match header & 1 {
        0 => Run::Repeated(unpack_one(input.take(usize::from(width).div_ceil(8))?, 32, 0)),
        _ => Run::Packed(input.take(count.div_ceil(8) * usize::from(width))?, width),
    })
}

impl Codec for Indices {
    type Value = u32;

    fn read(bytes: &[u8], count: usize, out: &mut Vec<u32>) -> Result<()> {
        match read_run(bytes, count)? {
            Run::Repeated(index) => out.resize(out.len() + count, index),
            Run::Packed(packed, width) => unpack(packed, width, count, out),
        }
        Ok(())
    }

    fn picker(bytes: &[u8], count: usize) -> Result<Option<impl Fn(usize) -> u32>> {
        let run = read_run(bytes, count)?;
        Ok(Some(move |index| match run {
            Run::Repeated(index) => index,
            Run::Packed(packed, width) => unpack_one(packed, width, index),
        }))
    }
}

/// Returns false, with `out` in no particular state, if a delta needs more than 32 bits.
pub(super) fn put_deltas<W: Word>(values: &[W], out: &mut Vec<u8>) -> bool {
    for number in [BLOCK, MINIBLOCKS, values.len()] {
        varint::put(out, number as u64);
    }
    varint::put_signed(out, values.first().map_or(0, |first| first.widen()));
    let word_mask = u64::MAX >> (64 - 8 * size_of::<W>());
    for start in (1..values.len()).step_by(BLOCK) {
        let block = &values[start..values.len().min(start + BLOCK)];
        let deltas = || block.iter().zip(&values[start - 1..]).map(|(value, before)| value.minus(*before));
        let least = deltas().min().unwrap_or_default();
        let (mut excess, mut any) = ([0; BLOCK], 0);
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

/// The values that [`put_deltas`] wrote.
pub(super) struct Deltas<W>(std::marker::PhantomData<W>);

fn read_first<W: Word>(input: &mut Cursor, count: usize) -> Result<W> {
    let header = [input.varint()?, input.varint()?, input.varint()?];
    if header != [BLOCK, MINIBLOCKS, count].map(|number| number as u64) || count == 0 {
        return Err(Error::corrupt("a delta page has an unexpected header"));
    }
    input.signed().map(W::wrap)
}

/// If the values rise in equal steps, as row numbers and equal lengths do: the first, the step,
/// and what follows them.
pub(super) fn read_steady<W: Word>(bytes: &[u8], count: usize) -> Result<Option<(W, W, &[u8])>> {
    let mut input = Cursor(bytes);
    let (first, blocks) = (read_first(&mut input, count)?, input.0);
    let Some(more) = (count - 1).div_ceil(BLOCK).checked_sub(1) else {
        return Ok(Some((first, W::default(), blocks)));
    };
    let (step, widths) = (W::wrap(input.signed()?), input.array::<MINIBLOCKS>()?);
    // Every block is then the same few bytes.
    let repeats = blocks.get(..more * (blocks.len() - input.0.len())).filter(|_| widths == [0; MINIBLOCKS]);
    Ok(repeats.and_then(|repeats| input.0.strip_prefix(repeats)).map(|rest| (first, step, rest)))
}

/// Appends the `count` values, and returns what follows them.
pub(super) fn read_deltas<'a, W: Word>(bytes: &'a [u8], count: usize, out: &mut Vec<W>) -> Result<&'a [u8]> {
    if let Some((first, step, rest)) = read_steady::<W>(bytes, count)? {
        let mut value = first.minus(step);
        vectorized(|| {
            out.extend((0..count).map(move |_| {
                value = value.plus(step);
                value
            }))
        });
        return Ok(rest);
    }
    let mut input = Cursor(bytes);
    let (mut last, end, mut excess) =
        (read_first::<W>(&mut input, count)?, out.len() + count, Vec::with_capacity(BLOCK));
    out.push(last);
    while out.len() < end {
        let (least, widths, left) =
            (W::wrap(input.signed()?), input.array::<MINIBLOCKS>()?, BLOCK.min(end - out.len()));
        if left == BLOCK
            && let Some(sums) = &running_sums(input.0, widths)
        {
            input.take(widths.iter().map(|&width| usize::from(width) * BATCH / 8).sum())?;
            extend_block(last, least, sums, out);
            last = out[out.len() - 1];
            continue;
        }
        excess.clear();
        for same in widths[..left.div_ceil(BATCH)].chunk_by(|a, b| a == b) {
            let (width, packed) = (checked_width(same[0])?, input.0);
            input.take(same.len() * usize::from(width) * BATCH / 8)?;
            unpack(packed, width, same.len() * BATCH, &mut excess);
        }
        out.extend(excess[..left].iter().map(move |&over| {
            last = last.plus(least.plus(W::wrap(over.into())));
            last
        }));
        last = out[out.len() - 1];
    }
    Ok(input.0)
}

/// Each value is `least` above the one before, plus what it adds to the `sums`.
fn extend_block<W: Word>(mut floor: W, least: W, sums: &[u32; BLOCK], out: &mut Vec<W>) {
    vectorized(move || {
        out.extend(sums.iter().map(move |&sum| {
            floor = floor.plus(least);
            floor.plus(W::wrap(sum.into()))
        }))
    })
}

impl<W: Word> Codec for Deltas<W> {
    type Value = W;

    fn read(bytes: &[u8], count: usize, out: &mut Vec<W>) -> Result<()> {
        read_deltas(bytes, count, out).map(drop)
    }

    fn picker(bytes: &[u8], count: usize) -> Result<Option<impl Fn(usize) -> W>> {
        let steady = read_steady::<W>(bytes, count)?;
        Ok(steady.map(|(first, step, _)| {
            move |index: usize| first.plus(W::wrap(step.widen().wrapping_mul(index as i64)))
        }))
    }
}

fn checked_width(width: u8) -> Result<u8> {
    if width <= 32 { Ok(width) } else { Err(Error::corrupt("a bit width is too large")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<W: Word>() {
        let mut rng = fastrand::Rng::with_seed(1);
        for widest in (0..=32).flat_map(|width| [width; 8]) {
            let (mut value, least, mut values) = (W::wrap(rng.i64(..)), rng.i64(-9..9), Vec::new());
            for _ in 0..rng.usize(1..30) {
                // Some miniblocks are as full as their width allows.
                let (most, is_full) =
                    ((1i64 << [widest, rng.u32(..=widest)][rng.usize(..2)]) - 1, rng.bool());
                values.extend((0..BATCH).map(|at| {
                    let excess = if is_full && at > 0 { most } else { rng.i64(0..=most) };
                    value = value.plus(W::wrap(least + excess));
                    value
                }));
            }
            values.truncate(values.len() - rng.usize(..BATCH));
            let (mut page, mut back) = (Vec::new(), Vec::<W>::new());
            assert!(put_deltas(&values, &mut page));
            page.extend(b"rest");
            assert_eq!(read_deltas(&page, values.len(), &mut back).unwrap(), b"rest");
            assert_eq!(back, values, "width {widest}");
        }
    }

    #[test]
    fn deltas_of_every_width_come_back() {
        round_trip::<i32>();
        round_trip::<i64>();
    }
}
