//! The handle on a table, which follows its latest version.

mod backfill;

use std::sync::Arc;
use std::time::Duration;

use crate::file::Files;
use crate::format::{Shelf, State};
use crate::ops::vacuum::{self, Vacuumed};
use crate::store::Store;
use crate::task::lock;
use crate::txn::{Attempts, Latest};
use crate::{Change, Commit, Data, Error, Filter, NewColumn, NewValue, Result, Snapshot, Transaction, log};

/// A table. Each call sees the version that is the latest when it starts. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) store: Store,
    pub(crate) name: Arc<str>,
    pub(crate) latest: Latest,
    pub(crate) request: Option<Arc<str>>,
}

/// Names a version of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// By its number.
    Number(u64),
    /// By a tag.
    Tag(String),
    /// The one that was the latest at this time, in microseconds since 1970.
    Time(i64),
}

impl From<u64> for Version {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Version {
    fn from(tag: &str) -> Self {
        tag.parse().map_or_else(|_| Self::Tag(tag.into()), Self::Number)
    }
}

impl Table {
    /// The name that the table was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Fails if there is no such table. On an object store it takes less time than a snapshot.
    pub async fn check_exists(&self) -> Result<()> {
        if lock(&self.latest).is_some() || !self.store.storage.is_remote() {
            return self.existing().await.map(drop);
        }
        let recent = log::recent(&self.store).await?;
        let state = self.require(recent)?;
        if let Ok(Some(segments)) = state.segments.only_shelf().map(Shelf::segments).transpose() {
            Files::new(&self.store)
                .prefetch(&segments.iter().map(|segment| &segment.base).collect::<Vec<_>>());
        }
        lock(&self.latest).get_or_insert(state);
        Ok(())
    }

    /// The latest version.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::new(&self.store, self.existing().await?))
    }

    /// An earlier version, or the latest.
    pub async fn snapshot_at(&self, version: impl Into<Version>) -> Result<Snapshot> {
        let latest = self.existing().await?;
        let missing = |what: String| Error::not_found(format!("table {:?} has {what}", latest.name));
        let number = match version.into() {
            Version::Number(number) => number,
            Version::Tag(tag) => *latest.tags.get(&tag).ok_or_else(|| missing(format!("no tag {tag:?}")))?,
            Version::Time(time) => log::version_at(&self.store, &latest, time).await?.ok_or_else(|| {
                let time = chrono::DateTime::from_timestamp_micros(time).unwrap_or_default();
                missing(format!("no version from {time} or before: it is younger, or VACUUM removed them"))
            })?,
        };
        match log::at(&self.store, &latest, number).await? {
            state if state.exists() => Ok(Snapshot::new(&self.store, state)),
            _ => Err(missing(format!("no version {number}: that is where it was dropped"))),
        }
    }

    /// A handle whose writes carry a caller's id. See [`Transaction::set_request_id`].
    #[must_use]
    pub fn with_request_id(&self, id: &str) -> Self {
        Self { request: Some(id.into()), ..self.clone() }
    }

    /// Starts a transaction on the latest version.
    pub async fn begin(&self) -> Result<Transaction> {
        self.begin_on(Some(self.existing().await?))
    }

    /// Runs `work` in a transaction and commits it. After a conflict, the work runs again on the
    /// new latest version.
    pub async fn transact<F>(&self, work: impl FnMut(Transaction) -> F) -> Result<Commit>
    where
        F: Future<Output = Result<Transaction>>,
    {
        self.run(true, work).await
    }

    /// Commits a [`Transaction::append`].
    pub async fn append(&self, data: impl Into<Data>) -> Result<Commit> {
        let data = &data.into();
        self.transact(|mut txn| async move { txn.append(data.clone()).await.map(|()| txn) }).await
    }

    /// Commits a [`Transaction::update`].
    pub async fn update(&self, values: &[(&str, NewValue)], filter: &Filter) -> Result<Commit> {
        self.transact(|mut txn| async move { txn.update(values, filter).await.map(|()| txn) }).await
    }

    /// Commits a [`Transaction::delete`].
    pub async fn delete(&self, filter: &Filter) -> Result<Commit> {
        self.transact(|mut txn| async move { txn.delete(filter).await.map(|()| txn) }).await
    }

