//! How far a pass over text files has come.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Shows another thread how far reading has come. See [`FileOptions::progress`](super::FileOptions::progress).
#[derive(Clone, Debug, Default)]
pub struct Progress {
    read: Arc<AtomicU64>,
    total: Arc<AtomicU64>,
}

impl Progress {
    /// The share of the files' bytes that the present pass has read, for CSV and JSON.
    pub fn fraction(&self) -> Option<f64> {
        let (read, total) = (self.read.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed));
        (total > 0).then(|| read.min(total) as f64 / total as f64)
    }

    pub(super) fn start(&self, total_bytes: u64) {
        self.read.store(0, Ordering::Relaxed);
        self.total.store(total_bytes, Ordering::Relaxed);
    }

    pub(super) fn count<R: Read>(&self, reader: R) -> impl Read + use<R> {
        Counted(reader, self.read.clone())
    }
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
