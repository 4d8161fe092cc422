//! Reading a table's own local files, which never change: by mapping them, unless little is wanted.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::OnceCell;

use super::Source;
use super::copied::Copied;
use super::disk::failed;
use crate::Result;

/// A smaller file, or read, is cheaper to copy than to map.
const MAP_FROM_BYTES: u64 = 128 << 10;
const LARGE_BYTES: u64 = 16 << 20;
/// How much is copied from a large file before it is mapped, and the least that a range counts for.
const COPIED_BYTES: u64 = 1 << 20;
const RANGE_BYTES: u64 = 4 << 10;
/// Less is unmapped sooner than it is handed to another thread.
const SLOW_UNMAP_BYTES: usize = 1 << 20;

pub(super) fn open(file: Copied) -> Result<Arc<dyn Source>> {
    Ok(match file.size {
        ..MAP_FROM_BYTES => Arc::new(file.copy(&file.open()?, &(0..file.size))?),
        MAP_FROM_BYTES..LARGE_BYTES => Arc::new(map(&file)?),
        _ => Arc::new(Large { file, mapped: OnceCell::new(), asked: 0.into() }),
    })
}

fn map(file: &Copied) -> Result<Bytes> {
    // SAFETY: a table's files never change once written, and a mapping outlives deletion.
    let mapping = unsafe { memmap2::Mmap::map(&file.open()?) }.map_err(|error| failed(&file.path, error))?;
    Ok(Bytes::from_owner(Mapping(Some(mapping))))
}

/// A few reads from a large file lie far apart, where touching a mapping costs more than a copy.
struct Large {
    file: Copied,
    mapped: OnceCell<Bytes>,
    asked: AtomicU64,
}

#[async_trait]
impl Source for Large {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let cost: u64 = ranges.iter().map(|range| (range.end - range.start).max(RANGE_BYTES)).sum();
        let is_small = !self.mapped.initialized() && cost < MAP_FROM_BYTES;
        if is_small && self.asked.fetch_add(cost, Ordering::Relaxed) + cost <= COPIED_BYTES {
            return self.file.read(ranges).await;
        }
        self.mapped.get_or_try_init(|| async { map(&self.file) }).await?.read(ranges).await
    }
}

/// Unmapping runs on one core, and would be a tenth of a scan's time, so no caller waits for it.
struct Mapping(Option<memmap2::Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(mapping) = self.0.take_if(|mapping| mapping.len() >= SLOW_UNMAP_BYTES)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { drop(mapping) });
        }
    }
}
