//! A selection of positions.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use roaring::RoaringBitmap;

use crate::Result;
use crate::simd::{self, vectorized};

/// Below one position in this many, a list is quicker to follow than a bitmap.
pub(crate) const SPARSE: usize = 12;

/// Distinct positions in ascending order.
#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Range(Range<u32>),
    Picks(ScalarBuffer<u32>),
    /// A bit for each position from `start` on. The first and the last are set.
    Mask {
        start: u32,
        bits: BooleanBuffer,
        count: usize,
    },
}

/// The index of the set bit that has `rank` set bits before it.
fn select(bits: &BooleanBuffer, mut rank: usize) -> usize {
    for (index, word) in bits.bit_chunks().iter_padded().enumerate() {
        match rank.checked_sub(word.count_ones() as usize) {
            Some(rest) => rank = rest,
            None => {
                return 64 * index
                    + (0..rank).fold(word, |word, _| word & (word - 1)).trailing_zeros() as usize;
            }
        }
    }
    bits.len()
}

impl Rows {
    /// From distinct, ascending positions.
    pub fn from_sorted(positions: impl Into<ScalarBuffer<u32>>) -> Self {
        let picks = Self::Picks(positions.into());
        let span = picks.span();
        if span.len() == picks.len() { Self::Range(span) } else { picks }
    }

    pub fn from_bitmap(bitmap: &RoaringBitmap) -> Self {
        Self::from_sorted(bitmap.iter().collect::<Vec<_>>())
    }

