//! Running a backfill's rounds in this process, each as a commit.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch};

use crate::ops::backfill::Round;
use crate::ops::worker::Worker;
use crate::task::lock;
use crate::{Backfill, Commit, Error, Monitor, Result, Table};

/// A round lasts a tenth of the time so far, within these limits.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const LONGEST_ROUND: Duration = Duration::from_secs(30);

impl Table {
    /// Calls `function` on the inputs of the rows that are pending, and stores what it returns: one
    /// array for each output. NULL is a result like any other.
    ///
    /// It commits every second or so. If the function fails, or the process dies, another call goes
    /// on from the last commit. The returned [`Commit`] sums up all of them.
    pub async fn backfill(
        &self,
        spec: &Backfill,
        function: impl FnMut(&RecordBatch) -> Result<Vec<ArrayRef>>,
    ) -> Result<Commit> {
        self.check_backfill(spec)?;
        let worker = &Mutex::new(Worker::new(function));
        let (start, mut total) = (Instant::now(), Commit::default());
        for round in std::iter::once(Round::First).chain(std::iter::repeat(Round::Later)) {
            let length = (start.elapsed() / 10).clamp(SHORTEST_ROUND, LONGEST_ROUND);
            let commit = self
                .transact(|mut txn| async move {
                    txn.backfill_round(spec, round, length, worker).await.map(|()| txn)
                })
                .await?;
            Monitor::resume();
            total.add(&commit);
            let mut worker = lock(worker);
            worker.end(commit.attempts > 1)?;
            match worker.failure.take() {
                Some(failure) => return Err(failure),
                None if worker.finished => break,
                None => {}
            }
        }
        Ok(total)
    }

    pub(crate) fn check_backfill(&self, spec: &Backfill) -> Result<()> {
        if self.request.is_some() || spec.batch_rows == 0 || spec.commit_rows == 0 {
            return Err(Error::invalid(
                "a backfill needs batches of at least one row, and takes no request id: running it again is always safe",
            ));
        } else if spec.outputs.is_empty() {
            return Err(Error::invalid("a backfill needs a column to fill"));
        }
        Ok(())
    }
}
