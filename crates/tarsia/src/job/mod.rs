//! Writes that many processes share: planned once, written anywhere, and committed once.
//!
//! A task writes its files as any transaction does, but hands back a description of them instead of
//! committing. Only the files of the descriptions that reach the commit become part of the table,
//! so a task may fail, be killed or run twice. The commit is a transaction on the planned version,
//! and meets whatever was committed since under the usual conflict rules.
//!
//! The commit carries the job's id as its request id, so it too may be repeated. For that reason
//! nothing here deletes a file that a task has handed in. Vacuum does: its name holds the planned
//! version.

mod backfill;
mod merge;
mod pass;
mod staged;
mod task;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
pub use backfill::BackfillJob;
use serde::{Deserialize, Serialize};
pub use staged::Staged;
pub use task::{BackfillOutcome, BackfillTask, BackfillWorker};
use tokio::sync::OnceCell;

use crate::format::{Action, State};
use crate::snapshot::{Read, Scope};
use crate::{Commit, Error, ErrorKind, NewColumn, Overwrite, Result, Table, TableSpec, Transaction, log};

/// What a [`Job`] does with its tasks' rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobMode {
    /// Makes a table of them, and fails if there is one.
    Create,
    /// Adds them.
    Append,
    /// Adds them to a table that has no rows, and fails if it has or gets any.
    Fill,
    /// Replaces every row.
    Overwrite,
    /// Replaces the partitions that they belong to.
    OverwritePartitions,
    /// Replaces every row, and the columns too.
    Replace,
    /// Sets columns of existing rows.
    Update,
}

/// What [`Table::plan_job`] plans.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobSpec {
    /// What is done with the rows.
    pub mode: JobMode,
    /// The table to create if there is none. [`JobMode::Replace`] takes its columns from it.
    pub table: Option<TableSpec>,
    /// Columns that the same commit adds, unless the table has them.
    pub add_columns: Vec<NewColumn>,
    /// The columns that identify a row to the user, for an update's errors to show.
    pub keys: Vec<String>,
    /// The version that the rows were computed from, if it may be older than the latest.
    /// An overwrite then fails, rather than lose what was written since.
    pub read_version: Option<u64>,
    /// See [`Transaction::set_request_id`].
    pub request_id: Option<String>,
}

impl JobSpec {
    /// A job on a table that exists.
    pub fn new(mode: JobMode) -> Self {
        Self { mode, table: None, add_columns: vec![], keys: vec![], read_version: None, request_id: None }
    }
}

/// All that another process needs to take part in a [`Job`]. It grows with the table's columns,
/// and not with its rows or segments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobPlan {
    id: String,
    request_id: Option<String>,
    mode: JobMode,
    keys: Vec<String>,
    /// What precedes the tasks' changes: the table's creation, or new columns.
    setup: Vec<Action>,
    /// The planned version after the setup, without its contents.
    outline: Arc<State>,
}

/// One process's part in a write that many share.
///
/// Plan it with [`Table::plan_job`], and give its [`JobPlan`] to [`Table::join_job`] elsewhere. Each
/// task writes between [`Job::begin`] and [`Job::stage`]. Then one process calls [`Job::commit`].
#[derive(Debug)]
pub struct Job {
    table: Table,
    plan: JobPlan,
    /// The planned version, which tasks that only add rows never load.
    base: OnceCell<Option<Arc<State>>>,
}

impl Table {
    /// Plans a write on the latest version. The table need not exist, if the spec describes one.
    pub async fn plan_job(&self, spec: &JobSpec) -> Result<Job> {
        let base = match spec.read_version {
            Some(version) => Some(self.snapshot_at(version).await?.state),
            None if spec.table.is_some() => self.refresh().await?,
            None => Some(self.existing().await?),
        };
        let mut txn = Transaction::new(&self.store, base.clone(), &self.latest)?;
        spec.request_id.iter().for_each(|id| txn.set_request_id(id));
        let (state, is_repeat) = (txn.state(), txn.already_committed(&txn.base()).is_some());
        match (&spec.table, spec.mode) {
            (Some(table), _) if !state.exists() => {
                if self.store.storage.is_remote() {
                    log::check_put_if_absent(&self.store).await?;
                }
                txn.create(table)?;
            }
            (Some(table), JobMode::Replace) => {
                let kept = TableSpec::replacing(&txn.snapshot(), &Schema::empty());
                txn.create(&TableSpec { columns: table.columns.clone(), ..kept })?;
            }
            (None, JobMode::Replace) => return Err(Error::invalid("replacing the columns needs new ones")),
            (_, JobMode::Create) if !is_repeat => {
                return Err(Error::invalid(format!("table {:?} already exists", state.name)));
            }
            (_, JobMode::Fill) if !is_repeat && state.live_rows() > 0 => {
                return Err(Error::invalid(format!("table {:?} is not empty", state.name)));
            }
            _ => {}
        }
        let is_new = |column: &&NewColumn| txn.draft.state.schema().find(column.field().name()).is_none();
        let added: Vec<_> = spec.add_columns.iter().filter(is_new).cloned().collect();
        txn.add_columns(&added)?;
        let outline = State {
            segments: Default::default(),
            tags: Default::default(),
            row_maps: Vec::new(),
            requests: Arc::default(),
            ..State::clone(&txn.draft.state)
        };
        let plan = JobPlan {
            id: self.store.new_id(),
            request_id: spec.request_id.clone(),
            mode: spec.mode,
            keys: spec.keys.clone(),
            setup: txn.draft.actions.clone(),
            outline: Arc::new(outline),
        };
        Ok(Job { table: self.clone(), plan, base: OnceCell::new_with(Some(base)) })
    }

