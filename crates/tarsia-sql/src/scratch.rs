//! Where temporary tables are kept: in memory, up to the session's limit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use tarsia::object_store::memory::InMemory;
use tarsia::store::{Objects, Put, Sink, Source, Storage};
use tarsia::task::lock;
use tarsia::{Error, Result};

/// Only data files count, so that a table can always be dropped or vacuumed.
#[derive(Debug)]
pub(crate) struct Scratch {
    files: Objects,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Debug, Default)]
struct Usage {
    by_path: HashMap<String, usize>,
    total: usize,
    limit: usize,
}

impl Scratch {
    pub fn new() -> Self {
        Self { files: Objects::new(Arc::new(InMemory::new()), Default::default()), usage: Arc::default() }
    }

    pub fn set_limit(&self, bytes: usize) {
        lock(&self.usage).limit = bytes;
    }
}

impl Usage {
    fn add(&mut self, path: &str, bytes: usize) -> Result<()> {
        if self.total + bytes > self.limit {
            return Err(Error::invalid(
                "temporary tables are kept in memory, and would pass its limit: use a stored table, DROP or \
                 VACUUM a temporary one, or raise the limit with SET tarsia.memory_limit",
            ));
        }
        // A file that is deleted while it is written holds nothing.
        if let Some(size) = self.by_path.get_mut(path) {
            *size += bytes;
            self.total += bytes;
        }
        Ok(())
    }
}

#[async_trait]
impl Storage for Scratch {
    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.files.get(path).await
    }

    async fn open(&self, path: &str, size: u64) -> Result<Arc<dyn Source>> {
        self.files.open(path, size).await
    }

    async fn create(&self, path: &str) -> Result<Box<dyn Sink>> {
        let sink = self.files.create(path).await?;
        lock(&self.usage).by_path.insert(path.into(), 0);
        Ok(Box::new(Metered { sink, path: path.into(), usage: self.usage.clone() }))
    }

    async fn put(&self, path: &str, bytes: Bytes, mode: Put) -> Result<bool> {
        self.files.put(path, bytes, mode).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        self.files.list(folder).await
    }

    async fn folders(&self) -> Result<Vec<String>> {
        self.files.folders().await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.files.delete(path).await?;
        let mut usage = lock(&self.usage);
        usage.total -= usage.by_path.remove(path).unwrap_or(0);
        Ok(())
    }

    fn is_remote(&self) -> bool {
        self.files.is_remote()
    }
}

struct Metered {
    sink: Box<dyn Sink>,
    path: String,
    usage: Arc<Mutex<Usage>>,
}

#[async_trait]
impl Sink for Metered {
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        lock(&self.usage).add(&self.path, parts.iter().map(Bytes::len).sum())?;
        self.sink.write(parts).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish().await
    }
}
