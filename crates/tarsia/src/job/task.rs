//! A worker's side of a shared backfill.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

use super::{Staged, planned_version};
use crate::format::{FieldId, RowId, State};
use crate::ops::backfill::Round;
use crate::ops::worker::Worker;
use crate::scan::narrow;
use crate::task::lock;
use crate::{Backfill, Commit, ErrorKind, Result, Table, Transaction};

/// A piece of a [`BackfillJob`](super::BackfillJob). It is small whatever the table's size, and
/// safe to run more than once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackfillTask {
    pub(super) number: u64,
    pub(super) work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Work {
    /// Fills one batch and commits it, which settles the columns' types before others start.
    Begin { recompute: bool },
    /// Fills pending rows of one version, from the start of a range, for a while.
    Fill { version: u64, txn: String, addresses: Range<u64>, length: Duration },
    /// Folds the patches that fills left, and commits that.
    Fold { fields: Vec<FieldId>, addresses: Range<u64> },
}

/// What came of a [`BackfillTask`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackfillOutcome {
    pub(super) number: u64,
    pub(super) done: Done,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Done {
    Committed(Commit),
    Filled {
        staged: Box<Staged>,
        rest: Option<Range<u64>>,
    },
    /// A vacuum took the version.
    Lost,
}

/// Runs the tasks of a [`BackfillJob`](super::BackfillJob), in any process.
#[derive(Debug)]
pub struct BackfillWorker {
    table: Table,
    spec: Backfill,
    /// The version of the last fill, which is likely that of the next.
    version: Option<Arc<State>>,
}

impl BackfillWorker {
    /// The table and spec must be those of the job.
    pub fn new(table: Table, spec: Backfill) -> Self {
        Self { table, spec, version: None }
    }

    /// Does a task. `function` is as for [`Table::backfill`].
    pub async fn run(
        &mut self,
        task: BackfillTask,
        function: impl FnMut(&RecordBatch) -> Result<Vec<ArrayRef>>,
    ) -> Result<BackfillOutcome> {
        let worker = &Mutex::new(Worker::new(function));
        let done = match task.work {
            Work::Begin { recompute } => {
                let (spec, round) = (&self.spec, if recompute { Round::First } else { Round::Later });
                let work = |mut txn: Transaction| async move {
                    txn.backfill_round(spec, round, Duration::ZERO, worker).await.map(|()| txn)
                };
                Done::Committed(self.table.transact(work).await?)
            }
            Work::Fill { version, txn, addresses, length } => {
                if self.version.as_ref().is_none_or(|known| known.txn != txn) {
                    self.version = planned_version(&self.table, version, &txn).await?;
                }
                self.fill(addresses, length, worker).await?
            }
            Work::Fold { fields, addresses } => Done::Committed(self.fold(&fields, &addresses).await?),
        };
        let failure = lock(worker).failure.take();
        failure.map_or(Ok(BackfillOutcome { number: task.number, done }), Err)
    }

    async fn fill<F>(
        &self,
        addresses: Range<u64>,
        length: Duration,
        worker: &Mutex<Worker<F>>,
    ) -> Result<Done>
    where
        F: FnMut(&RecordBatch) -> Result<Vec<ArrayRef>>,
    {
        let Some(version) = &self.version else { return Ok(Done::Lost) };
        let (state, edges) = narrow(version, &addresses)?;
        let mut txn = Transaction::new(&self.table.store, Some(state), &Default::default())?;
        let mut spec = self.spec.clone();
        if !edges.is_all() {
            spec.filter = spec.filter.and(edges);
        }
        let mut rest = None;
        let round = async {
            txn.backfill_round(&spec, Round::Shared, length, worker).await?;
            if !lock(worker).finished {
                rest = after_last_row(&txn).await?.map(|next| next..addresses.end);
            }
            Ok(())
        };
        let outcome = round.await;
        match txn.explained(outcome).await {
            Err(error) if error.kind() == ErrorKind::Conflict => return Ok(Done::Lost),
            other => other?,
        }
        if let Some(failure) = lock(worker).failure.take() {
            return Err(failure);
        }
        let staged = Box::new(Staged::of(txn, &version.txn, 0, true)?);
        Ok(Done::Filled { staged, rest })
    }

    async fn fold(&self, fields: &[FieldId], addresses: &Range<u64>) -> Result<Commit> {
        let fold = |txn: Transaction| async move {
            let (mut txn, (state, _)) = (txn.fork("OPTIMIZE"), narrow(&txn.state(), addresses)?);
            let ids = state.segments.all()?.into_iter().map(|segment| segment.id);
            let stacks = ids.flat_map(|id| fields.iter().map(move |&field| (id, field))).collect();
            txn.fold_due(stacks).await.map(|()| txn)
        };
        self.table.transact(fold).await
    }
}

/// A round goes through rows in the order of their addresses, so it stopped after the last one.
async fn after_last_row(txn: &Transaction) -> Result<Option<u64>> {
    let actions = &txn.draft.actions;
    let Some(last) = actions.iter().max_by_key(|action| action.changed_segment()) else { return Ok(None) };
    let covered = txn.rows_covered(std::slice::from_ref(last), |_| true).await?;
    Ok(covered.first().map(|(segment, rows)| {
        RowId::new(*segment, rows.as_ref().and_then(|rows| rows.max()).unwrap_or(u32::MAX)).0 + 1
    }))
}