    /// Takes part in a job that was planned on this table elsewhere. It reads nothing yet.
    pub fn join_job(&self, plan: JobPlan) -> Job {
        Job { table: self.clone(), plan, base: OnceCell::new() }
    }
}

impl Job {
    /// What to send to other processes.
    pub fn plan(&self) -> &JobPlan {
        &self.plan
    }

    /// The table's columns, as the commit will leave them.
    pub fn schema(&self) -> SchemaRef {
        self.plan.outline.schema().to_arrow()
    }

    /// Starts a task: a transaction in which to update rows if that is the job's mode, and else to
    /// append them. End it with [`Self::stage`].
    pub async fn begin(&self) -> Result<Transaction> {
        match self.plan.mode {
            JobMode::Update => self.on_base().await,
            _ => Transaction::new(&self.table.store, Some(self.plan.outline.clone()), &Default::default()),
        }
    }

    /// Ends a task. Its files stay, for the commit or else for a vacuum.
    pub fn stage(&self, task: Transaction) -> Result<Staged> {
        let updates = self.plan.mode == JobMode::Update;
        Staged::of(task, &self.plan.id, if updates { self.plan.setup.len() } else { 0 }, updates)
    }

    /// Makes one version of what the tasks staged: one attempt of each. A result that is given twice
    /// counts once. If the job is already committed, this returns that version.
    pub async fn commit(&self, staged: Vec<Staged>) -> Result<Commit> {
        let (plan, staged) = (&self.plan, Staged::union(&self.plan.id, staged)?);
        let request = plan.request_id.as_ref().unwrap_or(&plan.id);
        let mut on_latest =
            Transaction::new(&self.table.store, self.table.refresh().await?, &self.table.latest)?;
        on_latest.set_request_id(request);
        if let Some(earlier) = on_latest.already_committed(&on_latest.base()) {
            return Ok(earlier);
        }

        let txn = self.on_base().await?;
        let mut txn = txn.fork(self.operation(&txn.base()));
        txn.draft.handed_in = Some(plan.outline.version);
        let segments = staged.segments.iter().map(|segment| (**segment).clone()).collect();
        match plan.mode {
            JobMode::Create | JobMode::Append => {
                txn.draft.report.rows_changed = txn.add_segments(segments)?
            }
            JobMode::Fill | JobMode::Overwrite | JobMode::Replace => {
                txn.replace_rows(segments, &Overwrite::All, None).await?
            }
            JobMode::OverwritePartitions => {
                txn.replace_rows(segments, &Overwrite::WrittenPartitions, None).await?
            }
            JobMode::Update => {
                txn.explained(self.check_disjoint(&txn, &staged).await).await?;
                staged.add_layers_to(&mut txn)?;
                let fields = staged.read.iter().copied().collect();
                if !staged.read.is_empty() {
                    txn.note_read(Read { fields, scope: Scope::Matching(None), row_wise: true });
                }
                (txn.draft.folds, txn.draft.report) = (staged.folds, staged.report);
            }
        }
        // A request id would make a version even of nothing.
        if plan.request_id.is_some() || !txn.draft.actions.is_empty() {
            txn.set_request_id(request);
        }
        txn.publish().await
    }

    fn operation(&self, base: &State) -> &'static str {
        match self.plan.mode {
            _ if !base.exists() => "CREATE",
            JobMode::Create | JobMode::Append | JobMode::Fill => "APPEND",
            JobMode::Overwrite | JobMode::OverwritePartitions | JobMode::Replace => "OVERWRITE",
            JobMode::Update if self.plan.setup.is_empty() => "UPDATE",
            JobMode::Update => "ADD COLUMNS",
        }
    }

    /// A transaction on the planned version, with the setup done.
    async fn on_base(&self) -> Result<Transaction> {
        let outline = &self.plan.outline;
        let load = || async {
            match outline.txn.as_str() {
                "" => Ok(None),
                txn => {
                    let state = planned_version(&self.table, outline.version, txn).await?;
                    state.map(Some).ok_or_else(|| outline.vacuumed())
                }
            }
        };
        let base = self.base.get_or_try_init(load).await?.clone();
        let mut txn = Transaction::new(&self.table.store, base, &self.table.latest)?;
        self.plan.setup.iter().try_for_each(|action| txn.push(action.clone()))?;
        Ok(txn)
    }
}

/// The version that the transaction `txn` made, unless it is gone.
async fn planned_version(table: &Table, version: u64, txn: &str) -> Result<Option<Arc<State>>> {
    let Some(latest) = table.refresh().await?.filter(|latest| latest.oldest <= version) else {
        return Ok(None);
    };
    match log::at(&table.store, &latest, version).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        state => Ok(Some(state?).filter(|state| state.txn == txn)),
    }
}
