//! What a database remembers of a remote store's files: the small parts that must be read before
//! anything else can be asked for. Files never change, so nothing here goes stale.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use quick_cache::sync::Cache;

use crate::{Result, task};

const CAPACITY_BYTES: u64 = 64 << 20;
/// Few, so that the cache has few shards, each with room for a large page map.
const EXPECTED_ENTRIES: usize = 256;
const ENTRY_OVERHEAD_BYTES: usize = 128;

type Key = (String, Range<u64>);

#[derive(Clone)]
struct Size;

impl quick_cache::Weighter<Key, Bytes> for Size {
    fn weight(&self, (path, _): &Key, bytes: &Bytes) -> u64 {
        (path.len() + bytes.len() + ENTRY_OVERHEAD_BYTES) as u64
    }
}

/// Page maps and bitmaps, by file and range. A local database never builds it.
pub(crate) struct RangeCache(LazyLock<Cache<Key, Bytes, Size>>);

impl Default for RangeCache {
    fn default() -> Self {
        Self(LazyLock::new(|| Cache::with_weighter(EXPECTED_ENTRIES, CAPACITY_BYTES, Size)))
    }
}

impl std::fmt::Debug for RangeCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RangeCache")
    }
}

impl RangeCache {
    /// Callers that want the same range at once share one `read`. It runs as a task, since they would
    /// all wait for a first caller that is no longer polled, such as a scan whose reader has paused.
    pub(super) async fn get(
        self: &Arc<Self>,
        key: Key,
        read: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Result<Bytes> {
        if let Some(bytes) = self.0.get(&key) {
            return Ok(bytes);
        }
        // A slice would keep all that was fetched with it.
        let (cache, copy) = (self.clone(), async { Ok(Bytes::copy_from_slice(&read.await?)) });
        task::spawn(async move { cache.0.get_or_insert_async(&key, copy).await }).await
    }

    /// Once something was found damaged, so that its repair is seen.
    pub fn clear(&self) {
        self.0.clear();
    }
}
