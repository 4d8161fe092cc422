//! Reading a table's own local files, which never change: by mapping them, unless little is wanted.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;

use super::Source;
use crate::Result;

/// Smaller files are cheaper to copy than to map.
const MAP_FROM_BYTES: u64 = 128 << 10;
const LARGE_BYTES: u64 = 16 << 20;
/// How much is copied from a large file before its mapping is used, and the least that a range counts for.
const COPIED_BYTES: u64 = 1 << 20;
const RANGE_BYTES: u64 = 4 << 10;

pub(super) fn open(file: File, path: PathBuf, size: u64) -> io::Result<Arc<dyn Source>> {
    if size < MAP_FROM_BYTES {
        return Ok(Arc::new(copy(&file, &(0..size))?));
    }
    // SAFETY: a table's files never change once written, and a mapping outlives deletion.
    let mapping = unsafe { memmap2::Mmap::map(&file) }?;
    Ok(match size {
        ..LARGE_BYTES => Arc::new(Bytes::from_owner(mapping)),
        _ => Arc::new(Large { path, mapped: Bytes::from_owner(Mapping(Some(mapping))), asked: 0.into() }),
    })
}

fn copy(mut file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes).map(|()| bytes.into())
}

/// A few reads from a large file lie far apart, where touching the mapping costs more than a copy.
struct Large {
    path: PathBuf,
    mapped: Bytes,
    asked: AtomicU64,
}

#[async_trait]
impl Source for Large {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let cost = ranges.iter().map(|range| (range.end - range.start).max(RANGE_BYTES)).sum();
        // It is opened anew, since a scan may use more files than can stay open.
        if self.asked.fetch_add(cost, Ordering::Relaxed) + cost <= COPIED_BYTES
            && let Ok(file) = File::open(&self.path)
            && let Ok(copies) = ranges.iter().map(|range| copy(&file, range)).collect()
        {
            return Ok(copies);
        }
        self.mapped.read(ranges).await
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
        if let Some(mapping) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(mapping));
        }
    }
}
