//! Running a write, on its own or between BEGIN and COMMIT.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex as SyncMutex};

use futures::future::BoxFuture;
use tarsia::task::lock;
use tarsia::{Commit, Error, Result, Savepoint, Snapshot, Table, Transaction};
use tokio::sync::Mutex;

use crate::bind::Binder;
use crate::syntax::Write;
use crate::{Parameters, Session, Source};

/// A write, with all that it takes to run it again.
#[derive(Clone)]
pub(crate) struct Job {
    pub table: String,
    pub write: Write,
    pub text: String,
    pub parameters: Parameters,
    pub data: HashMap<String, Source>,
}

/// What BEGIN opens. Each table is read at the version that the transaction first saw.
#[derive(Default)]
pub(crate) struct Explicit {
    /// By lower-case name.
    tables: SyncMutex<HashMap<String, Arc<Mutex<Open>>>>,
    /// The writes so far, which are all to one table.
    jobs: SyncMutex<Vec<Job>>,
    /// The table as the running write found it.
    before_write: SyncMutex<Option<Snapshot>>,
    /// Set once the user may have acted on something that a second run could change.
    observed: AtomicBool,
}

struct Open {
    txn: Transaction,
    /// Where a write began that failed or was cancelled.
    unfinished: Option<Savepoint>,
}

impl Open {
    fn settled(&mut self) -> &mut Transaction {
        if let Some(savepoint) = self.unfinished.take() {
            self.txn.roll_back_to(savepoint);
        }
        &mut self.txn
    }
}

impl Explicit {
    async fn open(&self, table: &Table) -> Result<Arc<Mutex<Open>>> {
        let name = table.name().to_lowercase();
        if let Some(open) = lock(&self.tables).get(&name) {
            return Ok(open.clone());
        }
        let open = Open { txn: table.begin().await?, unfinished: None };
        Ok(lock(&self.tables).entry(name).or_insert_with(|| Arc::new(Mutex::new(open))).clone())
    }

    pub async fn snapshot(&self, table: &Table) -> Result<Snapshot> {
        let open = self.open(table).await?;
        // A write holds the lock while it reads its input, which may be waiting for this snapshot.
        let is_this_table = |before: &Snapshot| before.name().to_lowercase() == table.name().to_lowercase();
        let before_write = lock(&self.before_write).clone().filter(is_this_table);
        match before_write {
            Some(before) if open.try_lock().is_err() => Ok(before),
            _ => Ok(open.lock().await.settled().snapshot()),
        }
    }
}

impl Session {
    pub(crate) fn begin(&self) -> Result<()> {
        match &mut self.local().transaction {
            Some(_) => Err(Error::invalid("a transaction is already open")),
            slot => {
                *slot = Some(Arc::default());
                Ok(())
            }
        }
    }

    /// Opens a transaction as BEGIN does, in which writes to `table` go to `txn`. With
    /// [`Self::take_back`] it lets a task of a [`tarsia::Job`] write through SQL.
    pub fn lend(&self, table: &str, txn: Transaction) -> Result<()> {
        self.begin()?;
        let open = Arc::new(Mutex::new(Open { txn, unfinished: None }));
        if let Some(explicit) = &self.local().transaction {
            lock(&explicit.tables).insert(table.to_lowercase(), open);
        }
        Ok(())
    }

    /// Closes the open transaction, and returns its writes to `table` without committing them.
    pub fn take_back(&self, table: &str) -> Result<Transaction> {
        let explicit = self.local().transaction.take();
        let open = explicit.and_then(|explicit| lock(&explicit.tables).remove(&table.to_lowercase()));
        let idle = open.and_then(Arc::into_inner);
        let mut open = idle.ok_or_else(|| Error::invalid("no transaction is open and idle"))?.into_inner();
        open.settled();
        Ok(open.txn)
    }

    pub(crate) fn forbid_replay(&self) {
        self.local().transaction.iter().for_each(|explicit| explicit.observed.store(true, Ordering::Relaxed));
    }

    pub(crate) fn refuse_in_transaction(&self, what: &str) -> Result<()> {
        if self.in_transaction() {
            Err(Error::unsupported(format!("{what} cannot run inside a transaction")))
        } else {
            Ok(())
        }
    }