    /// From a bit for each position from `start` on.
    fn from_bits(start: u32, bits: &BooleanBuffer) -> Self {
        let count = simd::count(bits);
        if count * SPARSE <= bits.len() {
            let mut picks = Vec::with_capacity(count);
            picks.extend(bits.set_indices_u32().map(|index| start + index));
            return Self::from_sorted(picks);
        }
        let first = select(bits, 0);
        let len = (first..bits.len()).rfind(|&index| bits.value(index)).map_or(0, |last| last + 1 - first);
        let start = start + first as u32;
        if len == count {
            Self::Range(start..start + len as u32)
        } else {
            Self::Mask { start, bits: bits.slice(first, len), count }
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Picks(picks) => picks.len(),
            Self::Mask { count, .. } => *count,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The smallest range that holds every position.
    pub fn span(&self) -> Range<u32> {
        match self {
            Self::Range(range) => range.clone(),
            Self::Picks(picks) => picks.first().zip(picks.last()).map_or(0..0, |(a, z)| *a..z + 1),
            Self::Mask { start, bits, .. } => *start..start + bits.len() as u32,
        }
    }

    /// The positions with these indices.
    pub fn slice(&self, indices: Range<usize>) -> Self {
        match self {
            Self::Range(range) => {
                Self::Range(range.start + indices.start as u32..range.start + indices.end as u32)
            }
            Self::Picks(picks) => Self::from_sorted(picks.slice(indices.start, indices.len())),
            Self::Mask { start, bits, .. } => {
                let position = |index| start + select(bits, index) as u32;
                self.within(position(indices.start)..position(indices.end))
            }
        }
    }

    pub fn within(&self, range: Range<u32>) -> Self {
        let span = self.span();
        let clamp = |position: u32| position.max(span.start).min(span.end);
        let range = clamp(range.start)..clamp(range.end);
        match self {
            _ if range == span => self.clone(),
            Self::Range(_) => Self::Range(range),
            Self::Picks(picks) => {
                let rank = |position| picks.partition_point(|&pick| pick < position);
                self.slice(rank(range.start)..rank(range.end))
            }
            Self::Mask { start, bits, .. } => {
                Self::from_bits(range.start, &bits.slice((range.start - start) as usize, range.len()))
            }
        }
    }

    pub fn shifted(&self, by: u32) -> Self {
        match self {
            _ if by == 0 => self.clone(),
            Self::Range(range) => Self::Range(range.start + by..range.end + by),
            Self::Picks(picks) => Self::Picks(picks.iter().map(|pick| pick + by).collect()),
            Self::Mask { start, bits, count } => {
                Self::Mask { start: start + by, bits: bits.clone(), count: *count }
            }
        }
    }

    pub fn to_buffer(&self) -> ScalarBuffer<u32> {
        match self {
            Self::Range(range) => range.clone().collect(),
            Self::Picks(picks) => picks.clone(),
            Self::Mask { bits, .. } => {
                let mut picks = Vec::<u32>::new();
                simd::compress(Self::Range(self.span()).to_buffer().inner(), bits, &mut picks);
                picks.into()
            }
        }
    }

    pub fn to_bitmap(&self) -> RoaringBitmap {
        RoaringBitmap::from_sorted_iter(self.to_buffer().iter().copied()).unwrap_or_default()
    }

    /// The positions whose bit in `keep` is set.
    pub fn filter(&self, keep: &BooleanBuffer) -> Self {
        match self {
            Self::Range(range) => Self::from_bits(range.start, keep),
            _ if simd::count(keep) == self.len() => self.clone(),
            Self::Mask { start, bits, .. } => Self::from_bits(*start, &simd::expand_bits(keep, bits)),
            _ => {
                let mut kept = Vec::<u32>::new();
                simd::compress(self.to_buffer().inner(), keep, &mut kept);
                Self::from_sorted(kept)
            }
        }
    }

    pub fn without(&self, removed: &RoaringBitmap) -> Self {
        let span = self.span();
        if removed.range_cardinality(span.clone()) == 0 {
            return self.clone();
        } else if let Self::Picks(picks) = self {
            return self.filter(&picks.iter().map(|&pick| !removed.contains(pick)).collect());
        }
        // In short windows, since `next_many` overflows on a run of 65,536.
        let (mut bytes, mut gone) = (vec![u8::MAX; span.len().div_ceil(8)], [0; 4096]);
        for start in span.clone().step_by(gone.len()) {
            let mut window = removed.range(start..span.end.min(start + gone.len() as u32));
            for at in window.next_many(&mut gone).iter().map(|position| position - span.start) {
                bytes[at as usize / 8] &= !(1 << (at % 8));
            }
        }
        let kept = BooleanBuffer::new(bytes.into(), 0, span.len());
        match self {
            Self::Mask { bits, .. } => Self::from_bits(span.start, &(bits & &kept)),
            _ => Self::from_bits(span.start, &kept),
        }
    }

    /// The positions as runs of consecutive ones.
    pub fn runs(&self) -> Vec<Range<u32>> {
        match self {
            Self::Range(range) => vec![range.clone()],
            Self::Picks(picks) => {
                picks.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u32).collect()
            }
            Self::Mask { start, bits, .. } => {
                // The bits that differ from the one before are where runs start and end, in turn.
                let (mut edges, mut carry) = (Vec::new(), 0);
                for (word, base) in bits.bit_chunks().iter_padded().zip((*start..).step_by(64)) {
                    let mut changes = word ^ (word << 1 | carry);
                    while changes != 0 {
                        edges.push(base + changes.trailing_zeros());
                        changes &= changes - 1;
                    }
                    carry = word >> 63;
                }
                edges.push(self.span().end);
                edges.as_chunks().0.iter().map(|&[first, end]| first..end).collect()
            }
        }
    }

    /// The stretches of at least `least` positions that are left out.
    pub fn gaps(&self, least: usize) -> Vec<Range<u32>> {
        let has_none = match self {
            _ if self.span().len() - self.len() < least => true,
            // So long a gap would cover a whole word.
            Self::Mask { bits, .. } => least >= 128 && bits.bit_chunks().iter().all(|word| word != 0),
            _ => false,
        };
        if has_none {
            return Vec::new();
        }
        let positions = self.to_buffer();
        positions
            .array_windows()
            .map(|&[last, next]| last + 1..next)
            .filter(|gap| gap.len() >= least)
            .collect()
    }

    /// Which of some ascending positions inside the span are among ours: their indices here, and there.
    pub fn find(&self, positions: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let Self::Mask { start, bits, .. } = self else { return common(&self.to_buffer(), positions) };
        vectorized(
            #[inline(always)]
            || {
                let (mut words, mut count) = (vec![(0, 0); bits.len() / 64 + 1], 0);
                for (slot, word) in words.iter_mut().zip(bits.bit_chunks().iter_padded()) {
                    *slot = (word, count);
                    count += word.count_ones();
                }
                // Every position is written, and the next one overwrites it if it is not ours, so nothing branches.
                let (mut here, mut there, mut found) =
                    (vec![0; positions.len()], vec![0; positions.len()], 0);
                for (index, at) in positions.iter().map(|position| position - start).enumerate() {
                    let (word, before) = words[at as usize / 64];
                    (here[found], there[found]) =
                        (before + (word & ((1 << (at % 64)) - 1)).count_ones(), index as u32);
                    found += (word >> (at % 64) & 1) as usize;
                }
                here.truncate(found);
                there.truncate(found);
                (here, there)
            },
        )
    }

    /// The values of `array` at these positions.
    pub fn take_from(&self, array: &dyn Array) -> Result<ArrayRef> {
        Ok(match self {
            Self::Range(range) => array.slice(range.start as usize, range.len()),
            Self::Picks(picks) => arrow::compute::take(array, &UInt32Array::new(picks.clone(), None), None)?,
            Self::Mask { start, bits, .. } => arrow::compute::filter(
                &array.slice(*start as usize, bits.len()),
                &BooleanArray::new(bits.clone(), None),
            )?,
        })
    }
}

/// Where each position that both sorted lists hold lies in either.
fn common(left: &[u32], right: &[u32]) -> (Vec<u32>, Vec<u32>) {
    if left.len() > right.len() {
        let (in_right, in_left) = common(right, left);
        return (in_left, in_right);
    }
    let (mut in_left, mut in_right, mut at) = (Vec::new(), Vec::new(), 0);
    for (index, &position) in left.iter().enumerate() {
        // Positions are distinct, so it lies no further on than it is larger.
        let Some(&next) = right.get(at) else { break };
        let reach = &right[at..right.len().min(at + position.saturating_sub(next) as usize)];
        at += reach.partition_point(|&other| other < position);
        if right.get(at) == Some(&position) {
            in_left.push(index as u32);
            in_right.push(at as u32);
        }
    }
    (in_left, in_right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_are_removed() {
        let mut removed: RoaringBitmap = (3..200_000).collect();
        removed.optimize();
        assert_eq!(Rows::Range(1..200_002).without(&removed).to_buffer(), [1, 2, 200_000, 200_001]);
    }

    #[test]
    fn every_form_answers_as_a_plain_list_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (start, len, share, hole) = (rng.u32(..200), rng.u32(1..900), rng.u8(..), rng.u32(..1500));
            let gone = |at: &u32| rng.u8(..) > share || (hole..hole + 200).contains(at);
            let mut removed: RoaringBitmap = (0..start + len + 50).filter(gone).collect();
            removed.optimize();
            let rows = Rows::Range(start..start + len).without(&removed);
            let list: Vec<_> = (start..start + len).filter(|&at| !removed.contains(at)).collect();
            let only =
                |keep: &dyn Fn(u32) -> bool| list.iter().copied().filter(|&at| keep(at)).collect::<Vec<_>>();
            assert_eq!(rows.to_buffer(), list);
            assert_eq!(rows.runs().into_iter().flatten().collect::<Vec<_>>(), list);
            assert_eq!(rows.within(hole / 3..hole).to_buffer(), only(&|at| (hole / 3..hole).contains(&at)));
            assert_eq!(rows.slice(list.len() / 3..list.len()).to_buffer(), list[list.len() / 3..]);
            assert_eq!(
                rows.filter(&list.iter().map(|at| at % 3 == 0).collect()).to_buffer(),
                only(&|at| at % 3 == 0)
            );
            assert_eq!(rows.without(&(0..2000).step_by(5).collect()).to_buffer(), only(&|at| at % 5 != 0));
            let gaps = list.windows(2).map(|pair| pair[0] + 1..pair[1]).filter(|gap| gap.len() >= 130);
            assert_eq!(rows.gaps(130), gaps.collect::<Vec<_>>());

            let others: Vec<_> = rows.span().filter(|at| at % 7 == 0).collect();
            let (here, there) = rows.find(&others);
            for (indices, among) in [(here, &list), (there, &others)] {
                assert_eq!(
                    indices.iter().map(|&index| among[index as usize]).collect::<Vec<_>>(),
                    only(&|at| at % 7 == 0)
                );
            }
        }
    }
}
