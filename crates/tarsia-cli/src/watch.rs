//! Running an engine call from a thread that a person is waiting on.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use ::console::{Term, truncate_str};
use indicatif::HumanCount;
use tarsia::{Error, Monitor, Result};
use tokio::runtime::Runtime;

const TICK: Duration = Duration::from_millis(50);
/// A call that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 24;
const SPINNER: [char; 8] = ['⠋', '⠙', '⠸', '⢰', '⣠', '⣄', '⡆', '⠇'];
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
    interrupted: impl FnMut() -> bool,
) -> Option<T> {
    watch_with_bar(runtime, call, interrupted, || None)
}

/// As [`watch`], with a bar whenever `fraction` knows how much is done.
pub(crate) fn watch_with_bar<T>(
    runtime: &Runtime,
    call: impl Future<Output = T>,
    mut interrupted: impl FnMut() -> bool,
    fraction: impl Fn() -> Option<f64>,
) -> Option<T> {
    let (monitor, start, mut shown_on) = (Monitor::default(), Instant::now(), None);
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
            } else if start.elapsed() >= QUIET_TIME && std::io::stderr().is_terminal() && !is_dumb() {
                show(
                    shown_on.get_or_insert_with(Term::buffered_stderr),
                    &monitor,
                    start.elapsed(),
                    fraction(),
                );
            }
            // If `interrupted` blocked in place, Tokio no longer makes the call yield in this poll.
            tokio::task::yield_now().await;
        }
    });
    shown_on.iter().for_each(|terminal| drop(terminal.clear_line().and_then(|()| terminal.flush())));
    outcome
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// The line is left short of the margin, so that the echo of a Ctrl-C does not push it out of reach.
fn show(terminal: &Term, monitor: &Monitor, took: Duration, fraction: Option<f64>) {
    let mark = match fraction {
        Some(fraction) => {
            let filled = (fraction * BAR_WIDTH as f64) as usize;
            format!("{}{} {:.0}%", "█".repeat(filled), "░".repeat(BAR_WIDTH - filled), fraction * 100.0)
        }
        None => SPINNER[(took.as_millis() / 100) as usize % SPINNER.len()].into(),
    };
    let line = match monitor.rows_written() {
        0 => format!("{mark} working, {} s", took.as_secs()),
        rows => format!("{mark} {} rows written, {} s", HumanCount(rows), took.as_secs()),
    };
    let line = truncate_str(&line, usize::from(terminal.size().1).saturating_sub(4), "");
    let _ = terminal.clear_line().and_then(|()| terminal.write_str(&line)).and_then(|()| terminal.flush());
}
