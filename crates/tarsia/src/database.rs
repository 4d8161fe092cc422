//! A directory or object-store prefix, with one folder for each table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use url::Url;

use crate::format::fold_case;
use crate::store::{Disk, Objects, Options, RangeCache, Storage, Store};
use crate::task::lock;
use crate::txn::Latest;
use crate::{Commit, Compiler, Error, ErrorKind, Result, Table, TableSpec, Transaction, log};

/// File systems allow 255 bytes in a name.
const FOLDER_BYTES: usize = 240;

/// A set of tables. There is no catalog: a table is a folder. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Database {
    pub(crate) storage: Arc<dyn Storage>,
    options: Options,
    compiler: Option<Arc<dyn Compiler>>,
    cache: Arc<RangeCache>,
    /// By folder. With these, opening a table again reads only the versions since.
    latest: Arc<Mutex<HashMap<Arc<str>, Latest>>>,
}

impl Database {
    /// Opens a local path, or an `s3://`, `gs://` or `az://` URL. It reads and creates nothing yet.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, &HashMap::new())
    }

    /// Opens a location with `object_store`'s configuration keys, which override the environment.
    pub fn open_with(location: &str, storage_options: &HashMap<String, String>) -> Result<Self> {
        let url = location.contains("://").then(|| Url::parse(location)).transpose();
        let path =
            match url.map_err(|error| Error::invalid(format!("the database URL is not valid: {error}")))? {
                Some(url) if url.scheme() != "file" => {
                    return Ok(Self::new(Arc::new(Objects::from_url(&url, storage_options)?)));
                }
                Some(url) => {
                    url.to_file_path().map_err(|()| Error::invalid("a file:// URL must name a local path"))?
                }
                None => location.into(),
            };
        if let Some(key) = storage_options.keys().next() {
            return Err(Error::invalid(format!("the storage option {key:?} does not apply to a local path")));
        }
        Ok(Self::new(Arc::new(Disk::new(path)?)))
    }

    /// An empty database that lives as long as its handles.
    pub fn in_memory() -> Self {
        Self::on_object_store(Arc::new(object_store::memory::InMemory::new()), Default::default())
    }

    /// The database under a prefix of any object store.
    pub fn on_object_store(store: Arc<dyn ObjectStore>, prefix: object_store::path::Path) -> Self {
        Self::new(Arc::new(Objects::new(store, prefix)))
    }

    /// The database in any storage.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self {
            storage,
            options: Options::default(),
            compiler: None,
            cache: Arc::default(),
            latest: Arc::default(),
        }
    }

    /// The same database, writing with other options.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The same database, able to keep generated columns current.
    #[must_use]
    pub fn with_compiler(self, compiler: Arc<dyn Compiler>) -> Self {
        Self { compiler: Some(compiler), ..self }
    }

    /// The options that writes use.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Opens a table. Names match without regard to case.
    pub async fn table(&self, name: &str) -> Result<Table> {
        let table = self.table_unchecked(name)?;
        table.check_exists().await?;
        Ok(table)
    }

    /// A handle on a name, without a request to the store. Its calls fail if there is no such table.
    pub fn table_unchecked(&self, name: &str) -> Result<Table> {
        let folder: Arc<str> = folder_of(name)?.into();
        let latest = lock(&self.latest).entry(folder.clone()).or_default().clone();
        let store = Store {
            storage: self.storage.clone(),
            folder,
            options: self.options.clone(),
            compiler: self.compiler.clone(),
            cache: self.cache.clone(),
        };
        Ok(Table { store, name: name.into(), latest, request: None })
    }

    /// The tables' names, sorted.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        let tables = self.candidate_table_names("").await?;
        let tables = tables.iter().map(|name| self.table_unchecked(name)).collect::<Result<Vec<_>>>()?;
        let states = futures::stream::iter(tables).map(|table| async move { table.refresh().await });
        let states: Vec<_> = states.buffered(16).try_collect().await?;
        let mut names: Vec<_> = states
            .into_iter()
            .flatten()
            .filter(|state| state.exists())
            .map(|state| state.name.clone())
            .collect();
        names.sort_by_key(|name| fold_case(name));
        Ok(names)
    }

    /// The lower-case names that start with `prefix` and have a folder, sorted. It opens no table,
    /// so some of them may have been dropped.
    pub async fn candidate_table_names(&self, prefix: &str) -> Result<Vec<String>> {
        let (prefix, folders) = (encode(prefix), self.storage.folders().await?);
        let decode = |folder: &String| {
            let (name, _) = url::form_urlencoded::parse(folder.as_bytes()).next()?;
            (folder.starts_with(&prefix) && folder_of(&name).is_ok_and(|ours| ours == *folder))
                .then(|| name.into_owned())
        };
        let mut names: Vec<_> = folders.iter().filter_map(decode).collect();
        names.sort();
        Ok(names)
    }

    /// Creates an empty table, as its version 0.
    pub async fn create_table(&self, spec: &TableSpec) -> Result<Table> {
        self.create_table_with(spec, |txn| std::future::ready(Ok(txn))).await?;
        self.table_unchecked(&spec.name)
    }

    /// Creates a table and has `fill` write to it, all as one version.
    pub async fn create_table_with<F>(
        &self,
        spec: &TableSpec,
        mut fill: impl FnMut(Transaction) -> F,
    ) -> Result<Commit>
    where
        F: Future<Output = Result<Transaction>>,
    {
        let table = Table {
            request: spec.request_id.as_deref().map(Into::into),
            ..self.table_unchecked(&spec.name)?
        };
        if self.storage.is_remote() {
            log::check_put_if_absent(&table.store).await?;
        }
        table
            .run(false, |mut txn| {
                let filling = txn.create(spec).map(|()| fill(txn));
                async move { filling?.await }
            })
            .await
    }

    /// Drops a table and deletes its data, with its history and tags. Its log's numbering stays.
    pub async fn drop_table(&self, name: &str) -> Result<Commit> {
        let table = self.table_unchecked(name)?;
        let commit = match table.alter(Transaction::drop_table).await {
            // An earlier drop may have been cut short, and no vacuum can reach its files.
            Err(error) if error.kind() == ErrorKind::NotFound => return table.sweep().await.and(Err(error)),
            other => other?,
        };
        table.sweep().await.map_err(|error| {
            error.context(format_args!("table {name:?} is dropped, but some of its files remain"))
        })?;
        Ok(commit)
    }
}

/// Lower case, with everything but letters, digits, `_` and `-` percent-encoded.
fn encode(name: &str) -> String {
    let mut folder = String::new();
    for letter in fold_case(name).chars() {
        if letter.is_alphanumeric() || matches!(letter, '_' | '-') {
            folder.push(letter);
        } else {
            folder.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    folder
}

fn folder_of(name: &str) -> Result<String> {
    match encode(name) {
        folder if (1..=FOLDER_BYTES).contains(&folder.len()) => Ok(folder),
        _ => Err(Error::invalid(format!(
            "a table's name takes 1 to {FOLDER_BYTES} bytes, and punctuation counts as three"
        ))),
    }
}
