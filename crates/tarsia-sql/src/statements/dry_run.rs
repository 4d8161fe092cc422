//! Saying what statements would read, without running them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use futures::future::BoxFuture;
use tarsia::{Database, Error, ErrorKind, Result, Savepoint, Transaction};

use crate::bind::Binder;
use crate::bind::generated::{SqlCompiler, generation};
use crate::stack::roomy;
use crate::syntax::{Alter, ColumnDef, Create, Kind, Statement, Write};
use crate::{Output, Parameters, Session, reports};

/// Says how many partitions, files, rows and bytes each statement of a script would read.
///
/// No stored table changes, yet a statement sees the tables and columns that earlier ones would
/// create, alter or drop. It does not see their rows. SET, and statements that define temporary
/// tables and views, do take effect in the session; a new temporary table stays empty.
pub struct DryRun {
    session: Session,
    /// By lower-case name, transactions that never commit. `None` for a table that is dropped.
    tables: HashMap<String, Option<Transaction>>,
    /// Since BEGIN, where ROLLBACK takes each altered table.
    savepoints: Option<HashMap<String, Savepoint>>,
}

impl DryRun {
    /// Starts from the tables as they are.
    pub fn new(session: Session) -> Self {
        Self { session, tables: HashMap::new(), savepoints: None }
    }

    /// Gives one row for each scan of a table that the statement would make.
    pub fn execute<'a>(
        &'a mut self,
        statement: &'a Statement,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(roomy(async move {
            let session = self.session.clone();
            let supposed =
                self.tables.iter().map(|(name, txn)| (name.clone(), txn.as_ref().map(Transaction::snapshot)));
            let binder = Binder { supposed: supposed.collect(), ..Binder::new(&session, parameters) };
            if matches!(statement.kind, Kind::Set { .. } | Kind::CreateView { .. }) {
                return binder.execute(statement).await;
            }
            let estimate = match binder.reading_plan(&statement.kind).await? {
                Some(plan) => binder.runnable(plan).estimate().await?,
                None => reports::estimates(&[])?,
            };
            self.suppose(statement, &binder).await?;
            Output::batch(estimate)
        }))
    }

    /// Lets later statements see what this one defines.
    async fn suppose(&mut self, statement: &Statement, binder: &Binder<'_>) -> Result<()> {
        let is_temporary = |name: &str| binder.session.temporary(name).is_some();
        match &statement.kind {
            Kind::Create(create) if create.temporary => {
                drop(binder.create(create, &statement.text, false).await?)
            }
            Kind::Create(create) => self.create(create, binder).await?,
            Kind::Drop { name, is_view, .. } if *is_view || is_temporary(name) => {
                drop(binder.execute(statement).await?)
            }
            Kind::Drop { name, if_exists, .. } => {
                if !if_exists {
                    binder.snapshot(name).await?;
                }
                self.tables.insert(name.to_lowercase(), None);
            }
            Kind::Write(name, write) => match &**write {
                Write::Alter(alter) if !defines(alter) => {}
                Write::Alter(_) if is_temporary(name) => drop(binder.execute(statement).await?),
                Write::Alter(alter) => self.alter(name, alter, binder).await?,
                _ => {}
            },
            Kind::Begin => self.savepoints = Some(HashMap::new()),
            Kind::Commit => self.savepoints = None,
            Kind::Rollback => {
                for (name, savepoint) in self.savepoints.take().into_iter().flatten() {
                    if let Some(Some(txn)) = self.tables.get_mut(&name) {
                        txn.roll_back_to(savepoint);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn create(&mut self, create: &Create, binder: &Binder<'_>) -> Result<()> {
        let exists = match self.tables.get(&create.name.to_lowercase()).map(Option::is_some) {
            Some(exists) => exists,
            None => match binder.session.database().table(&create.name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                found => found.map(|_| true)?,
            },
        };
        if exists && create.if_not_exists {
            return Ok(());
        } else if exists && !create.replace {
            return Err(Error::invalid(format!("table {:?} already exists", create.name)));
        }
        let nowhere = Database::in_memory().with_compiler(Arc::new(SqlCompiler));
        let table = nowhere.create_table(&binder.table_spec(create).await?.0).await?;
        self.tables.insert(create.name.to_lowercase(), Some(table.begin().await?));
        Ok(())
    }

    async fn alter(&mut self, name: &str, alter: &Alter, binder: &Binder<'_>) -> Result<()> {
        let txn = match self.tables.entry(name.to_lowercase()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Some(binder.session.handle(name)?.begin().await?)),
        };
        // Planning has reported a table that is dropped.
        let Some(txn) = txn else { return Ok(()) };
        if let Some(savepoints) = &mut self.savepoints {
            savepoints.entry(name.to_lowercase()).or_insert_with(|| txn.savepoint());
        }
        match alter {
            Alter::AddColumns { columns, if_not_exists }
                if columns.iter().any(|column| column.generated.is_some()) =>
            {
                for column in columns {
                    if !(*if_not_exists && txn.snapshot().column(&column.name).is_ok()) {
                        add_uncomputed(column, txn, binder)?;
                    }
                }
                Ok(())
            }
            other => binder.alter(other, txn).await,
        }
    }
}

/// Whether later statements are planned by it. None of these reads or writes a file.
fn defines(alter: &Alter) -> bool {
    matches!(
        alter,
        Alter::AddColumns { .. }
            | Alter::DropColumns { .. }
            | Alter::RenameColumn(..)
            | Alter::SetType(..)
            | Alter::SetProperties(_)
    )
}

/// Adds a generated column as a plain one, since the engine would compute it for every row.
fn add_uncomputed(column: &ColumnDef, txn: &mut Transaction, binder: &Binder) -> Result<()> {
    let schema = txn.snapshot().schema();
    let found = column.generated.as_ref().map(|expression| generation(expression, &schema)).transpose()?;
    let plain = ColumnDef { not_null: column.not_null && found.is_none(), ..column.clone() };
    txn.add_columns(&[binder.new_column(&plain, found.map(|(_, data_type)| data_type))?])
}
