//! A storage that keeps no more than the trait promises, with a clock and ids that replay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use tarsia::store::{Put, Sink, Source, Storage};
use tarsia::{Database, Error, Options, Result, Table};
use tarsia_tests::intercept::{Hook, Intercepted};

#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<Contents>>);

#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub files: BTreeMap<String, Bytes>,
    /// Every data file and record as it was first written, whatever became of it.
    pub archive: BTreeMap<String, Bytes>,
    /// Every call moves it on by a microsecond.
    pub clock: i64,
    /// Whether it passes for an object store, whose hints hold versions and whose page maps are cached.
    pub is_remote: bool,
    /// Makes the next put wait in `in_flight`.
    pub delay_next_put: bool,
    pub in_flight: Vec<(String, Bytes, Put)>,
    unfinished: BTreeSet<String>,
    /// What each hint has held.
    hints: BTreeMap<String, Vec<Bytes>>,
    ids: u128,
}

/// What a power cut does to whatever was not durable.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Nothing,
    Everything,
    Torn,
    Stale,
}

impl Contents {
    pub fn put(&mut self, path: String, bytes: Bytes, mode: Put) -> bool {
        match mode {
            Put::IfAbsent if self.files.contains_key(&path) => return false,
            Put::IfAbsent => drop(self.archive.insert(path.clone(), bytes.clone())),
            Put::Hint => self.hints.entry(path.clone()).or_default().push(bytes.clone()),
            Put::Replace => {}
        }
        self.files.insert(path, bytes);
        true
    }
}

/// A file of the log with this body, and the right checksum.
pub fn seal(body: serde_json::Value) -> Bytes {
    seal_with_lines(body, &[])
}

pub fn seal_with_lines(body: serde_json::Value, lines: &[serde_json::Value]) -> Bytes {
    let rest =
        lines.iter().fold(format!(r#""format":1,"body":{body}}}"#), |text, line| format!("{text}\n{line}"));
    format!(r#"{{"crc":"{:08x}",{rest}"#, crc32fast::hash(rest.as_bytes())).into()
}

pub fn database(storage: impl Storage) -> Database {
    let options = Options { segment_rows: 8, group_rows: 4, ..Options::default() };
    Database::new(Arc::new(storage)).with_options(options)
}

impl Memory {
    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    /// The table `t`, as a new process sees it.
    pub fn table(&self) -> Table {
        database(self.clone()).table_unchecked("t").unwrap()
    }

    pub fn hooked(&self, hook: Arc<dyn Hook>) -> Database {
        database(Intercepted { inner: Arc::new(self.clone()), hook })
    }

    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.lock().clone())))
    }

    /// The files outside the log.
    pub fn data_files(&self) -> BTreeSet<String> {
        self.lock().files.keys().filter(|path| !path.contains("/_log/")).cloned().collect()
    }

    pub fn after_power_cut(&self, loss: Loss) -> Self {
        let mut left = self.lock().clone();
        let unfinished = std::mem::take(&mut left.unfinished);
        for path in unfinished.iter().chain(left.hints.keys()) {
            let Some(bytes) = left.files.remove(path) else { continue };
            let kept = match loss {
                Loss::Nothing => Some(bytes),
                Loss::Everything => None,
                Loss::Torn => Some(bytes.slice(..bytes.len() / 2)),
                Loss::Stale => Some(left.hints.get(path).map_or(Bytes::new(), |held| held[0].clone())),
            };
            left.files.extend(kept.map(|bytes| (path.clone(), bytes)));
        }
        Self(Arc::new(Mutex::new(left)))
    }
}

#[async_trait]
impl Storage for Memory {
    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        Ok(self.lock().files.get(path).cloned())
    }

    async fn open(&self, path: &str, size: u64) -> Result<Arc<dyn Source>> {
        match self.lock().files.get(path) {
            Some(bytes) if bytes.len() as u64 == size => Ok(Arc::new(bytes.clone())),
            _ => Err(Error::corrupt(format!("file {path} is missing, or has another size"))),
        }
    }

    async fn create(&self, path: &str) -> Result<Box<dyn Sink>> {
        let mut contents = self.lock();
        assert!(contents.files.insert(path.into(), Bytes::new()).is_none(), "{path} is created twice");
        contents.unfinished.insert(path.into());
        Ok(Box::new(MemorySink(self.clone(), path.into())))
    }

    async fn put(&self, path: &str, bytes: Bytes, mode: Put) -> Result<bool> {
        let mut contents = self.lock();
        if std::mem::take(&mut contents.delay_next_put) {
            contents.in_flight.push((path.into(), bytes, mode));
            return Err(Error::storage("injected time-out"));
        }
        Ok(contents.put(path.into(), bytes, mode))
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let (contents, prefix) = (self.lock(), format!("{folder}/"));
        let named =
            |(path, bytes): (&String, &Bytes)| Some((path.strip_prefix(&prefix)?.into(), bytes.len() as u64));
        Ok(contents.files.iter().rev().filter_map(named).collect())
    }

    async fn folders(&self) -> Result<Vec<String>> {
        let folders: BTreeSet<_> =
            self.lock().files.keys().filter_map(|path| Some(path.split_once('/')?.0.into())).collect();
        Ok(folders.into_iter().collect())
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.lock().files.remove(path);
        Ok(())
    }

    fn is_remote(&self) -> bool {
        self.lock().is_remote
    }

    fn now(&self) -> i64 {
        let mut contents = self.lock();
        contents.clock += 1;
        contents.clock
    }

    fn unique_id(&self) -> u128 {
        let mut contents = self.lock();
        contents.ids += 1;
        // Back-off draws its delay from the low bits.
        contents.ids << 32
    }
}

/// As on a disk, the file shows while it is written, and can be deleted under its writer.
struct MemorySink(Memory, String);

#[async_trait]
impl Sink for MemorySink {
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        if let Some(bytes) = self.0.lock().files.get_mut(&self.1) {
            *bytes = [std::slice::from_ref(bytes), parts.as_slice()].concat().concat().into();
        }
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let mut contents = self.0.lock();
        contents.unfinished.remove(&self.1);
        if let Some(bytes) = contents.files.get(&self.1).cloned() {
            contents.archive.insert(self.1.clone(), bytes);
        }
        Ok(())
    }
}
