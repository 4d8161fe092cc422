//! The log: version N is the file `_log/N.json`, and whoever creates that file made the version.
//!
//! Everything else here is a shortcut that may be stale, missing or damaged. The hint names a
//! recent version and its checkpoint, so that opening takes two round trips at most and no listing. When a
//! shortcut fails, the log is listed and replayed from the newest checkpoint that works.

mod hint;
mod load;

use std::sync::Arc;

use bytes::Bytes;
pub(crate) use load::{at, latest, recent, version_at};

use crate::format::envelope::{self, Opened};
use crate::format::{Entry, Record, State};
use crate::store::{Put, Store, lacks_put_if_absent};
use crate::{Error, ErrorKind, Result};

pub(crate) const FOLDER: &str = "_log";
const CHECKPOINT_SUFFIX: &str = ".checkpoint.jsonl";
/// The fewest versions between checkpoints.
const CHECKPOINT_INTERVAL: u64 = 32;
/// A checkpoint may write this many segments for each action or fold that it saves its readers.
const SEGMENTS_PER_STEP: usize = 8;
const RECORDS_IN_FLIGHT: usize = 128;
const PUT_ATTEMPTS: u32 = 5;

/// What a file in the log's folder is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogFile {
    Record(u64),
    Checkpoint(u64),
}

impl LogFile {
    pub fn parse(name: &str) -> Option<Self> {
        match name.strip_suffix(CHECKPOINT_SUFFIX) {
            Some(version) => version.parse().ok().map(Self::Checkpoint),
            None => name.strip_suffix(".json")?.parse().ok().map(Self::Record),
        }
    }

    pub fn version(self) -> u64 {
        let (Self::Record(version) | Self::Checkpoint(version)) = self;
        version
    }

    pub fn path(self, store: &Store) -> String {
        store.locate(&match self {
            Self::Record(version) => format!("{FOLDER}/{version}.json"),
            Self::Checkpoint(version) => format!("{FOLDER}/{version}{CHECKPOINT_SUFFIX}"),
        })
    }
}

/// The log's records and checkpoints, each kind in ascending order.
pub(crate) async fn list(store: &Store) -> Result<Vec<LogFile>> {
    let listing = store.storage.list(&store.locate(FOLDER)).await?;
    let mut files: Vec<_> = listing.iter().filter_map(|(name, _)| LogFile::parse(name)).collect();
    files.sort();
    Ok(files)
}

/// A version's file.
pub(crate) struct Stored {
    pub entry: Entry,
    pub bytes: usize,
    writer_features: Vec<String>,
}

impl Stored {
    /// Applies the record to the version before it.
    pub fn apply_to(&self, state: &mut State, store: &Store, version: u64) -> Result<()> {
        let applied = match &self.entry {
            Entry::Commit(record) => state.advance(record),
            Entry::Expired { .. } => {
                Err(Error::corrupt("VACUUM emptied it, and no checkpoint stands in for it"))
            }
        };
        state.writer_features.extend_from_slice(&self.writer_features);
        applied.map_err(|error| error.in_file(&LogFile::Record(version).path(store)))
    }
}

pub(crate) async fn read_entry(store: &Store, version: u64) -> Result<Option<Stored>> {
    let path = LogFile::Record(version).path(store);
    let Some(bytes) = store.storage.get(&path).await? else { return Ok(None) };
    let Opened { body, writer_features } = envelope::open(&bytes).map_err(|error| error.in_file(&path))?;
    if matches!(&body, Entry::Commit(record) if record.version != version) {
        return Err(Error::corrupt("it holds another version").in_file(&path));
    }
    Ok(Some(Stored { entry: body, bytes: bytes.len(), writer_features }))
}

/// Reads a version's file, which must exist.
pub(crate) async fn require_entry(store: &Store, version: u64) -> Result<Stored> {
    read_entry(store, version)
        .await?
        .ok_or_else(|| Error::missing_file(&LogFile::Record(version).path(store)))
}

/// Reads a record, or returns `None` if vacuum has emptied it.
pub(crate) async fn read_record(store: &Store, version: u64) -> Result<Option<(Arc<Record>, usize)>> {
    let stored = require_entry(store, version).await?;
    Ok(match stored.entry {
        Entry::Commit(record) => Some((record, stored.bytes)),
        Entry::Expired { .. } => None,
    })
}

