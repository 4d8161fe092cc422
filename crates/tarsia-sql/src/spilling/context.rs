//! Contexts for the operators that a spilling join runs by itself.

use std::sync::{Arc, LazyLock};

use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;

use super::Budget;

/// A context for a join whose memory is reserved already, with this much to spare.
pub(super) fn unmetered(context: &TaskContext, row_bytes: usize, spare_bytes: usize) -> Arc<TaskContext> {
    static UNLIMITED: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(Arc::default);
    let context = sized_like(context, row_bytes, UNLIMITED.clone());
    let mut config = context.session_config().clone();
    let array_entries = &mut config.options_mut().execution.perfect_hash_join_small_build_threshold;
    *array_entries = (*array_entries).min(spare_bytes / size_of::<u32>());
    Arc::new(context.with_session_config(config))
}

/// A context for an operator whose inputs run in their own. It has no functions, which only planning needs.
pub(super) fn sized_like(context: &TaskContext, row_bytes: usize, runtime: Arc<RuntimeEnv>) -> TaskContext {
    let config = Budget::of(context.memory_pool()).sized(context.session_config(), row_bytes);
    let (scalar, higher_order, aggregate, window) = Default::default();
    TaskContext::new(None, context.session_id(), config, scalar, higher_order, aggregate, window, runtime)
}
