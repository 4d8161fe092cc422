//! Committing, batch by batch, results that were all computed from one version.
//!
//! The usual conflict rules would reject every batch after the first, since each writes the record
//! of done rows that the others read. So a batch is committed on the latest version, and checked
//! here against what others wrote since the pass began:
//!
//! - A row whose inputs were written gets its result and is marked pending, just as if that write
//!   had come after the batch. A busy writer thus costs no more than the rows that it touches.
//! - A task's results are dropped if their rows moved, or if what is derived from them would be
//!   stale. Those rows stay pending, for another pass.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Staged;
use crate::format::{Action, Definition, FieldId, SegmentId, State, Tracker};
use crate::snapshot::{Read, Scope};
use crate::txn::Attempts;
use crate::{Commit, Result, Table, Transaction, log};

#[derive(Debug)]
pub(super) struct Pass {
    pub state: Arc<State>,
    trackers: Vec<Tracker>,
    /// The last version whose changes are known.
    seen: u64,
    ours: BTreeSet<u64>,
    /// The layers that others have added.
    writes: BTreeMap<SegmentId, Vec<Action>>,
    /// Whether the version was vacuumed, or another put in its place.
    pub void: bool,
    /// Whether results were dropped.
    pub lost: bool,
}

impl Pass {
    pub fn new(state: Arc<State>, trackers: Vec<Tracker>) -> Self {
        let (seen, ours, writes) = (state.version, BTreeSet::new(), BTreeMap::new());
        Self { state, trackers, seen, ours, writes, void: false, lost: false }
    }

    pub async fn commit(&mut self, table: &Table, results: &[Staged]) -> Result<Commit> {
        let mut attempts = Attempts::default();
        loop {
            let mut txn = table.begin().await?.fork("BACKFILL");
            let outcome = self.take_in(&mut txn, results).await;
            let changes = !txn.draft.actions.is_empty();
            let outcome = match txn.explained(outcome).await {
                Ok(()) => txn.publish().await,
                Err(error) => Err(error),
            };
            if let Some(commit) = attempts.settle(&table.store, outcome).await? {
                self.ours.extend(changes.then_some(commit.version));
                return Ok(commit);
            }
        }
    }

    async fn take_in(&mut self, txn: &mut Transaction, results: &[Staged]) -> Result<()> {
        self.catch_up(txn).await?;
        let latest = txn.state();
        let mut kept = Vec::new();
        for task in results {
            kept.extend(self.still_holds(task, &latest)?.then(|| task.clone()));
        }
        self.lost |= kept.len() < results.len();
        let batch = Staged::union(&self.state.txn, kept)?;
        if batch.updates.is_empty() {
            return Ok(());
        }
        batch.add_layers_to(txn)?;
        let since = batch.updates.keys().filter_map(|segment| self.writes.get(segment));
        let since: Vec<_> = since.flatten().cloned().collect();
        for tracker in &self.trackers {
            let outdated = txn.rows_covered(&since, |field| tracker.inputs.contains(&field)).await?;
            txn.mark_pending(&tracker.done, txn.targets_of(&outdated)?).await?;
        }
        let fields = batch.read.into_iter().collect();
        txn.note_read(Read { fields, scope: Scope::Matching(None), row_wise: true });
        (txn.draft.handed_in, txn.draft.report) = (Some(self.state.version), batch.report);
        Ok(())
    }

    async fn catch_up(&mut self, txn: &Transaction) -> Result<()> {
        let latest = txn.base();
        self.void |= latest.oldest > self.state.version || latest.table_id != self.state.table_id;
        while !self.void && self.seen < latest.version {
            if !self.ours.remove(&(self.seen + 1)) {
                let record = log::read_record(txn.store(), self.seen + 1).await?;
                self.void |= record.is_none();
                for action in record.iter().flat_map(|(record, _)| &record.actions) {
                    match action {
                        Action::AddLayers { segment, .. } => {
                            self.writes.entry(*segment).or_default().push(action.clone())
                        }
                        Action::Restore { .. } => self.void = true,
                        _ => {}
                    }
                }
            }
            self.seen += 1;
        }
        Ok(())
    }

    fn still_holds(&self, task: &Staged, latest: &State) -> Result<bool> {
        let (then, written) = (&self.state.definition, task.stacks().map(|(_, field)| field).collect());
        if self.void || !means_the_same(then, &latest.definition, &written) {
            return Ok(false);
        }
        let recomputed: Vec<_> =
            then.generated.iter().filter(|generated| written.contains(&generated.field)).collect();
        for segment in task.updates.keys() {
            let mut since = self.writes.get(segment).into_iter().flatten().flat_map(Action::written_fields);
            if latest.segment(*segment)?.is_none()
                || since.any(|field| recomputed.iter().any(|generated| generated.reads(field)))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether the fields have the same types, and the same things are derived from them.
fn means_the_same(then: &Definition, now: &Definition, fields: &BTreeSet<FieldId>) -> bool {
    let facts = |table: &Definition| {
        let types = fields.iter().map(|&id| table.stored_field(id).map(|field| field.data_type.clone()));
        let generated = table.generated.iter().filter(|generated| {
            fields.contains(&generated.field) || fields.iter().any(|&field| generated.reads(field))
        });
        let trackers =
            table.trackers.iter().filter(|tracker| tracker.inputs.iter().any(|id| fields.contains(id)));
        (
            types.collect::<Vec<_>>(),
            generated.cloned().collect::<Vec<_>>(),
            trackers.cloned().collect::<Vec<_>>(),
        )
    };
    facts(then) == facts(now)
}
