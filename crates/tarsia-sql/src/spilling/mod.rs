//! Keeping a statement within the memory limit.
//!
//! DataFusion's sorts and aggregates spill by themselves, and share the limit through the [`Pool`].
//! Its hash join does not, so [`SpillJoins`] puts each inside one that does. What the pool does
//! not count, the batches in flight, is kept small by [`sized_for`].

mod bucket;
mod context;
mod join;
mod machine;
mod nearby;
mod order;
mod pairs;
mod pool;
mod widths;

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::prelude::SessionConfig;
use futures::future::try_join_all;
pub(crate) use join::SpillJoins;
pub(crate) use machine::available_memory;
pub(crate) use pool::Pool;
pub(crate) use widths::{made_bytes, read_bytes};

/// Far below the 2 GiB that a column of text can hold, since the rows' size is only an estimate.
const MOST_BATCH_BYTES: usize = 16 << 20;

/// The shares of a memory limit, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(pub usize);

impl Budget {
    pub fn of(pool: &Arc<dyn MemoryPool>) -> Self {
        match pool.memory_limit() {
            MemoryLimit::Finite(bytes) => Self(bytes),
            _ => Self(usize::MAX),
        }
    }

    /// For the rows that a write holds.
    pub fn write_buffer(self) -> usize {
        self.0 / 4
    }

    /// For a stream that a caller hands over.
    pub fn spool(self) -> usize {
        self.0 / 8
    }

    /// What sorts and aggregates may divide among themselves, whatever else runs.
    fn spillers(self) -> usize {
        self.0 / 3
    }

    /// No operator spills while all together hold less than this.
    fn operators(self) -> usize {
        self.0 / 2
    }

    /// A join this small stays in memory whatever else runs.
    fn small_join(self) -> usize {
        self.0 / 32
    }

    /// For a join that has spilled.
    fn spilled_join(self) -> usize {
        self.0 / 4
    }

    /// The settings, with batches that suit this limit and rows of this size.
    pub fn sized(self, config: &SessionConfig, row_bytes: usize) -> SessionConfig {
        let rows = ((self.0 / 64).min(MOST_BATCH_BYTES) / row_bytes.max(1)).clamp(1, config.batch_size());
        // Each partition of a sort sets this aside before it starts.
        let for_merging = config.options().execution.sort_spill_reservation_bytes;
        let for_merging = for_merging.min(self.0 / 8 / config.target_partitions());
        config.clone().with_batch_size(rows).with_sort_spill_reservation_bytes(for_merging)
    }
}

/// The context, with batches that suit its limit and rows of this size.
pub(crate) fn sized_for(context: TaskContext, row_bytes: usize) -> Arc<TaskContext> {
    let config = Budget::of(context.memory_pool()).sized(context.session_config(), row_bytes);
    Arc::new(context.with_session_config(config))
}

/// Runs pieces of work, on threads of their own if there are several.
async fn in_parallel<T: Send + 'static>(
    work: impl ExactSizeIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    if work.len() == 1 {
        return try_join_all(work).await;
    }
    let failed = |error| DataFusionError::ExecutionJoin(Box::new(error));
    try_join_all(
        work.map(|work| async move { SpawnedTask::spawn(work).join_unwind().await.map_err(failed)? }),
    )
    .await
}
