//! Between an update's tasks and its commit: the segments that need a second look.
//!
//! Tasks get their rows in any order, so several may each leave a patch on one segment. Those must
//! not overlap, and read faster as one layer. Regrouping by segment lets workers see to both.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::{Job, Staged};
use crate::format::{Action, ROW_ID, RowId, SegmentId};
use crate::ops::change::ambiguous;
use crate::ops::fold::is_deep;
use crate::{Result, Transaction};

/// A merge takes segments until it has this many rows, or this many segments.
const MERGE_ROWS: u64 = 4 << 20;
const MERGE_SEGMENTS: usize = 1024;

impl Job {
    /// Sorts the tasks' results into what is ready to commit, and parts for [`Self::merge`].
    ///
    /// A job may skip this step. Its commit then checks the patches itself, and folds none.
    pub async fn regroup(&self, staged: Vec<Staged>) -> Result<(Staged, Vec<Staged>)> {
        let (mut ready, mut txn) = (Staged::union(&self.plan.id, staged)?, self.on_base().await?);
        ready.id = txn.store().new_id();
        ready.add_layers_to(&mut txn)?;
        let state = txn.state();
        let mut chosen = BTreeMap::new();
        for (id, field) in ready.stacks() {
            let segment = state.segment(id)?;
            let segment = segment.filter(|segment| ready.updates[&id].len() > 1 || is_deep(segment, field));
            chosen.extend(segment.map(|segment| (id, segment.rows)));
        }

        let (mut merges, mut rows) = (Vec::<Staged>::new(), 0);
        for (segment, segment_rows) in chosen {
            if merges.last().is_none_or(|last| rows >= MERGE_ROWS || last.updates.len() >= MERGE_SEGMENTS) {
                merges.push(Staged { job: ready.job.clone(), id: txn.store().new_id(), ..Staged::default() });
                rows = 0;
            }
            rows += u64::from(segment_rows);
            if let Some(merge) = merges.last_mut() {
                merge.updates.extend(ready.updates.remove_entry(&segment));
            }
        }
        Ok((ready, merges))
    }

    /// Checks and folds a part from [`Self::regroup`], anywhere. The commit takes what it returns.
    pub async fn merge(&self, part: Staged) -> Result<Staged> {
        let id = part.id.clone();
        let (mut part, mut txn) = (Staged::union(&self.plan.id, vec![part])?, self.on_base().await?);
        let outcome = async {
            self.check_disjoint(&txn, &part).await?;
            part.add_layers_to(&mut txn)?;
            txn.fold_due(part.stacks().collect()).await
        };
        let outcome = outcome.await;
        txn.explained(outcome).await?;
        txn.staging.release();
        part.updates.values_mut().for_each(|tasks| *tasks = vec![tasks.concat()]);
        Ok(Staged { id, folds: std::mem::take(&mut txn.draft.folds), ..part })
    }

    /// Fails if two tasks set the same row. It reads only their positions.
    pub(super) async fn check_disjoint(&self, txn: &Transaction, staged: &Staged) -> Result<()> {
        let shared = staged.updates.iter().filter(|(_, tasks)| tasks.len() > 1);
        let checks: Vec<_> =
            shared.map(|(&segment, tasks)| self.check_segment(txn, segment, tasks)).collect();
        stream::iter(checks).buffer_unordered(txn.store().read_ahead()).boxed().try_collect().await
    }

    async fn check_segment(
        &self,
        txn: &Transaction,
        segment: SegmentId,
        tasks: &[Vec<Action>],
    ) -> Result<()> {
        let (mut seen, rows) =
            (RoaringBitmap::new(), txn.state().segment(segment)?.map_or(0, |found| found.rows));
        for actions in tasks {
            for (_, covered) in txn.rows_covered(actions, |_| true).await? {
                let covered = covered.unwrap_or_else(|| (0..rows).collect());
                if let Some(position) = (&seen & &covered).min() {
                    return self.refuse_second_source(txn, segment, position..rows).await;
                }
                seen |= covered;
            }
        }
        Ok(())
    }

    /// Names the first live row among the positions.
    async fn refuse_second_source(
        &self,
        txn: &Transaction,
        segment: SegmentId,
        positions: std::ops::Range<u32>,
    ) -> Result<()> {
        let addresses = RowId::new(segment, positions.start).0..RowId::new(segment, positions.end).0;
        let columns = [ROW_ID].into_iter().chain(self.plan.keys.iter().map(String::as_str));
        let scan = txn.snapshot().allow_full_scan(true).scan().within(&addresses)?.columns(columns);
        let mut keys = scan.limit(1).collect().await?.into_iter().find(|batch| batch.num_rows() > 0);
        let address = keys.as_mut().map(|keys| keys.remove_column(0).as_primitive::<UInt64Type>().value(0));
        Err(ambiguous(&txn.state(), address.unwrap_or(addresses.start), keys.as_ref(), 0))
    }
}
