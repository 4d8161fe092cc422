//! Transactions: changes staged against one version, and committed as the next.
//!
//! A transaction writes its files first, under names that nobody else uses, and then tries to
//! create the record of the next version. If another writer got there first, it reads the winners'
//! records and checks them against what it read and wrote (`conflict`). Unless they conflict, it
//! renumbers its new fields and segments (`rebase`) and tries again with the same files.

mod attempts;
mod conflict;
mod publish;
mod rebase;

use std::sync::{Arc, Mutex};

pub(crate) use attempts::Attempts;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::file::Staging;
use crate::format::{Action, Fold, State};
use crate::snapshot::{Read, Reads, Scope};
use crate::store::Store;
use crate::task::lock;
use crate::{Error, Result, Snapshot};

/// The longest statement text that the log keeps.
const STATEMENT_CHARS: usize = 2000;

/// The newest version that a table's handles have seen.
pub(crate) type Latest = Arc<Mutex<Option<Arc<State>>>>;

/// What a write did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commit {
    /// The version that the write made, or the one that it read if it had nothing to do.
    pub version: u64,
    /// Existing rows that the write found to update or delete.
    pub rows_matched: u64,
    /// Rows inserted, updated or deleted. An update counts even if it sets the old value.
    pub rows_changed: u64,
    /// Rows of the write's source that found no row.
    pub rows_unmatched: u64,
    /// The columns that updates set.
    pub columns: Vec<String>,
    /// The bytes of the new data files and the log record.
    pub bytes_written: u64,
    /// How many times the work ran. More than 1 means that conflicts made it run again.
    pub attempts: u32,
}

impl Commit {
    /// Sums up the commits of one job.
    pub(crate) fn add(&mut self, part: &Commit) {
        self.version = self.version.max(part.version);
        self.attempts = self.attempts.max(part.attempts);
        self.rows_matched += part.rows_matched;
        self.rows_changed += part.rows_changed;
        self.rows_unmatched += part.rows_unmatched;
        self.bytes_written += part.bytes_written;
        if self.columns != part.columns {
            let named: HashSet<_> = self.columns.iter().cloned().collect();
            self.columns.extend(part.columns.iter().filter(|name| !named.contains(*name)).cloned());
        }
    }
}

/// Changes to one table, which become one version or none.
///
/// A call that fails leaves the transaction as it was. Dropping it discards its files.
pub struct Transaction {
    pub(crate) staging: Arc<Staging>,
    /// `None` if the table has no log yet.
    base: Option<Arc<State>>,
    latest: Latest,
    reads: Reads,
    full_scan_allowed: bool,
    request: Option<String>,
    pub(crate) draft: Draft,
}

/// Everything that the calls so far have changed.
#[derive(Clone, Default)]
pub(crate) struct Draft {
    /// The base version with the changes applied.
    pub state: Arc<State>,
    pub actions: Vec<Action>,
    pub folds: Vec<Fold>,
    /// Partitions that are replaced, in which any other change is fatal.
    pub overwritten: Vec<Scope>,
    /// Whether it did not see rows that a winner added, and so comes before it in the serial order.
    counts_as_earlier: bool,
    /// The version that other processes read, if they wrote the new files. Those are never deleted here.
    pub handed_in: Option<u64>,
    pub report: Commit,
    operations: Vec<&'static str>,
    statement: Option<(String, String)>,
}

/// A point to roll a [`Transaction`] back to.
pub struct Savepoint(Draft);

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Transaction({:?}, {} actions)", self.draft.state.name, self.draft.actions.len())
    }
}

impl Transaction {
    pub(crate) fn new(store: &Store, base: Option<Arc<State>>, latest: &Latest) -> Result<Self> {
        let state = base.clone().unwrap_or_default();
        if let Some(feature) = state.writer_features.first() {
            let name = &state.name;
            return Err(Error::unsupported(format!(
                "table {name:?} uses the feature {feature:?}: upgrade Tarsia to write to it"
            )));
        }
        Ok(Self {
            staging: Staging::new(store.clone(), state.version),
            base,
            latest: latest.clone(),
            reads: Reads::default(),
            full_scan_allowed: false,
            request: None,
            draft: Draft { state, ..Draft::default() },
        })
    }

    /// The table with this transaction's changes. Whatever is read from it counts as an input of
    /// the transaction, which conflicts with changes to those columns and with new or deleted rows.
    pub fn snapshot(&self) -> Snapshot {
        self.view(false)
    }

