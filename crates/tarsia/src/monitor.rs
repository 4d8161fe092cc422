//! Watching and cancelling a running call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use crate::{Error, Result};

const WORKING: u8 = 0;
const COMMITTING: u8 = 1;
const CANCELLED: u8 = 2;

tokio::task_local! {
    static CURRENT: Monitor;
}

/// Shows how far a call has come, and lets another thread stop it before it commits.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    rows: AtomicU64,
    phase: AtomicU8,
}

impl Monitor {
    /// Runs `call`, reporting to this monitor.
    pub async fn watch<T>(&self, call: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), call).await
    }

    /// Rows written so far.
    pub fn rows_written(&self) -> u64 {
        self.0.rows.load(Ordering::Relaxed)
    }

    /// Forbids a commit. After `true` the call can be dropped and has committed nothing.
    /// After `false` a commit is under way or done, so wait for the call to learn its outcome.
    pub fn cancel(&self) -> bool {
        self.enter(CANCELLED)
    }

    fn enter(&self, phase: u8) -> bool {
        let swap = self.0.phase.compare_exchange(WORKING, phase, Ordering::SeqCst, Ordering::SeqCst);
        swap.is_ok() || swap == Err(phase)
    }

    pub(crate) fn add_rows(rows: usize) {
        let _ = CURRENT.try_with(|monitor| monitor.0.rows.fetch_add(rows as u64, Ordering::Relaxed));
    }

    pub(crate) fn begin_commit() -> Result<()> {
        match CURRENT.try_with(|monitor| monitor.enter(COMMITTING)) {
            Ok(false) => Err(Error::invalid("the call was cancelled")),
            _ => Ok(()),
        }
    }

    /// Makes the call cancellable again, when it goes on after an attempt to commit.
    pub(crate) fn resume() {
        let _ = CURRENT.try_with(|monitor| monitor.0.phase.store(WORKING, Ordering::SeqCst));
    }
}
