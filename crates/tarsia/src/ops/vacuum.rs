//! Deleting what no kept version needs. Nothing else deletes a committed file.
//!
//! Vacuum first commits V, the oldest version to keep. A writer that read an older version sees
//! that commit before it can make its own, and runs again. A file's name holds the version that
//! its writer read. So a file stamped below V that no kept version names can never be committed,
//! however slow its writer is, and no clock is involved.
//!
//! Checkpoints of V and of each older tag are written before any record is emptied, and everything
//! kept is read before anything is deleted. A vacuum that stops halfway only leaves more behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt, stream};

use crate::file::{FOLDERS, stamp_of};
use crate::format::{Action, State};
use crate::log::{self, LogFile};
use crate::store::Store;
use crate::{Error, Result, Transaction};

/// No emptied record is longer.
const EMPTIED_BYTES: u64 = 160;

/// What a vacuum deleted or, in a dry run, would delete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vacuumed {
    /// The table's version afterwards.
    pub version: u64,
    /// The oldest untagged version that can still be read.
    pub oldest_version: u64,
    /// The path in the table and the size of each data file.
    pub files: Vec<(String, u64)>,
}

impl Vacuumed {
    /// The files' total size.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, size)| size).sum()
    }
}

impl Transaction {
    pub(crate) async fn expire(&mut self, retain: Duration) -> Result<()> {
        let base = self.base();
        let oldest = oldest_to_keep(self.store(), &base, retain).await?;
        self.perform("VACUUM", (oldest > base.oldest).then_some(Action::Expire(oldest)))
    }

    pub(crate) fn drop_table(&mut self) -> Result<()> {
        self.perform("DROP", [Action::Drop, Action::Expire(self.base().version + 1)])
    }
}

/// The version that was the latest `retain` ago. With no retention it is vacuum's own.
pub(crate) async fn oldest_to_keep(store: &Store, latest: &State, retain: Duration) -> Result<u64> {
    if retain.is_zero() {
        return Ok(latest.version + 1);
    }
    let cutoff = store.storage.now().saturating_sub(retain.as_micros().try_into().unwrap_or(i64::MAX));
    Ok(log::version_at(store, latest, cutoff).await?.unwrap_or(latest.oldest))
}

/// The data files that would go if `oldest` were the oldest kept version.
pub(crate) async fn garbage(store: &Store, latest: &Arc<State>, oldest: u64) -> Result<Vacuumed> {
    // Row maps lead from a kept version to the latest, which alone translates addresses.
    let first_kept = roots(latest, oldest)[0];
    let mut needed: HashSet<_> = latest
        .row_maps
        .iter()
        .filter(|map| map.version > first_kept)
        .map(|map| map.file.path.clone())
        .collect();
    for version in roots(latest, oldest.min(latest.version)) {
        let root = log::at(store, latest, version).await?;
        needed.extend(
            root.segments
                .all()?
                .into_iter()
                .flat_map(|segment| segment.files())
                .map(|(path, _)| path.clone()),
        );
    }
    let records = stream::iter(oldest + 1..=latest.version).map(|version| log::read_record(store, version));
    let mut records = records.buffered(store.read_ahead()).boxed();
    while let Some(record) = records.try_next().await? {
        let (record, _) = record.ok_or_else(|| Error::conflict("another VACUUM got further meanwhile"))?;
        needed.extend(record.files().into_iter().map(|(path, _)| path.clone()));
    }

    let mut files = Vec::new();
    for folder in FOLDERS {
        let listing = store.storage.list(&store.locate(folder)).await?;
        let old = listing.into_iter().filter(|(name, _)| stamp_of(name).is_some_and(|stamp| stamp < oldest));
        files.extend(
            old.map(|(name, size)| (format!("{folder}/{name}"), size))
                .filter(|(path, _)| !needed.contains(path.as_str())),
        );
    }
    files.sort();
    Ok(Vacuumed { version: latest.version, oldest_version: oldest, files })
}

/// The kept versions that no kept record leads to, in ascending order.
fn roots(latest: &State, oldest: u64) -> Vec<u64> {
    let tagged = latest.tags.values().copied().filter(|&version| version < oldest);
    tagged.chain([oldest]).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Deletes what the versions that `latest` keeps do not need.
pub(crate) async fn sweep(store: &Store, latest: &Arc<State>) -> Result<Vacuumed> {
    let (oldest, roots) = (latest.oldest, roots(latest, latest.oldest));
    let vacuumed = garbage(store, latest, oldest).await?;
    if oldest == 0 {
        return Ok(vacuumed);
    }
    for &version in &roots {
        if log::read_checkpoint(store, version).await.is_err() {
            log::write_checkpoint(store, &*log::at(store, latest, version).await?).await?;
        }
    }

    let mut doomed: Vec<_> = vacuumed.files.iter().map(|(path, _)| store.locate(path)).collect();
    let mut expired = Vec::new();
    for (name, size) in store.storage.list(&store.locate(log::FOLDER)).await? {
        let (real_name, is_staging) =
            name.split_once('#').map_or((name.as_str(), false), |(real_name, _)| (real_name, true));
        let path = store.locate(&format!("{}/{name}", log::FOLDER));
        match LogFile::parse(real_name).filter(|file| file.version() < oldest) {
            Some(_) if is_staging => doomed.push(path),
            Some(LogFile::Checkpoint(version)) if !roots.contains(&version) => doomed.push(path),
            Some(LogFile::Record(version)) if size > EMPTIED_BYTES => expired.push(version),
            _ => {}
        }
    }
    let at_once = store.read_ahead().max(16);
    stream::iter(expired)
        .map(Ok)
        .try_for_each_concurrent(at_once, |version| log::expire(store, version))
        .await?;
    let delete = |path: String| async move { store.storage.delete(&path).await };
    stream::iter(doomed).map(Ok).try_for_each_concurrent(at_once, delete).await?;
    Ok(vacuumed)
}
