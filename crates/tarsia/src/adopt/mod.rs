//! Making a table of Parquet files where they lie: one segment for each file that has rows.

mod columns;
mod hive;
mod listing;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Schema as ArrowSchema;
use columns::Declared;
use futures::{StreamExt, TryStreamExt, stream};
use listing::Listed;

use crate::file::{Foreign, Staging};
use crate::format::{Layer, Literal, Segment, State, types};
use crate::{Commit, Database, Error, ErrorKind, Monitor, PartitionBy, Result, TableSpec, Transaction, task};

impl Database {
    /// Creates a table of a Parquet file, or of all those in and below a folder, without copying or
    /// changing them. Folders named `key=value` become partitions.
    ///
    /// `location` is on the same disk or in the same bucket as the database. Every file is read
    /// once. Nothing here ever deletes one, and a read that finds one changed or gone fails.
    pub async fn adopt(&self, name: &str, location: &str) -> Result<Commit> {
        let store = self.table_unchecked(name)?.store;
        let (root, files) = listing::list(&*store.storage, location).await?;
        let declared = task::map_ordered(stream::iter(files.clone()).map(Ok), store.read_ahead(), |file| {
            let (storage, path) = (store.storage.clone(), file.path.clone());
            blaming(path, async move {
                Declared::of(&Foreign::open(&*storage, &file.path, file.size).await?).await
            })
        });
        let declared: Vec<_> = declared.boxed().try_collect().await?;
        let mut fields = columns::unite(&files, declared)?;
        let partitions = hive::partitions(&files, &mut fields)?;

        let mut spec = TableSpec::new(name, &ArrowSchema::new(fields));
        spec.partition_by = partitions.keys.into_iter().map(PartitionBy::Value).collect();
        let files: Vec<_> = files.into_iter().zip(partitions.values).collect();
        self.create_table_with(&spec, |mut txn| {
            txn.describe("ADOPT", &root);
            add_files(txn, files.clone())
        })
        .await
    }

    /// A table that has adopted the local file at this canonical path, and has a version that needs it.
    pub async fn adopter(&self, path: &str) -> Result<Option<String>> {
        if self.storage.is_remote() {
            return Ok(None);
        }
        for name in self.table_names().await? {
            let table = self.table_unchecked(&name)?;
            let latest = table.snapshot().await?;
            // A file is adopted by a table's first version, which can follow a drop. If it is in
            // none of these, it is in no kept version.
            let oldest = latest.state.oldest;
            let mut versions = BTreeSet::from([oldest, latest.version().min(oldest + 1), latest.version()]);
            versions.extend(latest.tags().values());
            for version in versions {
                let files = match table.snapshot_at(version).await {
                    Err(dropped) if dropped.kind() == ErrorKind::NotFound => continue,
                    snapshot => snapshot?.files()?,
                };
                if files.iter().any(|file| file.path == path) {
                    return Ok(Some(name));
                }
            }
        }
        Ok(None)
    }
}

async fn add_files(mut txn: Transaction, files: Vec<(Listed, Vec<Literal>)>) -> Result<Transaction> {
    let (staging, state) = (txn.staging.clone(), txn.state());
    // The columns of a file are spread over the cores too. Several files at once hide their syncs.
    let mapped = task::map_ordered(
        stream::iter(files).map(Ok),
        task::cores().clamp(2, 8),
        move |(file, partition)| {
            blaming(file.path.clone(), segment_of(staging.clone(), state.clone(), file, partition))
        },
    );
    let (mut mapped, mut segments) = (mapped.boxed(), Vec::new());
    while let Some(segment) = mapped.try_next().await? {
        Monitor::add_rows(segment.as_ref().map_or(0, |segment| segment.rows as usize));
        segments.extend(segment);
    }
    drop(mapped);
    txn.draft.report.rows_changed += txn.add_segments(segments)?;
    Ok(txn)
}

/// Names the file in an error. As it belongs to no table yet, its faults are bad input.
async fn blaming<T: Send + 'static>(
    path: Arc<str>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    task::spawn(work).await.map_err(|error| {
        let kind = if error.kind() == ErrorKind::Corrupt { ErrorKind::InvalidInput } else { error.kind() };
        Error::new(kind, format!("cannot adopt {path}: {error}"))
    })
}

async fn segment_of(
    staging: Arc<Staging>,
    state: Arc<State>,
    listed: Listed,
    partition: Vec<Literal>,
) -> Result<Option<Segment>> {
    let file = Foreign::open(&*staging.store.storage, &listed.path, listed.size).await?;
    if file.rows() == 0 {
        return Ok(None);
    }
    let mut columns = Vec::new();
    for (column, own) in file.fields.iter().enumerate() {
        let field = state.field(own.name())?;
        let own = types::stored(&types::normalize(own.data_type())?);
        let in_micros = file.in_micros(column, &own).filter(|micros| *micros == field.stored_type());
        columns.push((field.id, (column, in_micros.unwrap_or(own))));
    }
    columns.sort_by_key(|(id, _)| *id);
    let (ids, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let (base, stats) = file.map(&staging, &columns).await?;
    let sources = state.definition.partition_by.iter().filter_map(|part| part.source);
    let constants = partition.iter().map(|value| Arc::new(vec![Layer::Constant(value.clone())]));
    let layers = sources.zip(constants).collect();
    let segment = Segment::new(base, file.rows(), ids.into_iter().collect(), stats.into_iter(), partition);
    Ok(Some(Segment { layers, ..segment }))
}
