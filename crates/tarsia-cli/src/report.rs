//! What a command says on standard error: what it did, or why it ended early.

use std::io::{self, Write};
use std::time::Duration;

use tarsia::{Commit, Error};

use crate::text::{bytes, counted, duration, escaped};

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
