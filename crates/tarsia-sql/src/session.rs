//! A connection to a database: its settings, temporary tables and open transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::sql::sqlparser::ast;
use tarsia::{Compiler, Database, Error, ErrorKind, Options, Result, Snapshot, Table, Transaction};

use crate::names::suggestion;
use crate::scratch::Scratch;
use crate::settings::Settings;
use crate::transaction::Explicit;
use crate::{Source, Spool};

/// A name that lives as long as the session, and hides a stored table of that name.
#[derive(Clone)]
pub(crate) enum Temporary {
    Table,
    View(Box<ast::Query>),
    Data(Source),
}

/// A connection that runs SQL. Clones share it.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    database: Database,
    /// Holds the temporary tables.
    scratch: Database,
    scratch_storage: Arc<Scratch>,
    local: Mutex<Local>,
}

#[derive(Default)]
pub(crate) struct Local {
    pub settings: Settings,
    /// By lower-case name, with the name as it was spelt.
    pub temporary: BTreeMap<String, (String, Temporary)>,
    pub transaction: Option<Arc<Explicit>>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Session").field(&self.0.database).finish()
    }
}

impl Session {
    pub(crate) fn with_compiler(database: Database, compiler: Arc<dyn Compiler>) -> Self {
        let scratch_storage = Arc::new(Scratch::new());
        let scratch = Database::new(scratch_storage.clone())
            .with_options(database.options().clone())
            .with_compiler(compiler.clone());
        Self(Arc::new(Shared {
            database: database.with_compiler(compiler),
            scratch,
            scratch_storage,
            local: Mutex::default(),
        }))
    }

    /// The setting `tarsia.allow_full_scan`.
    pub fn allows_full_scan(&self) -> bool {
        self.local().settings.full_scan_allowed
    }

