//! What follows an update's layers: moving the rows, where they cannot stay in their segments.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::append::Appender;
use super::delete::RowSets;
use crate::file::Files;
use crate::format::{Action, Field, Layer};
use crate::layer::Stacks;
use crate::partition::Partitioning;
use crate::rows::Rows;
use crate::scan::{Columns, Plan, Target};
use crate::txn::Draft;
use crate::{Result, Transaction, properties};

impl Transaction {
    /// Completes an update of `fields` in `rows` rows, whose layers were added since `before`.
    pub(super) async fn finish_update(&mut self, before: Draft, fields: &[Field], rows: u64) -> Result<()> {
        let definition = &before.state.definition;
        if !definition.flag(properties::DATA_EVOLUTION, true)
            || fields.iter().any(|field| definition.partitions_on(field.id))
        {
            self.move_updated_rows(before).await?;
        }
        let report = &mut self.draft.report;
        report.rows_matched += rows;
        report.rows_changed += rows;
        let named: foldhash::HashSet<_> = report.columns.iter().cloned().collect();
        report
            .columns
            .extend(fields.iter().map(|field| field.name.clone()).filter(|name| !named.contains(name)));
        Ok(())
    }

    /// Reads the updated rows whole through their new layers, and takes the layers back: the rows
    /// are deleted and inserted instead.
    async fn move_updated_rows(&mut self, before: Draft) -> Result<()> {
        let (updated, sets) =
            (self.state(), self.rows_written(&self.draft.actions[before.actions.len()..]).await?);
        let targets = sets.iter().filter_map(|(id, positions)| {
            Some(Target {
                segment: updated.segment(*id)?.clone(),
                rows: positions.as_ref().map(Rows::from_bitmap),
            })
        });
        let plan = Plan::new(self.store(), &updated, Columns::of_fields(updated.schema().fields()), None)?;
        let (mut pieces, mut appender) = (plan.run_on(targets.collect(), Ok), Appender::new(self)?);
        let partitioning = Partitioning::new(&updated.definition)?;
        while let Some(piece) = pieces.try_next().await? {
            appender.arrival = partitioning.time_value(&piece.segment.partition).clone();
            appender.write(piece.columns).await?;
        }
        let segments = appender.finish().await?;
        self.draft = before;
        self.delete_rows(sets, true).await?;
        self.add_segments(segments).map(drop)
    }

    /// The rows that these actions' layers cover.
    async fn rows_written(&self, actions: &[Action]) -> Result<RowSets> {
        let (files, mut sets) = (Files::new(self.store()), BTreeMap::new());
        for action in actions {
            let Action::AddLayers { segment, layers } = action else { continue };
            let set = sets.entry(*segment).or_insert(Some(RoaringBitmap::new()));
            // The layers of one action were written together, and cover the same rows.
            match (layers.first(), self.draft.state.segment(*segment), set) {
                (Some((_, Layer::Patch(patch))), Some(segment), Some(set)) => {
                    set.extend(Stacks::new(&files, segment).positions(patch).await?.iter());
                }
                (.., set) => *set = None,
            }
        }
        Ok(sets.into_iter().collect())
    }
}
