//! Building a version from a checkpoint and the records after it.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::hint::{self, Hint};
use super::{LogFile, RECORDS_IN_FLIGHT, list, read_checkpoint, read_entry, read_record};
use crate::format::State;
use crate::store::Store;
use crate::{Error, ErrorKind, Result};

/// A vacuum that runs meanwhile can take a checkpoint away; the next listing shows a newer one.
const LISTINGS: usize = 16;

/// Where a replay starts.
#[derive(Clone, Copy)]
enum Start<'a> {
    Nothing,
    Checkpoint(u64),
    Known(&'a State),
}

impl Start<'_> {
    fn at_checkpoint(version: u64) -> Self {
        if version == 0 { Self::Nothing } else { Self::Checkpoint(version) }
    }
}

/// Which version is wanted.
#[derive(Clone, Copy)]
enum Goal {
    Exactly(u64),
    /// The latest, which is known to be no older than this.
    AtLeast(u64),
}

/// The latest version, or `None` if the log is empty. `known` saves reading what led to it.
pub(crate) async fn latest(store: &Store, known: Option<&Arc<State>>) -> Result<Option<Arc<State>>> {
    let is_last =
        async { Some(read_entry(store, known?.version + 1).await.is_ok_and(|next| next.is_none())) };
    let (hint, is_last) = futures::join!(hint::read(store), is_last);
    match (hint?, known) {
        (Some(hint), Some(known)) if known.txn == hint.txn && is_last == Some(true) => {
            Ok(Some(known.clone()))
        }
        (hint, _) => follow(store, hint, known).await,
    }
}

/// A version that need not be the latest, but has a table just if the latest has.
pub(crate) async fn recent(store: &Store) -> Result<Option<Arc<State>>> {
    let (hint, was_dropped) = futures::try_join!(hint::read(store), hint::was_ever_dropped(store))?;
    match hint.as_ref().filter(|_| !was_dropped).and_then(|hint| hint.state(store)) {
        Some(state) => Ok(Some(Arc::new(state))),
        None => follow(store, hint, None).await,
    }
}

async fn follow(store: &Store, hint: Option<Hint>, known: Option<&Arc<State>>) -> Result<Option<Arc<State>>> {
    let mut shortcut_failure = None;
    if let Some(hint) = &hint {
        let own = known.is_none_or(|known| known.txn != hint.txn).then(|| hint.state(store)).flatten();
        let start = match (&own, known) {
            (Some(state), _) => Start::Known(state),
            // Any other txn at the known version means that the folder was deleted and made anew.
            (_, Some(known))
                if known.txn == hint.txn || (hint.checkpoint..hint.version).contains(&known.version) =>
            {
                Start::Known(known)
            }
            _ => Start::at_checkpoint(hint.checkpoint),
        };
        match replay(store, start, Goal::AtLeast(hint.version)).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => shortcut_failure = Some(error),
            other => return other.map(|state| Some(Arc::new(state))),
        }
    }
    let files = list(store).await?;
    match files.iter().map(|file| file.version()).chain(hint.map(|hint| hint.version)).max() {
        Some(version) => recover(store, files, Goal::AtLeast(version), shortcut_failure)
            .await
            .map(|state| Some(Arc::new(state))),
        None => Ok(None),
    }
}

/// An earlier version than `latest`, or that one.
pub(crate) async fn at(store: &Store, latest: &Arc<State>, version: u64) -> Result<Arc<State>> {
    if version >= latest.version {
        let unknown =
            || format!("table {:?} has no version {version}; its latest is {}", latest.name, latest.version);
        return if version == latest.version { Ok(latest.clone()) } else { Err(Error::not_found(unknown())) };
    }
    latest.check_kept(version)?;
    let record = if version > latest.oldest { read_record(store, version).await? } else { None };
    let checkpoint = record.map_or(version, |(record, _)| record.checkpoint.max(latest.oldest));
    let start =
        if latest.oldest == 0 { Start::at_checkpoint(checkpoint) } else { Start::Checkpoint(checkpoint) };
    let loaded = match replay(store, start, Goal::Exactly(version)).await {
        Err(error) if error.kind() == ErrorKind::Corrupt => {
            recover(store, list(store).await?, Goal::Exactly(version), Some(error)).await
        }
        other => other,
    };
    if loaded.is_err()
        && let Ok(Some(now)) = self::latest(store, Some(latest)).await
    {
        now.check_kept(version)?;
    }
    loaded.map(Arc::new)
}

