//! Loading files into a table.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use tarsia::{Commit, Data, Error, ErrorKind, Result};

use super::SqlTable;
use crate::Layout;
use crate::files::{FileOptions, FileReader};

/// What an import does about its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ImportMode {
    /// Makes the table, and fails if it exists.
    #[default]
    Create,
    /// Adds to its rows.
    Append,
    /// Replaces its rows, or makes it.
    Overwrite,
}

/// What an import did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The version that it made.
    pub commit: Commit,
    /// What was assumed about the files that their owner may not expect.
    pub notes: Vec<String>,
}

impl SqlTable {
    /// Loads files, as one version. Text is read as the table's types, if it exists.
    ///
    /// CSV is parsed once if the types of its first rows hold for all of it. If they do not, what
    /// was written is discarded and the import starts again with types from every row.
    pub fn import<'a>(
        &'a self,
        paths: &'a [PathBuf],
        mut options: FileOptions,
        mode: ImportMode,
        layout: &'a Layout,
    ) -> BoxFuture<'a, Result<Imported>> {
        Box::pin(async move {
            let existing = match (self.snapshot(None).await, mode) {
                (Ok(existing), ImportMode::Create) => {
                    return Err(Error::invalid(format!(
                        "table {:?} already exists: use --mode append or --mode overwrite",
                        existing.name()
                    )));
                }
                (Err(error), _) if error.kind() == ErrorKind::NotFound && mode != ImportMode::Append => None,
                (existing, _) => Some(existing?),
            };
            if let Some(existing) = &existing {
                options.table = existing.schema().fields.iter().map(|field| field.as_ref().clone()).collect();
                if !layout.partition_by.is_empty() {
                    self.check_partition_spec(&layout.partition_by).await?;
                }
            }
            let mut reader = FileReader::guess(paths, options).await?;
            loop {
                let read_failed = Arc::new(AtomicBool::new(false));
                let flag = read_failed.clone();
                // When reading outruns writing nothing ever waits, and the caller could not cancel.
                let batches = reader.stream().then(|batch| async {
                    tokio::task::yield_now().await;
                    batch
                });
                let data = Data::stream(batches.inspect_err(move |_| flag.store(true, Ordering::Relaxed)));
                let outcome = match (&existing, mode) {
                    (None, _) => self.create(&reader.schema(), data, layout, false).await,
                    (_, ImportMode::Append) => self.append(data).await,
                    _ => self.overwrite(data, None, None).await,
                };
                if outcome.is_ok() || !reader.is_guess() || !read_failed.load(Ordering::Relaxed) {
                    return Ok(Imported { commit: outcome?, notes: reader.notes() });
                }
                reader = reader.settled().await?;
            }
        })
    }
}