    /// Runs a write: in the open transaction if there is one, and else as a version of its own.
    pub(crate) fn write<'a>(
        &'a self,
        job: Job,
        request_id: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Commit>> {
        Box::pin(async move {
            let table = self.handle(&job.table)?;
            let Some(explicit) = self.local().transaction.clone() else {
                let request_id =
                    request_id.map(String::from).or_else(|| self.local().settings.request_id.take());
                return self.transact(table, request_id, std::slice::from_ref(&job), None).await;
            };
            if self.temporary(&job.table).is_some() || request_id.is_some() {
                self.refuse_in_transaction("a write to a temporary table, or with its own request id,")?;
            } else if let Some(first) = lock(&explicit.jobs)
                .first()
                .filter(|first| first.table.to_lowercase() != job.table.to_lowercase())
            {
                return Err(Error::unsupported(format!(
                    "a transaction writes to one table, and this one has written to {:?}",
                    first.table
                )));
            }
            let open = explicit.open(&table).await?;
            let mut open = open.lock().await;
            let (before, savepoint) = (open.settled().progress().clone(), open.txn.savepoint());
            open.unfinished = Some(savepoint);
            *lock(&explicit.before_write) = Some(open.txn.snapshot());
            let applied = self.apply(&job, &mut open.txn).await;
            *lock(&explicit.before_write) = None;
            applied?;
            open.unfinished = None;
            lock(&explicit.jobs).push(job);

            let mut done = open.txn.progress().clone();
            done.version = open.txn.snapshot().version();
            done.rows_matched -= before.rows_matched;
            done.rows_changed -= before.rows_changed;
            done.rows_unmatched -= before.rows_unmatched;
            Ok(done)
        })
    }

    /// Does what COMMIT does, under a caller's id that no later write inherits. `None` if the
    /// transaction wrote nothing.
    pub async fn commit(&self, request_id: Option<String>) -> Result<Option<Commit>> {
        if request_id.is_some()
            && self.local().transaction.as_ref().is_some_and(|open| !lock(&open.jobs).is_empty())
        {
            self.local().settings.request_id = request_id;
        }
        self.end(true).await
    }

    /// Ends the open transaction. `None` if it wrote nothing, or is rolled back.
    pub(crate) fn end(&self, commit: bool) -> BoxFuture<'_, Result<Option<Commit>>> {
        Box::pin(async move {
            let explicit =
                self.local().transaction.take().ok_or_else(|| Error::invalid("no transaction is open"))?;
            let jobs = std::mem::take(&mut *lock(&explicit.jobs));
            let Some(open) =
                jobs.first().and_then(|job| lock(&explicit.tables).remove(&job.table.to_lowercase()))
            else {
                return Ok(None);
            };
            let mut open = Arc::into_inner(open)
                .ok_or_else(|| Error::invalid("a statement of the transaction is still running"))?
                .into_inner();
            let (promised, request_id) =
                (open.settled().progress().clone(), self.local().settings.request_id.take());
            if !commit {
                open.txn.abort().await;
                return Ok(None);
            }
            request_id.iter().for_each(|id| open.txn.set_request_id(id));
            match open.txn.commit().await {
                Err(conflict) if conflict.calls_for_rerun() && !explicit.observed.load(Ordering::Relaxed) => {
                    self.transact(
                        self.handle(&jobs[0].table)?,
                        request_id,
                        &jobs,
                        Some((&promised, &conflict)),
                    )
                    .await
                    .map(Some)
                }
                outcome => outcome.map(Some),
            }
        })
    }

    /// A second run stands only if it changes as many rows as the user was told.
    async fn transact(
        &self,
        table: Table,
        request_id: Option<String>,
        jobs: &[Job],
        first_run: Option<(&Commit, &Error)>,
    ) -> Result<Commit> {
        let table = request_id.map_or(table.clone(), |id| table.with_request_id(&id));
        let run = |mut txn: Transaction| async move {
            for job in jobs {
                self.apply(job, &mut txn).await?;
            }
            match first_run {
                Some((promised, conflict)) if promised != txn.progress() => Err(conflict.clone().for_good()),
                _ => Ok(txn),
            }
        };
        table.transact(run).await
    }

    async fn apply(&self, job: &Job, txn: &mut Transaction) -> Result<()> {
        txn.allow_full_scan(self.local().settings.full_scan_allowed);
        txn.describe(job.write.operation(), &job.text);
        match &job.write {
            // Small appends are frequent, and need no planner.
            Write::Append(data) => txn.append(data.clone()).await,
            write => {
                crate::stack::roomy(
                    Binder { data: job.data.clone(), ..self.binder(&job.parameters) }.apply(write, txn),
                )
                .await
            }
        }
    }
}
