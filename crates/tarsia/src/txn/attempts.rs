//! Deciding whether work that met a conflict runs again, and when.

use std::time::Duration;

use super::Commit;
use crate::store::Store;
use crate::{Error, ErrorKind, Result};

/// How often conflicts may make work run, before the last one is returned.
const MAX_ATTEMPTS: u32 = 1000;

/// The runs of one piece of work.
#[derive(Default)]
pub(crate) struct Attempts {
    count: u32,
    last_conflict: Option<Error>,
}

impl Attempts {
    /// Takes one run's outcome. `None` means that it is time for another.
    pub async fn settle(&mut self, store: &Store, outcome: Result<Commit>) -> Result<Option<Commit>> {
        self.count += 1;
        match (outcome, self.last_conflict.take()) {
            (Ok(commit), _) => Ok(Some(Commit { attempts: self.count, ..commit })),
            (Err(error), _) if error.calls_for_rerun() && self.count < MAX_ATTEMPTS => {
                self.last_conflict = Some(error);
                back_off(store, self.count).await;
                Ok(None)
            }
            (Err(error), Some(cause)) if error.kind() == ErrorKind::Conflict => Err(error.context(cause)),
            (Err(error), _) => Err(error),
        }
    }
}

/// Waits for a random time that grows with the number of failures, so that writers spread out.
pub(super) async fn back_off(store: &Store, failures: u32) {
    if failures > 0 {
        let longest_micros = 1000u64 << failures.min(8);
        let micros = u64::from(store.storage.unique_id() as u32) % longest_micros;
        tokio::time::sleep(Duration::from_micros(micros)).await;
    }
}