    /// Like [`Self::snapshot`], for a read in which each row decides only its own change.
    /// Rows that others add or delete meanwhile are then no conflict.
    pub fn row_wise_snapshot(&self) -> Snapshot {
        self.view(true)
    }

    /// Lifts the table's `require_partition_filter` rule for this transaction.
    pub fn allow_full_scan(&mut self, allowed: bool) {
        self.full_scan_allowed = allowed;
    }

    /// Names the operation and the statement that the history will show.
    pub fn describe(&mut self, operation: &str, statement: &str) {
        let (operation, text) = match self.draft.statement.take() {
            Some((_, earlier)) => ("TRANSACTION", format!("{earlier}; {statement}")),
            None => (operation, statement.to_owned()),
        };
        self.draft.statement = Some((operation.into(), text.chars().take(STATEMENT_CHARS).collect()));
    }

    /// Gives the write an id of the caller's choosing. Of all writes with one id only the first
    /// commits, and the others return its version. A table remembers its last 10,000 ids.
    pub fn set_request_id(&mut self, id: &str) {
        self.request = Some(id.into());
    }

    /// What the calls so far have done. Its version and bytes are known only at commit.
    pub fn progress(&self) -> &Commit {
        &self.draft.report
    }

    /// Counts source rows that the caller's own join found no row for.
    pub fn add_unmatched(&mut self, rows: u64) {
        self.draft.report.rows_unmatched += rows;
    }

    /// Marks the present state, so that later changes can be undone.
    pub fn savepoint(&self) -> Savepoint {
        Savepoint(self.draft.clone())
    }

    /// Undoes the changes since a savepoint of this transaction.
    pub fn roll_back_to(&mut self, savepoint: Savepoint) {
        self.draft = savepoint.0;
    }

    /// Ends the transaction without a commit, and deletes its files.
    pub async fn abort(self) {
        self.staging.discard().await;
    }

    fn view(&self, row_wise: bool) -> Snapshot {
        let reads = Some((self.reads.clone(), row_wise));
        Snapshot {
            store: self.store().clone(),
            state: self.draft.state.clone(),
            reads,
            full_scan_allowed: self.full_scan_allowed,
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.staging.store
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.draft.state.clone()
    }

    pub(crate) fn base(&self) -> Arc<State> {
        self.base.clone().unwrap_or_default()
    }

    pub(crate) fn note_read(&self, read: Read) {
        lock(&self.reads).push(read);
    }

    /// A copy for a call of several steps to work on. On success its draft replaces ours.
    pub(crate) fn fork(&self, operation: &'static str) -> Self {
        let mut draft = self.draft.clone();
        draft.operations.push(operation);
        Self {
            staging: self.staging.clone(),
            base: self.base.clone(),
            latest: self.latest.clone(),
            reads: self.reads.clone(),
            full_scan_allowed: self.full_scan_allowed,
            request: self.request.clone(),
            draft,
        }
    }

    /// Takes over a fork's changes. The calls that the fork made in turn go unnamed.
    pub(crate) fn join(&mut self, mut fork: Self) -> Result<()> {
        fork.draft.operations.truncate(self.draft.operations.len() + 1);
        self.draft = fork.draft;
        Ok(())
    }

    /// The outcome of a call that read files, which a vacuum may have taken from under it.
    pub(crate) async fn explained(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) => self.snapshot().explain(error).await,
            done => done,
        }
    }

    pub(crate) fn push(&mut self, action: Action) -> Result<()> {
        let version = self.base().next_version();
        Arc::make_mut(&mut self.draft.state).apply(&action, version)?;
        self.draft.actions.push(action);
        Ok(())
    }

    /// A call of one step.
    pub(crate) fn perform(
        &mut self,
        operation: &'static str,
        actions: impl IntoIterator<Item = Action>,
    ) -> Result<()> {
        let mut txn = self.fork(operation);
        actions.into_iter().try_for_each(|action| txn.push(action))?;
        self.join(txn)
    }

    /// The earlier commit of this transaction's request id, if `state` knows of one.
    pub(crate) fn already_committed(&self, state: &State) -> Option<Commit> {
        let request = self.request.as_ref()?;
        let (_, version) = state.requests.iter().rev().find(|(id, _)| id == request)?;
        Some(Commit { version: *version, ..Commit::default() })
    }
}
