//! The files that a transaction has written and not yet committed.

use std::sync::{Arc, Mutex};

use futures::StreamExt;

use crate::Result;
use crate::store::{Sink, Store};
use crate::task::lock;

/// The folders of a table that hold data, in the order of [`Kind`].
pub(crate) const FOLDERS: [&str; 5] = ["base", "layers", "deletes", "moves", "maps"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Base,
    Layers,
    Deletes,
    RowMap,
    PageMap,
}

/// Names new files, and removes them if their transaction certainly did not commit.
#[derive(Debug)]
pub(crate) struct Staging {
    pub store: Store,
    /// The version that the writer read. Vacuum spares unreferenced files of kept versions.
    stamp: u64,
    paths: Mutex<Vec<Arc<str>>>,
}

/// The stamp in a file's name, if we made the name.
pub(crate) fn stamp_of(name: &str) -> Option<u64> {
    let (stamp, rest) = name.split_once('-')?;
    let (id, _extension) = rest.split_once('.')?;
    (id.len() == 32).then(|| stamp.parse().ok())?
}

impl Staging {
    pub fn new(store: Store, stamp: u64) -> Arc<Self> {
        Arc::new(Self { store, stamp, paths: Mutex::default() })
    }

    pub async fn create(&self, kind: Kind) -> Result<(Arc<str>, Box<dyn Sink>)> {
        let extension = if matches!(kind, Kind::Deletes | Kind::PageMap) { "bin" } else { "parquet" };
        let (folder, id) = (FOLDERS[kind as usize], self.store.new_id());
        let path: Arc<str> = format!("{folder}/{}-{id}.{extension}", self.stamp).into();
        lock(&self.paths).push(path.clone());
        let sink = self.store.storage.create(&self.store.locate(&path)).await?;
        Ok((path, sink))
    }

    /// Takes the files out of our care, before a commit whose outcome may stay unknown.
    pub fn release(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut lock(&self.paths))
    }

    /// Takes back files that certainly are not committed.
    pub fn reclaim(&self, paths: Vec<Arc<str>>) {
        lock(&self.paths).extend(paths);
    }

    pub async fn discard(&self) {
        delete_all(self.store.clone(), self.release()).await;
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let paths = self.release();
        if let (false, Ok(runtime)) = (paths.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(delete_all(self.store.clone(), paths));
        }
    }
}

/// What cannot be deleted now is left to vacuum.
async fn delete_all(store: Store, paths: Vec<Arc<str>>) {
    let store = &store;
    let delete = |path: Arc<str>| async move { drop(store.storage.delete(&store.locate(&path)).await) };
    futures::stream::iter(paths).for_each_concurrent(store.read_ahead(), delete).await;
}
