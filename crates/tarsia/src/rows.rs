//! A selection of positions.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use roaring::RoaringBitmap;

use crate::Result;

/// Distinct positions in ascending order.
#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Range(Range<u32>),
    Picks(ScalarBuffer<u32>),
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

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Picks(picks) => picks.len(),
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
        }
    }

    /// How many of the positions lie below `position`.
    pub fn rank(&self, position: u32) -> usize {
        match self {
            Self::Range(range) => (position.min(range.end).saturating_sub(range.start)) as usize,
            Self::Picks(picks) => picks.partition_point(|&pick| pick < position),
        }
    }

    /// The positions with these indices.
    pub fn slice(&self, indices: Range<usize>) -> Self {
        match self {
            Self::Range(range) => {
                Self::Range(range.start + indices.start as u32..range.start + indices.end as u32)
            }
            Self::Picks(picks) => Self::from_sorted(picks.slice(indices.start, indices.len())),
        }
    }

    pub fn within(&self, range: Range<u32>) -> Self {
        self.slice(self.rank(range.start)..self.rank(range.end))
    }

    pub fn shifted(&self, by: u32) -> Self {
        match self {
            Self::Range(range) => Self::Range(range.start + by..range.end + by),
            Self::Picks(_) if by == 0 => self.clone(),
            Self::Picks(picks) => Self::Picks(picks.iter().map(|pick| pick + by).collect()),
        }
    }

    pub fn to_buffer(&self) -> ScalarBuffer<u32> {
        match self {
            Self::Range(range) => range.clone().collect(),
            Self::Picks(picks) => picks.clone(),
        }
    }

    pub fn to_bitmap(&self) -> RoaringBitmap {
        RoaringBitmap::from_sorted_iter(self.to_buffer().iter().copied()).unwrap_or_default()
    }

    /// The positions whose bit in `keep` is set.
    pub fn filter(&self, keep: &BooleanBuffer) -> Self {
        let count = keep.count_set_bits();
        if count == self.len() {
            return self.clone();
        }
        let mut kept = Vec::with_capacity(count);
        match self {
            Self::Range(range) => kept.extend(keep.set_indices_u32().map(|index| range.start + index)),
            Self::Picks(picks) => kept.extend(keep.set_indices().map(|index| picks[index])),
        }
        Self::from_sorted(kept)
    }

    pub fn without(&self, removed: &RoaringBitmap) -> Self {
        let count = removed.range_cardinality(self.span()) as usize;
        match self {
            _ if count == 0 => self.clone(),
            Self::Range(range) => {
                let (mut kept, mut next) = (Vec::with_capacity(range.len() - count), range.start);
                for gone in removed.range(range.clone()) {
                    kept.extend(next..gone);
                    next = gone + 1;
                }
                kept.extend(next..range.end);
                Self::from_sorted(kept)
            }
            Self::Picks(picks) => self.filter(&picks.iter().map(|&pick| !removed.contains(pick)).collect()),
        }
    }

    /// The positions as runs of consecutive ones.
    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> {
        let (whole, picks) = match self {
            Self::Range(range) => (Some(range.clone()), &[][..]),
            Self::Picks(picks) => (None, &picks[..]),
        };
        whole
            .into_iter()
            .chain(picks.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u32))
    }

    /// The values of `array` at these positions.
    pub fn take_from(&self, array: &dyn Array) -> Result<ArrayRef> {
        Ok(match self {
            Self::Range(range) => array.slice(range.start as usize, range.len()),
            Self::Picks(picks) => arrow::compute::take(array, &UInt32Array::new(picks.clone(), None), None)?,
        })
    }
}
