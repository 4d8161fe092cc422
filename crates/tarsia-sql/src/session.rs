//! A connection to a database: its settings, temporary tables and open transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use arrow::array::{ArrayRef, ListBuilder, RecordBatch, StringBuilder, UInt64Array};
use datafusion::common::ScalarValue;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;
use tarsia::{Commit, Database, Error, Options, Result, Snapshot, Table};

use crate::bind::Binder;
use crate::bind::generated::SqlCompiler;
use crate::settings::Settings;
use crate::stack::roomy;
use crate::syntax::{self, Statement};
use crate::transaction::Explicit;
use crate::{Query, Source, Spool, SqlTable};

/// Values for the `@name` parameters of a statement, by name without the `@`.
pub type Parameters = HashMap<String, ScalarValue>;

/// What a statement gives back.
#[derive(Debug)]
pub enum Output {
    /// Rows, which are read when asked for.
    Rows(Box<Query>),
    /// A write, which has happened. Inside BEGIN it has no version or bytes yet.
    Written(Commit),
    /// Nothing.
    Done,
}

impl Output {
    pub(crate) fn batch(batch: RecordBatch) -> Result<Self> {
        Query::of_batch(batch).map(|query| Self::Rows(Box::new(query)))
    }

    /// The rows. For a write it is one row that says what it did.
    pub fn into_query(self) -> Result<Query> {
        let commit = match self {
            Self::Rows(query) => return Ok(*query),
            Self::Done => {
                return Query::of_batch(RecordBatch::new_empty(Arc::new(arrow::datatypes::Schema::empty())));
            }
            Self::Written(commit) => commit,
        };
        let number = |value: u64| Arc::new(UInt64Array::from(vec![value])) as ArrayRef;
        let mut columns = ListBuilder::new(StringBuilder::new());
        columns.append_value(commit.columns.iter().map(Some));
        Query::of_batch(RecordBatch::try_from_iter([
            ("version", number(commit.version)),
            ("rows_matched", number(commit.rows_matched)),
            ("rows_changed", number(commit.rows_changed)),
            ("rows_unmatched", number(commit.rows_unmatched)),
            ("columns", Arc::new(columns.finish()) as ArrayRef),
            ("bytes_written", number(commit.bytes_written)),
        ])?)
    }

    /// Runs [`Self::into_query`] to its end.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.into_query()?.collect().await
    }
}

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
    /// A session with default settings.
    pub fn new(database: Database) -> Self {
        let database = database.with_compiler(Arc::new(SqlCompiler));
        let scratch = Database::in_memory()
            .with_options(database.options().clone())
            .with_compiler(Arc::new(SqlCompiler));
        Self(Arc::new(Shared { database, scratch, local: Mutex::default() }))
    }

    /// Parses a script of statements, separated by semicolons.
    pub fn parse(script: &str) -> Result<Vec<Statement>> {
        syntax::parse_script(script)
    }

    /// Runs a script, and returns the output of its last statement.
    pub async fn sql(&self, script: &str) -> Result<Output> {
        self.sql_with(script, &Parameters::new()).await
    }

    /// Runs a script with values for its parameters. Nothing runs unless all of it parses.
    pub async fn sql_with(&self, script: &str, parameters: &Parameters) -> Result<Output> {
        let mut output = Output::Done;
        for statement in Self::parse(script)? {
            if let Output::Rows(unread) = &output {
                // Its errors stop the script like any other statement's.
                futures::TryStreamExt::try_for_each(unread.stream().await?.1, |_| async { Ok(()) }).await?;
            }
            output = self.execute(&statement, parameters).await?;
        }
        Ok(output)
    }

    /// The setting `tarsia.allow_full_scan`.
    pub fn allows_full_scan(&self) -> bool {
        self.local().settings.full_scan_allowed
    }

    /// Runs one statement.
    pub fn execute<'a>(
        &'a self,
        statement: &'a Statement,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(roomy(async move { self.binder(parameters).execute(statement).await }))
    }

    /// Says how many partitions, files, rows and bytes a statement would read, and runs nothing
    /// but SET and CREATE TEMPORARY, which leaves a table empty.
    pub fn dry_run<'a>(
        &'a self,
        statement: &'a Statement,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(roomy(async move { self.binder(parameters).dry_run(statement).await }))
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

    /// A table, for calls that take SQL expressions. It is not opened until it is used.
    pub fn table(&self, name: &str) -> SqlTable {
        SqlTable::new(self.clone(), name)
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

    /// The stored tables, with this session's memory limit.
    pub fn database(&self) -> Database {
        let database = self.0.database.clone();
        let budget = self.local().settings.budget();
        let options = database.options().clone();
        database.with_options(Options {
            write_buffer_bytes: options.write_buffer_bytes.min(budget.write_buffer()),
            ..options
        })
    }

    pub(crate) fn local(&self) -> MutexGuard<'_, Local> {
        tarsia::task::lock(&self.0.local)
    }

    pub(crate) fn binder(&self, parameters: &Parameters) -> Binder<'_> {
        let local = self.local();
        let mut state = local.settings.state();
        state.mark_start_execution();
        let parameters = parameters
            .iter()
            .map(|(name, value)| (name.trim_start_matches('@').to_lowercase(), value.clone()))
            .collect();
        Binder {
            session: self,
            state,
            full_scan_allowed: local.settings.full_scan_allowed,
            parameters,
            data: HashMap::new(),
            target: None,
            files: Arc::default(),
        }
    }

    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.local().settings.runtime()
    }

    pub(crate) fn scratch(&self) -> &Database {
        &self.0.scratch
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

    /// The latest version of a table or, inside BEGIN, the transaction's view of it.
    pub(crate) async fn snapshot(&self, name: &str) -> Result<Snapshot> {
        let (table, transaction) = (self.handle(name)?, self.local().transaction.clone());
        match transaction.filter(|_| self.temporary(name).is_none()) {
            Some(transaction) => transaction.snapshot(&table).await,
            None => table.snapshot().await,
        }
    }
}
