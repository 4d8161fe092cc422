//! A directory on a local file system.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::copied::Copied;
use super::{Put, Sink, Source, Storage, mapped, outside};
use crate::{Error, Result};

/// How much is written before the disk is told to start on it.
const WRITEBACK_BYTES: u64 = 256 << 10;
/// About the most that is written at once, so that the disk is not idle meanwhile.
const WRITE_BYTES: usize = 2 << 20;
/// Syncing less takes about as long as waking another thread to do it.
const SMALL_BYTES: u64 = 256 << 10;
const CREATE_TRIES: usize = 8;

/// Storage in a local directory: reads are memory-mapped, and writes are synced.
#[derive(Debug)]
pub struct Disk {
    root: PathBuf,
}

impl Disk {
    /// Storage under `root`, which the first write creates.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        let root = root.as_ref();
        Ok(Self { root: std::path::absolute(root).map_err(|error| failed(root, error))? })
    }

    fn entries(&self, folder: &str) -> Result<Vec<(String, fs::Metadata)>> {
        let folder = self.root.join(folder);
        let list = || {
            let mut entries = Vec::new();
            for entry in unless_missing(fs::read_dir(&folder))?.into_iter().flatten() {
                let entry = entry?;
                let metadata = unless_missing(fs::metadata(entry.path()))?;
                entries.extend(entry.file_name().into_string().ok().zip(metadata));
            }
            Ok(entries)
        };
        list().map_err(|error| failed(&folder, error))
    }
}

