//! What a session holds between BEGIN and COMMIT.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex as SyncMutex};

use tarsia::task::lock;
use tarsia::{Result, Savepoint, Snapshot, Table, Transaction};
use tokio::sync::Mutex;

use crate::names::same_name;
use crate::syntax::Write;
use crate::{Parameters, Source};

/// A write, with all that it takes to run it again.
#[derive(Clone)]
pub(crate) struct Job {
    pub table: String,
    pub write: Write,
    pub text: String,
    pub parameters: Parameters,
    pub data: HashMap<String, Source>,
}

/// What BEGIN opens. Each table is read at the version that the transaction first saw.
#[derive(Default)]
pub(crate) struct Explicit {
    /// By lower-case name.
    tables: SyncMutex<HashMap<String, Arc<Mutex<Open>>>>,
    /// The writes so far, which are all to one table.
    pub jobs: SyncMutex<Vec<Job>>,
    /// The table as the running write found it.
    pub before_write: SyncMutex<Option<Snapshot>>,
    /// Set once the user may have acted on something that a second run could change.
    pub observed: AtomicBool,
}

pub(crate) struct Open {
    pub txn: Transaction,
    /// Where a write began that failed or was cancelled.
    pub unfinished: Option<Savepoint>,
}

impl Open {
    pub fn settled(&mut self) -> &mut Transaction {
        if let Some(savepoint) = self.unfinished.take() {
            self.txn.roll_back_to(savepoint);
        }
        &mut self.txn
    }
}

impl Explicit {
    pub async fn open(&self, table: &Table) -> Result<Arc<Mutex<Open>>> {
        let name = table.name().to_lowercase();
        if let Some(open) = lock(&self.tables).get(&name) {
            return Ok(open.clone());
        }
        Ok(self.insert(&name, table.begin().await?))
    }

    /// If the table has a transaction already, that one stays.
    pub fn insert(&self, table: &str, txn: Transaction) -> Arc<Mutex<Open>> {
        let open = || Arc::new(Mutex::new(Open { txn, unfinished: None }));
        lock(&self.tables).entry(table.to_lowercase()).or_insert_with(open).clone()
    }

    /// `None` if the table has no transaction, or a statement is still using it.
    pub fn remove(&self, table: &str) -> Option<Transaction> {
        let mut open = Arc::into_inner(lock(&self.tables).remove(&table.to_lowercase())?)?.into_inner();
        open.settled();
        Some(open.txn)
    }

    pub async fn snapshot(&self, table: &Table) -> Result<Snapshot> {
        let open = self.open(table).await?;
        // A write holds the lock while it reads its input, which may be waiting for this snapshot.
        let is_this_table = |before: &Snapshot| same_name(before.name(), table.name());
        let before_write = lock(&self.before_write).clone().filter(is_this_table);
        match before_write {
            Some(before) if open.try_lock().is_err() => Ok(before),
            _ => Ok(open.lock().await.settled().snapshot()),
        }
    }
}
