//! What follows an update's layers: moving the rows, where they cannot stay in their segments.

use futures::TryStreamExt;

use super::append::Appender;
use crate::format::Field;
use crate::partition::Partitioning;
use crate::scan::{Columns, Plan};
use crate::txn::Draft;
use crate::{Result, Transaction, properties};

impl Transaction {
    /// Completes an update of `fields` in `rows` rows, whose layers were added since `before`.
    pub(super) async fn finish_update(&mut self, before: Draft, fields: &[Field], rows: u64) -> Result<()> {
        let (definition, first) = (before.state.definition.clone(), before.actions.len());
        self.update_derived(first).await?;
        let evolves = definition.flag(properties::DATA_EVOLUTION, true);
        if !self.rows_written(first, |field| !evolves || definition.partitions_on(field)).await?.is_empty() {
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
        let (updated, sets) = (self.state(), self.rows_written(before.actions.len(), |_| true).await?);
        let plan =
            Plan::new(self.store(), &updated, Columns::of_fields(updated.definition.stored_fields()), None)?;
        let (mut pieces, mut appender) = (plan.run_on(self.targets_of(&sets)?, Ok), Appender::new(self)?);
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
}