/// Tries each checkpoint, newest first, and at last the whole log. If all fail, the error includes
/// what went wrong `earlier`, which alone can name a checkpoint that is lost.
async fn recover(
    store: &Store,
    mut files: Vec<LogFile>,
    goal: Goal,
    earlier: Option<Error>,
) -> Result<State> {
    let mut listings = 1;
    loop {
        let usable = |file: &LogFile| match (*file, goal) {
            (LogFile::Checkpoint(version), Goal::Exactly(wanted)) if version > wanted => None,
            (LogFile::Checkpoint(version), _) => Some(Start::Checkpoint(version)),
            _ => None,
        };
        let mut first_failure = None;
        for start in files.iter().rev().filter_map(usable).chain([Start::Nothing]).collect::<Vec<_>>() {
            match replay(store, start, goal).await {
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    first_failure = first_failure.or(Some(error))
                }
                other => return other,
            }
        }
        let again = list(store).await?;
        if checkpoints(&again) == checkpoints(&files) || listings == LISTINGS {
            let failure = first_failure.unwrap_or_else(|| Error::corrupt("the log cannot be read"));
            return Err(match earlier.filter(|earlier| earlier.to_string() != failure.to_string()) {
                Some(earlier) => failure.context(earlier),
                None => failure,
            });
        }
        (files, listings) = (again, listings + 1);
    }
}

fn checkpoints(files: &[LogFile]) -> &[LogFile] {
    &files[files.partition_point(|file| matches!(file, LogFile::Record(_)))..]
}

async fn replay(store: &Store, start: Start<'_>, goal: Goal) -> Result<State> {
    let first = match start {
        Start::Nothing => 0,
        Start::Checkpoint(version) | Start::Known(&State { version, .. }) => version + 1,
    };
    let (certain, last_asked) = match goal {
        Goal::Exactly(version) => (version, version),
        Goal::AtLeast(version) => (version, version.saturating_add(1).max(first)),
    };
    let entries = futures::stream::iter(first..=last_asked).map(|version| async move {
        match read_entry(store, version).await? {
            None if version <= certain => Err(Error::missing_file(&LogFile::Record(version).path(store))),
            entry => Ok(entry),
        }
    });
    let state = async {
        match start {
            Start::Nothing => Ok(State::default()),
            Start::Checkpoint(version) => read_checkpoint(store, version).await,
            Start::Known(state) => Ok(state.clone()),
        }
    };
    let entries = entries.buffered(RECORDS_IN_FLIGHT).try_collect::<Vec<_>>();
    let (mut state, entries) = futures::try_join!(state, entries)?;
    for (entry, version) in entries.into_iter().zip(first..) {
        let Some(entry) = entry else { return Ok(state) };
        entry.apply_to(&mut state, store, version)?;
    }
    if let Goal::AtLeast(_) = goal {
        while let Some(entry) = read_entry(store, state.version + 1).await? {
            let version = state.version + 1;
            entry.apply_to(&mut state, store, version)?;
        }
    }
    Ok(state)
}

/// The version that was the latest at `time`, unless that is before the oldest kept one.
pub(crate) async fn version_at(store: &Store, latest: &State, time: i64) -> Result<Option<u64>> {
    if time >= latest.time {
        return Ok(Some(latest.version));
    }
    // Versions below `low` are no later than `time`, and `high` is later.
    let (mut low, mut high, mut found) = (latest.oldest, latest.version, None);
    while low < high {
        let middle = low + (high - low) / 2;
        match read_record(store, middle).await? {
            Some((record, _)) if record.time > time => high = middle,
            record => (low, found) = (middle + 1, record.map(|_| middle)),
        }
    }
    Ok(found)
}