    /// Does what `SET name = value` does.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        self.local().settings.set(&name.to_lowercase(), value)
    }

    /// Lets queries read these rows by a name, in place of any that had it.
    pub fn register(&self, name: &str, rows: Source) -> Result<()> {
        self.add_temporary(name, Temporary::Data(rows), true)
    }

    /// Starts on a [`Source`] whose rows go to disk if they are many for this session's memory limit.
    pub fn spool(&self) -> Spool {
        Spool::new(self.local().settings.budget().spool())
    }

    /// Forgets rows that were registered.
    pub fn unregister(&self, name: &str) -> Result<()> {
        self.registered(name)
            .ok_or_else(|| Error::not_found(format!("nothing is registered as {name:?}")))?;
        self.remove_temporary(name);
        Ok(())
    }

    /// The names of the stored and the temporary tables.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        let stored = self.database().table_names().await?.into_iter().map(|name| (name.to_lowercase(), name));
        let mut names: BTreeMap<_, _> = stored.collect();
        names.extend(self.local().temporary.iter().map(|(folded, (name, _))| (folded.clone(), name.clone())));
        Ok(names.into_values().collect())
    }

    /// Whether BEGIN has run, and no COMMIT or ROLLBACK since.
    pub fn in_transaction(&self) -> bool {
        self.local().transaction.is_some()
    }

    pub(crate) fn begin(&self) -> Result<()> {
        match &mut self.local().transaction {
            Some(_) => Err(Error::invalid("a transaction is already open")),
            slot => {
                *slot = Some(Arc::default());
                Ok(())
            }
        }
    }

    /// Opens a transaction as BEGIN does, in which writes to `table` go to `txn`. With
    /// [`Self::take_back`] it lets a task of a [`tarsia::Job`] write through SQL.
    pub fn lend(&self, table: &str, txn: Transaction) -> Result<()> {
        self.begin()?;
        if let Some(explicit) = &self.local().transaction {
            explicit.insert(table, txn);
        }
        Ok(())
    }

    /// Closes the open transaction, and returns its writes to `table` without committing them.
    pub fn take_back(&self, table: &str) -> Result<Transaction> {
        let explicit = self.local().transaction.take();
        let txn = explicit.and_then(|explicit| explicit.remove(table));
        txn.ok_or_else(|| Error::invalid("no transaction is open and idle"))
    }

    pub(crate) fn forbid_replay(&self) {
        self.local().transaction.iter().for_each(|explicit| explicit.observed.store(true, Ordering::Relaxed));
    }

    pub(crate) fn refuse_in_transaction(&self, what: &str) -> Result<()> {
        if self.in_transaction() {
            Err(Error::unsupported(format!("{what} cannot run inside a transaction")))
        } else {
            Ok(())
        }
    }

    /// The stored tables, with this session's memory limit.
    pub fn database(&self) -> Database {
        self.limited(&self.0.database)
    }

    /// The temporary tables, likewise.
    pub(crate) fn scratch(&self) -> Database {
        self.0.scratch_storage.set_limit(self.local().settings.budget().0);
        self.limited(&self.0.scratch)
    }

    fn limited(&self, database: &Database) -> Database {
        let (options, budget) = (database.options().clone(), self.local().settings.budget());
        let write_buffer_bytes = options.write_buffer_bytes.min(budget.write_buffer());
        database.clone().with_options(Options { write_buffer_bytes, ..options })
    }

    pub(crate) fn local(&self) -> MutexGuard<'_, Local> {
        tarsia::task::lock(&self.0.local)
    }

    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.local().settings.runtime()
    }

    pub(crate) fn temporary(&self, name: &str) -> Option<Temporary> {
        self.local().temporary.get(&name.to_lowercase()).map(|(_, temporary)| temporary.clone())
    }

    pub(crate) fn registered(&self, name: &str) -> Option<Source> {
        if let Temporary::Data(source) = self.temporary(name)? { Some(source) } else { None }
    }

    pub(crate) fn views(&self) -> HashMap<String, Box<ast::Query>> {
        let view = |(name, (_, temporary)): (&String, &(String, Temporary))| match temporary {
            Temporary::View(query) => Some((name.clone(), query.clone())),
            _ => None,
        };
        self.local().temporary.iter().filter_map(view).collect()
    }

    /// Only a name of the same kind can be replaced.
    pub(crate) fn check_temporary(&self, name: &str, new: &Temporary, replace: bool) -> Result<()> {
        match self.temporary(name) {
            Some(old) if !replace || std::mem::discriminant(&old) != std::mem::discriminant(new) => {
                Err(Error::invalid(format!("the session already has a temporary {name:?}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn add_temporary(&self, name: &str, new: Temporary, replace: bool) -> Result<()> {
        self.check_temporary(name, &new, replace)?;
        self.forbid_replay();
        self.local().temporary.insert(name.to_lowercase(), (name.into(), new));
        Ok(())
    }

    pub(crate) fn remove_temporary(&self, name: &str) {
        self.forbid_replay();
        self.local().temporary.remove(&name.to_lowercase());
    }

    /// The engine's handle on the table that a name stands for.
    pub(crate) fn handle(&self, name: &str) -> Result<Table> {
        match self.temporary(name) {
            None => self.database().table_unchecked(name),
            Some(Temporary::Table) => self.scratch().table_unchecked(name),
            Some(_) => Err(Error::invalid(format!(
                "{name:?} is a view or registered data, which can only be queried"
            ))),
        }
    }

    /// As [`Self::snapshot`], for a name that a person typed. If it is no table's, the error suggests one.
    pub(crate) async fn existing(&self, name: &str) -> Result<Snapshot> {
        match self.snapshot(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let names = self.table_names().await.unwrap_or_default();
                Err(Error::not_found(format!(
                    "{error}{}",
                    suggestion(name, names.iter().map(String::as_str))
                )))
            }
            found => found,
        }
    }

    /// The latest version of a table or, inside BEGIN, the transaction's view of it.
    pub(crate) async fn snapshot(&self, name: &str) -> Result<Snapshot> {
        let (table, transaction) = (self.handle(name)?, self.local().transaction.clone());
        match transaction.filter(|_| self.temporary(name).is_none()) {
            Some(transaction) => transaction.snapshot(&table).await,
            None => table.snapshot().await,
        }
    }
}
