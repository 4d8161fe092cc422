//! Running the engine from a Python thread, and Python from within the engine.

use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::process::runtime;

/// Runs `call` without the GIL, until it ends or a signal handler raises.
pub(crate) fn run<T: Send>(
    py: Python<'_>,
    call: impl Future<Output = tarsia::Result<T>> + Send,
) -> PyResult<T> {
    let mut signal = Ok(());
    let outcome = py.detach(|| {
        let interrupted = || {
            signal = in_python(|py| py.check_signals()).unwrap_or(Ok(()));
            signal.is_err()
        };
        let outcome = tarsia_cli::watch(runtime()?, call, interrupted);
        outcome.unwrap_or_else(|| Err(tarsia::Error::invalid("the call was interrupted")))
    });
    // Also after a commit that could no longer be stopped, or a loop of writes would miss Ctrl-C.
    signal?;
    outcome.or_raise()
}

/// Runs Python code from async code. It may block, and may call Tarsia again. `None` if the
/// interpreter is shutting down. Yield afterwards, which renews Tokio's budget for the task.
pub(crate) fn in_python<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    tokio::task::block_in_place(|| Python::try_attach(work))
}
