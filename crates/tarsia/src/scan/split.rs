//! Cutting a scan into ranges of row addresses, for other processes to read.

use std::ops::Range;
use std::sync::Arc;

use super::{Columns, Predicate, Scan};
use crate::format::{ROW_ID, RowId, Segment, Segments, State};
use crate::{Error, Filter, Result, col};

/// A part of a scan. Its size does not depend on how many segments it spans.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// What to give [`Scan::within`], on the same version.
    pub addresses: Range<u64>,
    /// The most rows that it yields.
    pub rows: u64,
    /// Whether it yields just that many.
    pub exact: bool,
}

impl Scan {
    /// Cuts the scan into at most `count` parts of about equal size, from the log alone. Together,
    /// and in order, they yield the scan's rows. A segment is not cut finer than `least_rows`.
    pub fn splits(&self, count: usize, least_rows: u32) -> Result<Vec<Split>> {
        self.splits_within(&(0..u64::MAX), count, least_rows)
    }

    /// Keeps the rows whose `_rowid` lies in the range.
    pub fn within(mut self, addresses: &Range<u64>) -> Result<Self> {
        let (state, edges) = narrow(&self.snapshot.state, addresses)?;
        self.snapshot.state = state;
        Ok(if edges.is_all() { self } else { self.filter(edges) })
    }

    pub(crate) fn splits_within(
        &self,
        range: &Range<u64>,
        count: usize,
        least_rows: u32,
    ) -> Result<Vec<Split>> {
        if count == 0 || self.limit.is_some() || self.seed.is_some() || self.shard.is_some() {
            return Err(Error::invalid(
                "a scan is split into at least one part, and without a limit, shuffle or shard",
            ));
        }
        let predicate = self.snapshot.admit(&Columns::default(), &self.filter)?;
        let (state, _) = narrow(&self.snapshot.state, range)?;
        let spans: Vec<_> = Predicate::segments(predicate.as_deref(), &state)?
            .into_iter()
            .map(|segment| (segment, addresses(segment)))
            .map(|(segment, all)| (segment, all.start.max(range.start)..all.end.min(range.end)))
            .filter(|(_, span)| !span.is_empty())
            .collect();
        let total: u64 = spans.iter().map(|(_, span)| span.end - span.start).sum();
        let share = total.div_ceil(count as u64).max(1);

        let (mut splits, mut passed, mut last_part) = (Vec::<Split>::new(), 0, None);
        for (segment, span) in spans {
            let len = span.end - span.start;
            let cuts = ((len + share / 2) / share).min(len / u64::from(least_rows.max(1))).max(1);
            for cut in 0..cuts {
                let piece = span.start + len * cut / cuts..span.start + len * (cut + 1) / cuts;
                let positions = piece.end - piece.start;
                let rows = positions.min(segment.live_rows().into());
                let exact = predicate.is_none()
                    && (segment.deletes.is_none() || positions == u64::from(segment.rows));
                // A piece goes to the part that its middle falls in.
                let part = Some(u128::from(passed + positions / 2) * count as u128 / u128::from(total));
                match splits.last_mut().filter(|_| part == last_part) {
                    Some(split) => {
                        split.addresses.end = piece.end;
                        split.rows += rows;
                        split.exact &= exact;
                    }
                    None => splits.push(Split { addresses: piece, rows, exact }),
                }
                (passed, last_part) = (passed + positions, part);
            }
        }
        Ok(splits)
    }
}

pub(crate) fn addresses(segment: &Segment) -> Range<u64> {
    RowId::new(segment.id, 0).0..RowId::new(segment.id, segment.rows).0
}

/// The version with only the segments that the range reaches, and a filter that cuts the first and
/// the last of them.
pub(crate) fn narrow(state: &State, range: &Range<u64>) -> Result<(Arc<State>, Filter)> {
    let (first, last) = (RowId(range.start).segment(), RowId(range.end.saturating_sub(1)).segment());
    let segments =
        if range.is_empty() { Segments::default() } else { state.segments.between(first..=last)? };
    let from = segments.get(first)?.filter(|first| addresses(first).start < range.start);
    let to = segments.get(last)?.filter(|last| addresses(last).end > range.end);
    let edges = [from.map(|_| col(ROW_ID).gt_eq(range.start)), to.map(|_| col(ROW_ID).lt(range.end))];
    Ok((Arc::new(State { segments, ..state.clone() }), Filter::And(edges.into_iter().flatten().collect())))
}
