//! The hint to a recent version. On an object store, that of a small table holds the version itself.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::format::{State, envelope};
use crate::store::{Put, Store};
use crate::{ErrorKind, Result};

const HINT: &str = "_log/latest.json";
const DROPPED: &str = "_log/dropped";
/// A request for this much takes hardly longer than one for nothing.
const HELD_BYTES: usize = 64 << 10;
/// With more columns and request ids than this, a version is not worth trying.
const HELD_NAMES: usize = 2000;

#[derive(Serialize, Deserialize)]
pub(super) struct Hint {
    pub version: u64,
    pub txn: String,
    pub checkpoint: u64,
    /// A checkpoint of the version, or nothing.
    #[serde(skip)]
    held: Bytes,
}

impl Hint {
    pub fn state(&self, store: &Store) -> Option<State> {
        let state = State::from_checkpoint(&self.held, &store.locate(HINT)).ok()?;
        // Each record since the last checkpoint took a step at least.
        let steps = (self.version - self.checkpoint) as usize;
        (state.version == self.version && state.txn == self.txn).then_some(State { steps, ..state })
    }
}

/// `None` if it is missing or damaged.
pub(super) async fn read(store: &Store) -> Result<Option<Hint>> {
    let path = store.locate(HINT);
    let Some(bytes) = store.storage.get(&path).await? else { return Ok(None) };
    let hint = match envelope::open::<Hint>(&bytes) {
        Err(error) if error.kind() == ErrorKind::Corrupt => return Ok(None),
        opened => opened.map_err(|error| error.in_file(&path))?.body,
    };
    let held = memchr::memchr(b'\n', &bytes).map(|end| bytes.slice(end + 1..)).unwrap_or_default();
    Ok((hint.checkpoint <= hint.version && hint.version < u64::MAX).then_some(Hint { held, ..hint }))
}

pub(super) async fn write(store: &Store, state: &State) -> Result<()> {
    let may_fit = store.storage.is_remote()
        && state.segments.shelves().count() <= 1
        && state.schema().ids().len() + state.requests.len() <= HELD_NAMES;
    let held = may_fit.then(|| state.to_checkpoint()).transpose()?;
    let held = held.filter(|bytes| bytes.len() <= HELD_BYTES).map(Bytes::from);
    let hint = Hint {
        version: state.version,
        txn: state.txn.clone(),
        checkpoint: state.checkpoint,
        held: Bytes::new(),
    };
    let bytes = envelope::seal_with_lines(&hint, held.as_slice())?;
    store.storage.put(&store.locate(HINT), bytes.into(), Put::Hint).await.map(drop)
}

/// Comes before a drop's record. While there is no mark, even a stale hint proves that the table exists.
pub(super) async fn mark_dropped(store: &Store) -> Result<()> {
    store.storage.put(&store.locate(DROPPED), Bytes::new(), Put::Replace).await.map(drop)
}

pub(super) async fn was_ever_dropped(store: &Store) -> Result<bool> {
    Ok(store.storage.get(&store.locate(DROPPED)).await?.is_some())
}
