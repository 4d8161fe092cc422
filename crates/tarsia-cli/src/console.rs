//! The runtime that every subcommand works on, and Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use crate::report::{Outcome, Stop};
use crate::watch::{runtime, watch_with_bar};

/// How long a cancelled call may take to delete what it wrote.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Console {
    runtime: Runtime,
    /// Whether a call is running, which Ctrl-C cancels. At any other time it ends the process.
    busy: Arc<AtomicBool>,
    interrupted: Arc<AtomicBool>,
}

impl Console {
    pub fn new() -> Outcome<Self> {
        let console = Self { runtime: runtime()?, busy: Arc::default(), interrupted: Arc::default() };
        let (busy, interrupted) = (console.busy.clone(), console.interrupted.clone());
        console.runtime.spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() {
                // A second Ctrl-C is for a call that does not stop.
                if !busy.load(Ordering::SeqCst) || interrupted.swap(true, Ordering::SeqCst) {
                    std::process::exit(130);
                }
            }
        });
        Ok(console)
    }

    pub fn call<T>(&self, call: impl Future<Output = tarsia::Result<T>>) -> Outcome<T> {
        self.call_with_bar(call, || None)
    }

    pub fn call_with_bar<T>(
        &self,
        call: impl Future<Output = tarsia::Result<T>>,
        fraction: impl Fn() -> Option<f64>,
    ) -> Outcome<T> {
        let interrupted = || self.interrupted.swap(false, Ordering::SeqCst);
        let outcome = self.cancellable(|| {
            if interrupted() { None } else { watch_with_bar(&self.runtime, call, interrupted, fraction) }
        });
        if outcome.is_none() {
            self.settle();
        }
        Ok(outcome.ok_or(Stop::Interrupted)??)
    }

    /// Makes Ctrl-C cancel the next call of `work`, even if it comes between two.
    pub fn cancellable<T>(&self, work: impl FnOnce() -> T) -> T {
        let was_busy = self.busy.swap(true, Ordering::SeqCst);
        let outcome = work();
        self.busy.store(was_busy, Ordering::SeqCst);
        outcome
    }

    /// Forgets a Ctrl-C that came too late to cancel anything.
    pub fn forget_interrupt(&self) {
        self.interrupted.store(false, Ordering::SeqCst);
    }

    /// Waits for the tasks that an abandoned write leaves to delete its files.
    pub fn settle(&self) {
        let start = Instant::now();
        // One task listens for Ctrl-C. A remote store's connections are tasks too, hence the limit.
        while self.runtime.metrics().num_alive_tasks() > 1 && start.elapsed() < SETTLING_TIME {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
