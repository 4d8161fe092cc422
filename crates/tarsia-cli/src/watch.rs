//! Running an engine call from a thread that a person is waiting on.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tarsia::{Error, Monitor, Result};
use tokio::runtime::Runtime;

const TICK: Duration = Duration::from_millis(50);
/// A call that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// Planning recurses on the depth of a statement.
const STACK_BYTES: usize = 16 << 20;

/// A runtime with a worker for each core.
pub fn runtime() -> Result<Runtime> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("tarsia")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    runtime.map_err(|error| Error::storage(format!("threads cannot be started: {error}")))
}

/// Runs `call`, and shows its progress if standard error is a terminal.
///
/// Returns `None`, with nothing committed, once `interrupted` says so. A commit that has begun is
/// waited for instead, and `interrupted` is then not asked again.
pub fn watch<T>(
    runtime: &Runtime,
    call: impl Future<Output = T>,
    mut interrupted: impl FnMut() -> bool,
) -> Option<T> {
    let (monitor, start, mut bar) = (Monitor::default(), Instant::now(), None);
    let outcome = runtime.block_on(async {
        let mut call = Box::pin(monitor.watch(call));
        let mut stopping = false;
        loop {
            if let Ok(done) = tokio::time::timeout(TICK, &mut call).await {
                return Some(done);
            }
            stopping = stopping || interrupted();
            if stopping && monitor.cancel() {
                return None;
            } else if start.elapsed() >= QUIET_TIME {
                show(bar.get_or_insert_with(spinner), &monitor, start);
            }
        }
    });
    bar.iter().for_each(ProgressBar::finish_and_clear);
    outcome
}

fn spinner() -> ProgressBar {
    ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner())
}

fn show(bar: &ProgressBar, monitor: &Monitor, start: Instant) {
    let seconds = start.elapsed().as_secs();
    bar.set_message(match monitor.rows_written() {
        0 => format!("working, {seconds} s"),
        rows => format!("{} rows written, {seconds} s", HumanCount(rows)),
    });
    bar.tick();
}
