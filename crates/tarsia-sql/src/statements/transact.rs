//! Running a write, on its own or between BEGIN and COMMIT.

use std::sync::atomic::Ordering;

use futures::future::BoxFuture;
use tarsia::task::lock;
use tarsia::{Commit, Error, Result, Table, Transaction};

use crate::Session;
use crate::bind::Binder;
use crate::names::same_name;
use crate::syntax::Write;
use crate::transaction::Job;

impl Session {
    /// Runs a write: in the open transaction if there is one, and else as a version of its own.
    pub(crate) fn write<'a>(
        &'a self,
        job: Job,
        request_id: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Commit>> {
        Box::pin(async move {
            let table = self.handle(&job.table)?;
            let Some(explicit) = self.local().transaction.clone() else {
                // A temporary table would forget the id before the job is run again.
                let request_id = request_id.map(String::from).or_else(|| {
                    self.temporary(&job.table).is_none().then(|| self.local().settings.request_id.take())?
                });
                return self.transact(table, request_id, std::slice::from_ref(&job), None).await;
            };
            if self.temporary(&job.table).is_some() || request_id.is_some() {
                self.refuse_in_transaction("a write to a temporary table, or with its own request id,")?;
            } else if let Some(first) =
                lock(&explicit.jobs).first().filter(|first| !same_name(&first.table, &job.table))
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
            let Some(first) = jobs.first() else { return Ok(None) };
            let mut txn = explicit
                .remove(&first.table)
                .ok_or_else(|| Error::invalid("a statement of the transaction is still running"))?;
            let (promised, request_id) = (txn.progress().clone(), self.local().settings.request_id.take());
            if !commit {
                txn.abort().await;
                return Ok(None);
            }
            request_id.iter().for_each(|id| txn.set_request_id(id));
            match txn.commit().await {
                Err(conflict) if conflict.calls_for_rerun() && !explicit.observed.load(Ordering::Relaxed) => {
                    self.transact(self.handle(&first.table)?, request_id, &jobs, Some((&promised, &conflict)))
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
        txn.allow_full_scan(self.allows_full_scan());
        txn.describe(job.write.operation(), &job.text);
        match &job.write {
            // Small appends are frequent, and need no planner.
            Write::Append(data) => txn.append(data.clone()).await,
            write => {
                crate::stack::roomy(
                    Binder { data: job.data.clone(), ..Binder::new(self, &job.parameters) }.apply(write, txn),
                )
                .await
            }
        }
    }
}
