//! Deleting rows, which writes a bitmap of their positions.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use crate::file::bitmap;
use crate::format::{Action, Segment, SegmentId};
use crate::rows::Rows;
use crate::scan::{Columns, Piece, Plan, Predicate, Target, at_hand};
use crate::{Filter, Result, Transaction};

/// Live positions of segments, or `None` for all of a segment's.
pub(crate) type RowSets = Vec<(SegmentId, Option<RoaringBitmap>)>;

impl Transaction {
    /// Deletes the rows that pass the filter.
    pub async fn delete(&mut self, filter: &Filter) -> Result<()> {
        let outcome = self.try_delete(filter).await;
        self.explained(outcome).await
    }

    async fn try_delete(&mut self, filter: &Filter) -> Result<()> {
        let mut txn = self.fork("DELETE");
        let predicate = txn.row_wise_snapshot().admit(&Columns::default(), filter)?;
        let rows = txn.delete_rows(txn.matching_sets(predicate).await?, false).await?;
        txn.draft.report.rows_matched += rows;
        txn.draft.report.rows_changed += rows;
        self.join(txn)
    }

    /// The live rows that pass, as one target for each segment that has any.
    pub(super) fn matching(
        &self,
        predicate: Option<Arc<Predicate>>,
    ) -> Result<BoxStream<'static, Result<Target>>> {
        self.matching_among(Predicate::segments(predicate.as_deref(), &self.draft.state)?, predicate)
    }

    pub(super) fn matching_among(
        &self,
        segments: Vec<&Arc<Segment>>,
        predicate: Option<Arc<Predicate>>,
    ) -> Result<BoxStream<'static, Result<Target>>> {
        let (state, all) = (self.state(), segments.into_iter().map(Target::live).collect::<Vec<_>>());
        let Some(predicate) = predicate else { return Ok(at_hand(all)) };
        if predicate.is_on_partition_values() {
            let mut passing = Vec::new();
            for target in all {
                passing.extend(predicate.test_partition(&target.segment.partition)?.then_some(target));
            }
            return Ok(at_hand(passing));
        }
        let pieces =
            Plan::new(self.store(), &state, Columns::default(), Some(predicate))?.run_on(all, Ok).fuse();
        let by_segment = stream::try_unfold((pieces, None::<Piece>), |(mut pieces, mut ahead)| async move {
            let (mut segment, mut positions) = (None::<Arc<Segment>>, Vec::new());
            while let Some(piece) = if ahead.is_some() { ahead.take() } else { pieces.try_next().await? } {
                if segment.get_or_insert_with(|| piece.segment.clone()).id != piece.segment.id {
                    ahead = Some(piece);
                    break;
                }
                positions.extend_from_slice(&piece.rows.to_buffer());
            }
            Ok(segment.map(|segment| match positions.len() == segment.live_rows() as usize {
                true => (Target::live(&segment), (pieces, ahead)),
                false => (Target::exactly(&segment, Rows::from_sorted(positions)), (pieces, ahead)),
            }))
        });
        Ok(by_segment.boxed())
    }

    pub(super) async fn matching_sets(&self, predicate: Option<Arc<Predicate>>) -> Result<RowSets> {
        self.matching(predicate)?
            .map_ok(|target| (target.segment.id, target.rows.as_ref().map(Rows::to_bitmap)))
            .try_collect()
            .await
    }

    /// Returns how many rows went. `moved` says that the same commit inserts them again.
    pub(super) async fn delete_rows(&mut self, sets: RowSets, moved: bool) -> Result<u64> {
        let (state, store) = (self.state(), self.store().clone());
        let mut merging = Vec::with_capacity(sets.len());
        for (id, positions) in sets {
            let (Some(segment), store) = (state.segment(id)?, &store) else { continue };
            merging.push(async move {
                let Some(positions) = positions else { return Ok((segment, None)) };
                let deleted = positions | bitmap::read(store, segment).await?;
                Ok::<_, crate::Error>((
                    segment,
                    Some(deleted).filter(|deleted| deleted.len() < segment.rows.into()),
                ))
            });
        }
        let merged: Vec<_> = stream::iter(merging).buffered(store.read_ahead()).boxed().try_collect().await?;

        let (mut partly, mut bitmaps, mut actions) = (Vec::new(), Vec::new(), Vec::new());
        for (segment, deleted) in merged {
            match deleted {
                None => actions.push(Action::Delete { segment: segment.id, deletes: None, moved }),
                Some(deleted) if deleted.len() == u64::from(segment.rows - segment.live_rows()) => {}
                Some(deleted) => {
                    partly.push(segment.id);
                    bitmaps.push(deleted);
                }
            }
        }
        let written = partly.into_iter().zip(bitmap::write(&self.staging, bitmaps).await?);
        actions.extend(written.map(|(segment, deletes)| Action::Delete {
            segment,
            deletes: Some(deletes),
            moved,
        }));
        actions.into_iter().try_for_each(|action| self.push(action))?;
        Ok(state.live_rows() - self.draft.state.live_rows())
    }
}