pub(crate) async fn read_checkpoint(store: &Store, version: u64) -> Result<State> {
    let path = LogFile::Checkpoint(version).path(store);
    let bytes = store.storage.get(&path).await?.ok_or_else(|| Error::missing_file(&path))?;
    match State::from_checkpoint(&bytes, &path).map_err(|error| error.in_file(&path))? {
        state if state.version == version => Ok(state),
        _ => Err(Error::corrupt("it holds another version").in_file(&path)),
    }
}

/// Whether the version after `state` gets a checkpoint. Small changes to a large table get them less
/// often, so that their cost per commit stays level, but the records since one take two round trips at most.
pub(crate) fn checkpoint_due(state: &State) -> bool {
    let records = state.version + 1 - state.checkpoint;
    records >= 2 * RECORDS_IN_FLIGHT as u64
        || records >= CHECKPOINT_INTERVAL && state.steps * SEGMENTS_PER_STEP >= state.segments.len()
}

pub(crate) async fn write_checkpoint(store: &Store, state: &State) -> Result<()> {
    let path = LogFile::Checkpoint(state.version).path(store);
    store.storage.put(&path, state.to_checkpoint()?.into(), Put::Replace).await.map(drop)
}

/// Writes the shortcuts to a version just committed. They may fail: the commit stands.
pub(crate) async fn announce(store: &Store, state: &State) {
    if state.checkpoint == state.version && state.version > 0 {
        let _ = write_checkpoint(store, state).await;
    }
    let _ = hint::write(store, state).await;
}

/// Empties a record that no kept version needs, and keeps its number taken.
pub(crate) async fn expire(store: &Store, version: u64) -> Result<()> {
    let txn = match require_entry(store, version).await {
        Ok(stored) => stored.entry.txn().to_owned(),
        Err(error) if error.kind() == ErrorKind::Corrupt => String::new(),
        Err(error) => return Err(error),
    };
    let emptied = envelope::seal(&Entry::Expired { txn })?;
    store.storage.put(&LogFile::Record(version).path(store), emptied.into(), Put::Replace).await.map(drop)
}

/// How an attempt to create a version's file ended.
pub(crate) enum Race {
    /// The version is ours and durable. Its file has this many bytes.
    Won(usize),
    /// The version is another writer's, so ours can never appear.
    Lost,
    /// Nothing was written, and nothing will be.
    Refused(Error),
    /// The version may be ours, or become ours later.
    Unknown(Error),
}

pub(crate) async fn append(store: &Store, record: &Arc<Record>) -> Race {
    let bytes = match envelope::seal(&Entry::Commit(record.clone())) {
        Ok(bytes) => Bytes::from(bytes),
        Err(error) => return Race::Refused(error),
    };
    if record.table_id.is_empty()
        && let Err(error) = hint::mark_dropped(store).await
    {
        return Race::Refused(error);
    }
    let path = LogFile::Record(record.version).path(store);
    let mut failure = Error::storage(format!("{path} could neither be created nor read"));
    for attempt in 0..PUT_ATTEMPTS {
        match store.storage.put(&path, bytes.clone(), Put::IfAbsent).await {
            Ok(true) => return Race::Won(bytes.len()),
            Ok(false) => {}
            Err(error) if error.kind() == ErrorKind::Unsupported && attempt == 0 => {
                return Race::Refused(error);
            }
            Err(error) => failure = error,
        }
        // A client's own retry can find our first try in place, so even "exists" is not yet a loss.
        match read_entry(store, record.version).await.map(|stored| stored.map(|stored| stored.entry)) {
            Ok(Some(entry)) if entry.txn() != record.txn => return Race::Lost,
            Ok(Some(Entry::Expired { .. })) => return Race::Won(bytes.len()),
            // The put may have failed between naming the file and syncing its folder.
            Ok(Some(_)) => match store.storage.put(&path, bytes.clone(), Put::Replace).await {
                Ok(_) => return Race::Won(bytes.len()),
                Err(error) => failure = error,
            },
            Ok(None) => {}
            Err(error) => failure = error,
        }
        tokio::time::sleep(std::time::Duration::from_millis(2 << attempt)).await;
    }
    Race::Unknown(failure.context(format_args!("version {} may or may not be committed", record.version)))
}

/// Some S3-compatible servers accept put-if-absent and ignore the condition.
pub(crate) async fn check_put_if_absent(store: &Store) -> Result<()> {
    let path = store.locate(&format!("{FOLDER}/probe#{}", store.new_id()));
    store.storage.put(&path, Bytes::new(), Put::IfAbsent).await?;
    let overwrote = store.storage.put(&path, Bytes::new(), Put::IfAbsent).await;
    store.storage.delete(&path).await?;
    if overwrote? { Err(lacks_put_if_absent()) } else { Ok(()) }
}
