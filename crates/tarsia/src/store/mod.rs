//! The one interface through which every byte is read and written.

mod cache;
mod copied;
mod disk;
mod mapped;
mod object;
mod outside;
mod ranges;

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
pub(crate) use cache::RangeCache;
pub use disk::Disk;
pub use object::Objects;

use crate::{Error, Result};

/// The most decoded bytes in a batch of a scan, unless one row has more, and in most row groups.
pub(crate) const GROUP_BYTES: usize = 64 << 20;

/// Where a database keeps its files. Paths are relative to it, and separated by `/`.
/// One that starts with `/` is absolute on the same disk or in the same bucket, and is only read.
///
/// [`Disk`] and [`Objects`] implement it. Wrap one to count requests or inject faults.
#[async_trait]
pub trait Storage: Debug + Send + Sync + 'static {
    /// Reads a whole file, or returns `None` if it does not exist.
    async fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// Opens a file that was written with `size` bytes. If it is missing or has another size,
    /// this call or the first read fails with [`Corrupt`](crate::ErrorKind::Corrupt).
    async fn open(&self, path: &str, size: u64) -> Result<Arc<dyn Source>>;

    /// Starts a file under a name that nobody else uses.
    async fn create(&self, path: &str) -> Result<Box<dyn Sink>>;

    /// Writes a whole file as `mode` says. Returns false if [`Put::IfAbsent`] found it there.
    async fn put(&self, path: &str, bytes: Bytes, mode: Put) -> Result<bool>;

    /// The name and size of each file directly in a folder, in any order.
    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>>;

    /// The names of the top-level folders, in any order.
    async fn folders(&self) -> Result<Vec<String>>;

    /// Looks up a file or folder as a user would name it, outside the database. Returns its absolute
    /// path, and the absolute path and size of every file at or below it, in any order.
    async fn find(&self, _location: &str) -> Result<(String, Vec<(String, u64)>)> {
        Err(Error::unsupported("this storage cannot reach files outside the database"))
    }

    /// Deletes a file. One that is already gone is not an error.
    async fn delete(&self, path: &str) -> Result<()>;

    /// Whether a request takes long enough that many should be in flight at once.
    fn is_remote(&self) -> bool;

    /// Microseconds since 1970. It dates versions; safety never depends on it.
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    /// A number that no other call, in any process, returns.
    fn unique_id(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }
}

/// What [`Storage::put`] promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// Atomic and durable, and only if the name is free.
    IfAbsent,
    /// Atomic and durable, over any older file.
    Replace,
    /// Neither atomic nor durable: for contents that can be lost.
    Hint,
}

/// An open file.
#[async_trait]
pub trait Source: Send + Sync {
    /// Reads byte ranges, which lie within the size given to [`Storage::open`].
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
}

#[async_trait]
impl Source for Bytes {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Ok(ranges.iter().map(|range| self.slice(range.start as usize..range.end as usize)).collect())
    }
}

/// A file being written.
#[async_trait]
pub trait Sink: Send {
    /// Appends to the file.
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()>;

    /// Completes the file, and makes it and its name durable.
    async fn finish(self: Box<Self>) -> Result<()>;
}

/// How files are cut and how much memory work may take. The defaults suit most tables.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most rows in a new base file.
    pub segment_rows: u32,
    /// The most rows in a row group of a new file, and in a batch of a scan.
    pub group_rows: u32,
    /// How many bytes of input a write holds before it spills some. A small one makes batches smaller too.
    pub write_buffer_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment_rows: 1 << 20, group_rows: 1 << 16, write_buffer_bytes: 1 << 30 }
    }
}

impl Options {
    /// The most decoded bytes in a new row group, or in a batch of a scan. Several are in flight.
    pub(crate) fn group_bytes(&self) -> usize {
        (self.write_buffer_bytes / 16).clamp(1 << 20, GROUP_BYTES)
    }
}

/// One table's folder.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub storage: Arc<dyn Storage>,
    pub folder: Arc<str>,
    pub options: Options,
    pub compiler: Option<Arc<dyn crate::Compiler>>,
    pub cache: Arc<RangeCache>,
}

impl Store {
    /// The path in the database of a path in the table.
    pub fn locate(&self, path: &str) -> String {
        if is_outside(path) { path.to_owned() } else { format!("{}/{path}", self.folder) }
    }

    pub fn new_id(&self) -> String {
        format!("{:032x}", self.storage.unique_id())
    }

    /// Reads a part of the open file `path` that says where else to read. From a remote store it is read once.
    pub async fn read_index(&self, source: &Arc<dyn Source>, path: &str, range: Range<u64>) -> Result<Bytes> {
        if !self.storage.is_remote() {
            return read_one(&**source, range).await;
        }
        let source = source.clone();
        self.cache.get((path.into(), range.clone()), async move { read_one(&*source, range).await }).await
    }

    /// How many row groups lie together column by column, and are read together. On a remote store
    /// that saves requests.
    pub fn stripe_groups(&self) -> usize {
        if self.storage.is_remote() { 8 } else { 1 }
    }

    /// How many independent reads to have in flight.
    pub fn read_ahead(&self) -> usize {
        let cores = crate::task::cores();
        if self.storage.is_remote() { (2 * cores).max(16) } else { 2 * cores }
    }
}

pub(crate) async fn read_one(source: &dyn Source, range: Range<u64>) -> Result<Bytes> {
    let bytes = source.read(std::slice::from_ref(&range)).await?.pop();
    bytes
        .filter(|bytes| bytes.len() as u64 == range.end - range.start)
        .ok_or_else(|| Error::storage("a read was cut short"))
}

fn is_outside(path: &str) -> bool {
    path.starts_with('/')
}

fn check_size(path: &str, actual: u64, expected: u64) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    Err(Error::corrupt(format!("it has {actual} bytes, not {expected}")).in_file(path))
}

pub(crate) fn lacks_put_if_absent() -> Error {
    Error::unsupported("this store has no put-if-absent, so writing to it could lose commits")
}