#[async_trait]
impl Storage for Disk {
    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let path = self.root.join(path);
        let bytes = unless_missing(fs::read(&path)).map_err(|error| failed(&path, error))?;
        Ok(bytes.map(Bytes::from))
    }

    async fn open(&self, path: &str, size: u64) -> Result<Arc<dyn Source>> {
        let file = Copied { path: self.root.join(path), name: path.into(), size };
        // Another's file may change at any time. Truncating a mapped one would kill the process, and
        // writing to it would change bytes after they were checked.
        if super::is_outside(path) { Ok(Arc::new(file)) } else { mapped::open(file) }
    }

    async fn create(&self, path: &str) -> Result<Box<dyn Sink>> {
        let path = self.root.join(path);
        let file = create_new(&path).map_err(|error| failed(&path, error))?;
        Ok(Box::new(DiskSink { path, file, written: 0, flushing: 0 }))
    }

    async fn put(&self, path: &str, bytes: Bytes, mode: Put) -> Result<bool> {
        let staging = self.root.join(format!("{path}#{:032x}", self.unique_id()));
        let path = self.root.join(path);
        if mode == Put::Hint {
            return overwrite(&path, &bytes).map(|()| true).map_err(|error| failed(&path, error));
        }
        blocking(path, bytes.len() as u64, move |path| {
            let published = publish(&staging, path, &bytes, mode);
            // A staging file that stays behind is only litter, which vacuum removes.
            let _ = fs::remove_file(&staging);
            Ok(published? && sync_parent(path).map(|()| true)?)
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let files = self.entries(folder)?.into_iter().filter(|(_, metadata)| metadata.is_file());
        Ok(files.map(|(name, metadata)| (name, metadata.len())).collect())
    }

    async fn folders(&self) -> Result<Vec<String>> {
        let folders = self.entries("")?.into_iter().filter(|(_, metadata)| metadata.is_dir());
        Ok(folders.map(|(name, _)| name).collect())
    }

    async fn find(&self, location: &str) -> Result<(String, Vec<(String, u64)>)> {
        outside::find(location)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let full = self.root.join(path);
        unless_missing(fs::remove_file(&full)).map_err(|error| failed(&full, error))?;
        if let [table, folder, _] = path.split('/').collect::<Vec<_>>()[..]
            && !table.is_empty()
        {
            remove_if_bare(&self.root.join(table), folder);
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        false
    }
}

struct DiskSink {
    path: PathBuf,
    file: File,
    written: u64,
    /// How much of the file the disk has been told about.
    flushing: u64,
}

impl DiskSink {
    fn append(&mut self, parts: &[Bytes]) -> io::Result<()> {
        let (mut slices, mut bytes) = (Vec::new(), 0);
        for piece in parts.iter().flat_map(|part| part.chunks(WRITE_BYTES)) {
            slices.push(IoSlice::new(piece));
            bytes += piece.len();
            if bytes >= WRITE_BYTES {
                self.write_all(&mut slices)?;
                slices.clear();
                bytes = 0;
            }
        }
        self.write_all(&mut slices)
    }

    fn write_all(&mut self, mut rest: &mut [IoSlice]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.file.write_vectored(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.written += count as u64;
                    IoSlice::advance_slices(&mut rest, count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if self.written - self.flushing >= WRITEBACK_BYTES {
            // Whole pages only: the last one is still to be written to.
            let end = self.written & !4095;
            start_writeback(&self.file, self.flushing..end);
            self.flushing = end;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for DiskSink {
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        self.append(&parts).map_err(|error| failed(&self.path, error))
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { path, file, written, .. } = *self;
        blocking(path, written, move |path| file.sync_all().and_then(|()| sync_parent(path))).await
    }
}

/// Lets the disk work while we encode, so that the final sync has little left to wait for.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File, range: Range<u64>) {
    use std::os::fd::AsRawFd;
    let (offset, len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: the descriptor is open, and the call touches no memory. It is only advice.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: Range<u64>) {}

/// Syncs the contents under a private name, then gives them the real one in one step.
fn publish(staging: &Path, path: &Path, bytes: &[u8], mode: Put) -> io::Result<bool> {
    let mut file = create_new(staging)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    let named = if mode == Put::IfAbsent { fs::hard_link(staging, path) } else { fs::rename(staging, path) };
    match named {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        // A vacuum took the staging file for litter.
        Err(error) if error.kind() == ErrorKind::NotFound && !staging.exists() => {
            publish(staging, path, bytes, mode)
        }
        other => other.map(|()| true),
    }
}

/// Writes in place: replacing or emptying a file makes ext4 flush it.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    let before = file.metadata()?;
    // A copy of the table that is made of hard links must keep its own contents.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::nlink(&before) > 1 {
        return fs::remove_file(path).and_then(|()| fs::write(path, bytes));
    }
    file.write_all(bytes)?;
    if before.len() > bytes.len() as u64 { file.set_len(bytes.len() as u64) } else { Ok(()) }
}

fn create_new(path: &Path) -> io::Result<File> {
    // Another writer's failed CREATE may take away a folder while it is still empty.
    for _ in 0..CREATE_TRIES {
        match unless_missing(File::create_new(path))? {
            Some(file) => return Ok(file),
            None => drop(unless_missing(create_parent(path))?),
        }
    }
    File::create_new(path)
}

/// Removes a table's folder if it holds only empty folders, as after a failed CREATE. A table that
/// ever existed has its log, and the system refuses to remove a folder that has gained a file.
fn remove_if_bare(table: &Path, emptied: &str) {
    let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if !is_empty(&table.join(emptied)) {
        return;
    }
    let folders: Vec<_> =
        table.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    if folders.iter().all(|folder| is_empty(folder)) {
        folders.iter().map(PathBuf::as_path).chain([table]).for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

/// Creates the folders above `path`, each durably.
fn create_parent(path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent().filter(|folder| !folder.is_dir()) else { return Ok(()) };
    create_parent(folder)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_parent(folder),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

async fn blocking<T: Send + 'static>(
    path: PathBuf,
    bytes: u64,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    // Outside a task this is the thread that waits in `block_on`, which holds up no worker.
    if bytes < SMALL_BYTES && tokio::task::try_id().is_none() {
        return work(&path).map_err(|error| failed(&path, error));
    }
    let task = tokio::task::spawn_blocking(move || work(&path).map_err(|error| failed(&path, error)));
    task.await.map_err(|error| Error::storage(error.to_string()))?
}

pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn failed(path: &Path, error: io::Error) -> Error {
    Error::storage(format!("{}: {error}", path.display()))
}
