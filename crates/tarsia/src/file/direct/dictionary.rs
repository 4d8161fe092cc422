//! Finding out whether a chunk's values repeat, and numbering them if they do.

use std::hash::Hash;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::layout::Word;
use crate::simd::vectorized;

const MAX_RANGE: i64 = 1 << 14;
const SAMPLE: usize = 1024;
/// A dictionary is given up once it has an entry for one value in this many.
const LEAST_REPEATS: usize = 3;

pub(super) struct Dictionary<V> {
    pub entries: Vec<V>,
    pub indices: Vec<u32>,
}

/// Estimates the number of distinct values from a sample. `None` if a dictionary would not pay.
pub(super) fn estimate<V: Hash + Eq>(len: usize, value: impl Fn(usize) -> V) -> Option<usize> {
    if len < 64 {
        return None;
    }
    let size = SAMPLE.min(len / 4);
    // One row from each stride, at a varying offset, so that periodic data does not mislead.
    let stride = len / size;
    let row = |draw: usize| draw * stride + (draw.wrapping_mul(0x9e37_79b9) >> 8) % stride;
    let mut seen = HashSet::with_capacity_and_hasher(size, Default::default());
    seen.extend((0..size).map(|draw| value(row(draw))));
    let distinct = match size - seen.len() {
        // Sorted runs shorter than the stride show up only between neighbours.
        0 => {
            len - (0..size).filter(|&draw| value(draw * stride) == value(draw * stride + 1)).count() * stride
        }
        repeats if repeats > size / 2 => seen.len(),
        repeats => seen.len().max(size * size / (2 * repeats)),
    };
    (distinct <= len / LEAST_REPEATS).then_some(distinct.max(1))
}

/// `None` if there turn out to be too many distinct values.
pub(super) fn build<V: Hash + Eq + Copy>(
    values: impl ExactSizeIterator<Item = V>,
    expected: usize,
) -> Option<Dictionary<V>> {
    let limit = values.len() / LEAST_REPEATS;
    let mut numbers = HashMap::with_capacity(2 * expected);
    let (mut entries, mut indices) = (Vec::new(), Vec::with_capacity(values.len()));
    for value in values {
        indices.push(match numbers.get(&value) {
            Some(&index) => index,
            None if entries.len() >= limit => return None,
            None => {
                let index = entries.len() as u32;
                numbers.insert(value, index);
                entries.push(value);
                index
            }
        });
    }
    Some(Dictionary { entries, indices })
}

/// Every number from the least value to the greatest, if so many entries pay.
pub(super) fn of_range<W: Word>(values: &[W], pays: impl Fn(usize) -> bool) -> Option<Dictionary<W>> {
    let bounds = |(least, most): (W, W), value: &W| (least.min(*value), most.max(*value));
    let first = *values.first()?;
    let (least, most) = vectorized(|| values.iter().fold((first, first), bounds));
    let size = most.widen().checked_sub(least.widen()).filter(|&span| span < MAX_RANGE)? + 1;
    pays(size as usize).then(|| Dictionary {
        entries: (0..size).map(|index| least.plus(W::wrap(index))).collect(),
        indices: vectorized(|| values.iter().map(|value| value.minus(least).widen() as u32).collect()),
    })
}

/// What a dictionary of `entries` and indices for `len` values would take.
pub(super) fn encoded_bytes(len: usize, entries: usize, entry_bytes: usize) -> usize {
    entries * entry_bytes + len * usize::from(super::bits::width_of(entries.saturating_sub(1) as u32)) / 8
}