    /// Commits a [`Transaction::change_rows`].
    pub async fn change_rows(&self, changes: &[Change]) -> Result<Commit> {
        self.transact(|mut txn| async move {
            txn.change_rows(futures::stream::iter(changes.iter().cloned().map(Ok).collect::<Vec<_>>()))
                .await
                .map(|()| txn)
        })
        .await
    }

    /// Commits a [`Transaction::add_columns`].
    pub async fn add_columns(&self, columns: &[NewColumn]) -> Result<Commit> {
        self.alter(|txn| txn.add_columns(columns)).await
    }

    /// Commits changes that touch no data, such as [`Transaction::rename_column`].
    pub async fn alter(&self, change: impl Fn(&mut Transaction) -> Result<()>) -> Result<Commit> {
        self.transact(|mut txn| std::future::ready(change(&mut txn).map(|()| txn))).await
    }

    /// Gives up the untagged versions that were superseded more than `retain` ago, and deletes the
    /// files that only they needed. Readers of those versions fail, and writers run again.
    pub async fn vacuum(&self, retain: Duration) -> Result<Vacuumed> {
        let unlabelled = Self { request: None, ..self.clone() };
        unlabelled.transact(|mut txn| async move { txn.expire(retain).await.map(|()| txn) }).await?;
        self.sweep().await
    }

    /// Says what [`Self::vacuum`] would delete, and changes nothing.
    pub async fn vacuum_dry_run(&self, retain: Duration) -> Result<Vacuumed> {
        let latest = self.existing().await?;
        let oldest = vacuum::oldest_to_keep(&self.store, &latest, retain).await?;
        vacuum::garbage(&self.store, &latest, oldest).await
    }

    pub(crate) async fn sweep(&self) -> Result<Vacuumed> {
        let Some(mut latest) = self.refresh().await? else { return Ok(Vacuumed::default()) };
        loop {
            let error = match vacuum::sweep(&self.store, &latest).await {
                Err(error) => error,
                swept => return swept,
            };
            // Another vacuum may have removed what we meant to keep. Then its horizon is the one.
            match self.refresh().await? {
                Some(now) if now.oldest > latest.oldest || now.tags != latest.tags => latest = now,
                _ => return Err(error),
            }
        }
    }

    pub(crate) async fn run<F>(
        &self,
        must_exist: bool,
        mut work: impl FnMut(Transaction) -> F,
    ) -> Result<Commit>
    where
        F: Future<Output = Result<Transaction>>,
    {
        let mut attempts = Attempts::default();
        loop {
            let txn = self.begin_on(if must_exist {
                Some(self.existing().await?)
            } else {
                self.refresh().await?
            })?;
            if let Some(earlier) = txn.already_committed(&txn.base()) {
                return Ok(earlier);
            }
            let (staging, start) = (txn.staging.clone(), txn.snapshot());
            let outcome = match work(txn).await {
                Ok(txn) => txn.commit().await,
                Err(error) => {
                    staging.discard().await;
                    start.explain(error).await
                }
            };
            if let Some(commit) = attempts.settle(&self.store, outcome).await? {
                return Ok(commit);
            }
        }
    }

    fn begin_on(&self, base: Option<Arc<State>>) -> Result<Transaction> {
        let mut txn = Transaction::new(&self.store, base, &self.latest)?;
        self.request.iter().for_each(|id| txn.set_request_id(id));
        Ok(txn)
    }

    pub(crate) async fn refresh(&self) -> Result<Option<Arc<State>>> {
        let known = lock(&self.latest).clone();
        let latest = log::latest(&self.store, known.as_ref()).await?;
        lock(&self.latest).clone_from(&latest);
        Ok(latest)
    }

    pub(crate) async fn existing(&self) -> Result<Arc<State>> {
        self.require(self.refresh().await?)
    }

    fn require(&self, state: Option<Arc<State>>) -> Result<Arc<State>> {
        let missing = || Error::not_found(format!("there is no table {:?}", self.name));
        state.filter(|state| state.exists()).ok_or_else(missing)
    }
}
