//! Reading ranges of positions from a segment whose columns are open.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use futures::future::try_join_all;
use roaring::RoaringBitmap;

use super::predicate::{Predicate, address_stats};
use crate::format::{RowId, Segment, Stats};
use crate::layer::Stack;
use crate::rows::Rows;
use crate::{Result, arrays};

use super::{Piece, Plan};

/// One column of one segment.
pub(super) enum Reader {
    Stack(Stack),
    RowId,
    Constant(ArrayRef),
}

/// A segment whose columns are open.
pub(super) struct Opened {
    pub plan: Arc<Plan>,
    /// What is left to test row by row.
    pub predicate: Option<Arc<Predicate>>,
    pub segment: Arc<Segment>,
    pub target_len: usize,
    pub deleted: RoaringBitmap,
    pub tested: Vec<Arc<Reader>>,
    pub wanted: Vec<Arc<Reader>>,
}

impl Reader {
    fn stack(&self) -> Option<&Stack> {
        if let Self::Stack(stack) = self { Some(stack) } else { None }
    }

    pub fn stats(&self, segment: &Segment, positions: &Range<u32>) -> Stats {
        match self {
            Self::Stack(stack) => stack.stats(positions),
            Self::RowId => address_stats(segment.id, positions),
            Self::Constant(value) => Stats::of(value),
        }
    }
}

impl Opened {
    pub fn passes_hint(&self, positions: &Range<u32>) -> bool {
        self.plan.hint.as_ref().is_none_or(|hint| {
            let reader = |column: usize| {
                self.plan.columns.index_of(&hint.columns[column]).map(|index| &self.wanted[index])
            };
            hint.may_match(&|column| {
                reader(column).map_or(Stats::UNKNOWN, |reader| reader.stats(&self.segment, positions))
            })
        })
    }

    /// Cuts row groups into pieces of a bounded size, and joins those that lie together in a file.
    pub fn stripes(&self, groups: impl Iterator<Item = Rows>) -> Vec<Vec<Rows>> {
        let store = self.plan.files.store();
        let (most_bytes, most_pieces) = (store.options.group_bytes(), store.stripe_groups());
        let (mut stripes, mut last_bytes) = (Vec::<Vec<Rows>>::new(), 0);
        for mut rest in groups.flat_map(|rows| self.cut_at_seams(rows)) {
            while !rest.is_empty() {
                let bytes_of_first = |count| self.decoded_bytes(&rest.slice(0..count));
                let count = arrays::rows_that_fit(rest.len(), most_bytes, bytes_of_first);
                let (cut, bytes) =
                    (rest.slice(0..count), if most_pieces > 1 { bytes_of_first(count) } else { 0 });
                match stripes.last_mut() {
                    Some(last) if last.len() < most_pieces && last_bytes + bytes <= most_bytes => {
                        last.push(cut)
                    }
                    _ => {
                        stripes.push(vec![cut]);
                        last_bytes = 0;
                    }
                }
                (rest, last_bytes) = (rest.slice(count..rest.len()), last_bytes + bytes);
            }
        }
        stripes
    }

    /// Follows the row groups of the largest column, which fat rows make shorter than a batch.
    fn cut_at_seams(&self, rows: Rows) -> Vec<Rows> {
        let (span, stacks) = (rows.span(), self.wanted.iter().filter_map(|reader| reader.stack()));
        let seams = stacks.max_by_key(|stack| stack.decoded_bytes(&span)).map(|stack| stack.seams(&span));
        let ends = [vec![span.start], seams.unwrap_or_default(), vec![span.end]].concat();
        ends.array_windows().map(|&[start, end]| rows.within(start..end)).collect()
    }

    fn decoded_bytes(&self, rows: &Rows) -> usize {
        let span = rows.span();
        let bytes = |readers: &[Arc<Reader>]| {
            let stacks = readers.iter().filter_map(|reader| reader.stack());
            stacks.map(|stack| stack.decoded_bytes(&span)).fold(0, u64::saturating_add)
        };
        (bytes(&self.tested).max(bytes(&self.wanted)).saturating_mul(rows.len() as u64)
            / span.len().max(1) as u64) as usize
    }

    pub async fn read(&self, rows: Rows) -> Result<Option<Piece>> {
        // Deleted rows go first: a filter could fail on their values, or on a dense layer's filler.
        let mut rows = rows.without(&self.deleted);
        let mut tested = Vec::new();
        if let (Some(predicate), false) = (&self.predicate, rows.is_empty()) {
            let mut reads = Vec::with_capacity(self.tested.len());
            for reader in &self.tested {
                reads.push(self.read_column(reader, &rows));
            }
            let columns = try_join_all(reads).await?;
            let passed = predicate.test(&columns, rows.len())?;
            rows = rows.filter(&passed);
            tested =
                columns.into_iter().map(|column| (column, BooleanArray::new(passed.clone(), None))).collect();
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let mut reads = Vec::with_capacity(self.wanted.len());
        for (reader, col) in self.wanted.iter().zip(self.plan.columns.iter()) {
            let (known, rows) = (self.plan.tested_index(col).and_then(|index| tested.get(index)), &rows);
            reads.push(async move {
                match known {
                    Some((column, passed)) => Ok(arrow::compute::filter(column, passed)?),
                    None => self.read_column(reader, rows).await,
                }
            });
        }
        let columns = try_join_all(reads).await?;
        Ok(Some(Piece { segment: self.segment.clone(), target_len: self.target_len, rows, columns }))
    }

    async fn read_column(&self, reader: &Reader, rows: &Rows) -> Result<ArrayRef> {
        match reader {
            Reader::Stack(stack) => stack.read(rows).await,
            Reader::Constant(value) => arrays::repeat(value, rows.len()),
            Reader::RowId => {
                let address = |position: u32| RowId::new(self.segment.id, position).0;
                Ok(Arc::new(match rows {
                    Rows::Range(range) => UInt64Array::from_iter_values(range.clone().map(address)),
                    _ => UInt64Array::from_iter_values(rows.to_buffer().iter().copied().map(address)),
                }))
            }
        }
    }
}
