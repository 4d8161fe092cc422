//! What every subcommand needs: a runtime, Ctrl-C, and ways to end.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount};
use tarsia::{Commit, Database, Error};
use tokio::runtime::Runtime;

use crate::render::escaped;
use crate::watch::watch_with_bar;

/// How long a cancelled call may take to delete what it wrote.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Why a command ends early.
pub(crate) enum Stop {
    Failed(Error),
    Interrupted,
    /// Whoever read our output has had enough.
    PipeClosed,
}

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<arrow::error::ArrowError> for Stop {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::PipeClosed
        } else {
            Self::Failed(Error::storage(error.to_string()))
        }
    }
}

impl Stop {
    /// Tells the user, and returns the exit code.
    pub fn report(self) -> u8 {
        match self {
            Self::Failed(error) => {
                let lines: Vec<_> = error.to_string().lines().map(escaped).collect();
                note(&format!("error: {}", lines.join("\n  ")));
                1
            }
            Self::Interrupted => {
                note("interrupted; the statement changed nothing");
                130
            }
            Self::PipeClosed => 0,
        }
    }
}

/// Writes a line to standard error, which may be closed.
pub(crate) fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub(crate) fn bytes(count: u64) -> String {
    HumanBytes(count).to_string()
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn duration(took: Duration) -> String {
    match took.as_secs_f64() {
        seconds @ ..1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}

/// One line on what a write did.
pub(crate) fn note_commit(commit: &Commit, pending: bool, took: Duration) {
    let mut parts = Vec::new();
    parts.extend(
        (commit.rows_changed > 0 || !commit.columns.is_empty())
            .then(|| format!("{} changed", counted(commit.rows_changed, "row"))),
    );
    parts.extend(
        (commit.rows_unmatched > 0)
            .then(|| format!("{} unmatched", counted(commit.rows_unmatched, "source row"))),
    );
    parts.extend((commit.bytes_written > 0).then(|| format!("{} written", bytes(commit.bytes_written))));
    parts.push(duration(took));
    let version = match commit.bytes_written {
        _ if pending => "not yet committed".into(),
        0 => format!("no change to version {}", commit.version),
        _ => format!("version {}", commit.version),
    };
    note(&format!("{version}: {}", parts.join(", ")));
}

/// Opens a database that is only to be read.
pub(crate) fn existing_database(location: &str) -> Outcome<Database> {
    if is_absent(location) {
        return Err(Error::not_found(format!("there is no database at {location}")).into());
    }
    database(location)
}

/// Opens a database, which need not exist yet. A table's folder would pass for an empty one.
pub(crate) fn database(location: &str) -> Outcome<Database> {
    if let Some(table) = local_path(location).filter(|path| path.join("_log/0.json").is_file()) {
        let around =
            table.parent().filter(|_| table.file_name().is_some()).map_or(table.join(".."), Path::to_owned);
        let around = if around.as_os_str().is_empty() { Path::new(".") } else { &around };
        return Err(
            Error::invalid(format!("{location} is a table: its database is {}", around.display())).into()
        );
    }
    Ok(Database::open(location)?)
}

/// The folder of a local database.
pub(crate) fn local_path(location: &str) -> Option<&Path> {
    (!location.contains("://")).then(|| Path::new(location))
}

pub(crate) fn is_absent(location: &str) -> bool {
    local_path(location).is_some_and(|path| !path.is_dir())
}

pub(crate) struct Console {
    runtime: Runtime,
    /// Whether a call is running, which Ctrl-C cancels. At any other time it ends the process.
    busy: Arc<AtomicBool>,
    interrupted: Arc<AtomicBool>,
}

impl Console {
    pub fn new() -> Outcome<Self> {
        let console = Self { runtime: crate::runtime()?, busy: Arc::default(), interrupted: Arc::default() };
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
