//! Running statements, by lowering each to calls on the engine.

mod alter;
mod change;
mod create;
mod insert;
mod optimize;
mod rows;
pub(crate) mod show;

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ExplainFormat, ExplainOption, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use tarsia::{Change, Error, ErrorKind, Overwrite, Result, Transaction};

use crate::bind::{Binder, Target};
use crate::error::OrError;
use crate::session::Temporary;
use crate::syntax::{Alter, Kind, Statement, Write};
use crate::transaction::Job;
use crate::{DEFAULT_RETENTION, Output};

impl Write {
    /// What the history calls it.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::Insert(insert) if insert.overwrite => "OVERWRITE",
            Self::Overwrite { .. } => "OVERWRITE",
            Self::Insert(_) | Self::Append(_) => "APPEND",
            Self::Change(change) => change.operation,
            Self::UpdateByAddress { .. } => "UPDATE",
            Self::AddAndFill(_) | Self::Alter(Alter::AddColumns { .. }) => "ADD COLUMNS",
            Self::Alter(_) => "ALTER",
            Self::Restore { .. } => "RESTORE",
            Self::Optimize { .. } => "OPTIMIZE",
        }
    }
}

impl Binder<'_> {
    pub async fn execute(&self, statement: &Statement) -> Result<Output> {
        let session = self.session;
        if !matches!(statement.kind, Kind::Write(..) | Kind::Commit) {
            session.forbid_replay();
        }
        Ok(match &statement.kind {
            Kind::Query(query) => Output::Rows(Box::new(self.query(query.clone()).await?)),
            Kind::Write(table, write) => {
                let (write, text, parameters) =
                    (Write::clone(write), statement.text.clone(), self.parameters.clone());
                Output::Written(
                    session
                        .write(
                            Job { table: table.clone(), write, text, parameters, data: Default::default() },
                            None,
                        )
                        .await?,
                )
            }
            Kind::Explain { analyze, inner } => self.explain(inner, *analyze).await?,
            Kind::Create(create) => self.create(create, &statement.text, true).await?,
            Kind::CreateView { name, query, replace } => {
                self.bind(query.clone()).await?;
                session
                    .add_temporary(name, Temporary::View(query.clone()), *replace)
                    .map(|()| Output::Done)?
            }
            Kind::Drop { name, is_view, if_exists } => match self.drop(name, *is_view).await {
                Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => Output::Done,
                dropped => dropped?,
            },
            Kind::Vacuum { table, retain_hours, dry_run } => {
                let retain = retain_hours.map_or(DEFAULT_RETENTION, |hours| {
                    Duration::try_from_secs_f64(hours * 3600.0).unwrap_or(Duration::MAX)
                });
                Output::batch(show::vacuumed(&session.table(table).vacuum(retain, *dry_run).await?)?)?
            }
            Kind::Show(what) => Output::batch(self.show(what).await?)?,
            Kind::Set { name, value } => session.set(name, value).map(|()| Output::Done)?,
            Kind::Begin => session.begin().map(|()| Output::Done)?,
            Kind::Commit | Kind::Rollback => session
                .end(matches!(statement.kind, Kind::Commit))
                .await?
                .map_or(Output::Done, Output::Written),
        })
    }

    pub async fn dry_run(&self, statement: &Statement) -> Result<Output> {
        match &statement.kind {
            Kind::Set { .. } | Kind::CreateView { .. } => self.execute(statement).await,
            kind => {
                let estimate = match self.reading_plan(kind).await? {
                    Some(plan) => self.runnable(plan).estimate().await?,
                    None => crate::query::estimates(&[])?,
                };
                // Later statements need its columns.
                if let Kind::Create(create) = kind
                    && create.temporary
                {
                    self.create(create, &statement.text, false).await?;
                }
                Output::batch(estimate)
            }
        }
    }

    async fn explain(&self, kind: &Kind, analyze: bool) -> Result<Output> {
        if analyze && !matches!(kind, Kind::Query(_)) {
            return Err(Error::unsupported("EXPLAIN ANALYZE takes a query, because it runs it"));
        }
        let plan = self
            .reading_plan(kind)
            .await?
            .ok_or_else(|| Error::invalid("this statement reads no rows, so it has no plan to explain"))?;
        let options = ExplainOption::default().with_analyze(analyze).with_format(ExplainFormat::Indent);
        let explained =
            LogicalPlanBuilder::from(plan).explain_option_format(options).and_then(LogicalPlanBuilder::build);
        Ok(Output::Rows(Box::new(self.runnable(explained.or_error()?))))
    }

    /// The query that does a statement's reading, if it reads rows.
    async fn reading_plan(&self, kind: &Kind) -> Result<Option<LogicalPlan>> {
        let query = match kind {
            Kind::Query(query) => Some(query.clone()),
            Kind::Create(create) => create.query.clone(),
            Kind::Write(table, write) => {
                let snapshot = self.snapshot(table).await?;
                match &**write {
                    Write::Insert(insert) => Some(insert.query.clone()),
                    Write::Change(change) => {
                        let target =
                            Target { rows: snapshot.clone(), whole: snapshot, evolve: change.evolve };
                        return Ok(Some(
                            Self { target: Some(target), ..self.clone() }.lower(change).await?.plan,
                        ));
                    }
                    Write::Optimize { filter, .. } | Write::Restore { filter, .. } if !matches!(&**write, Write::Restore { columns, .. } if columns.is_empty()) =>
                    {
                        let columns = if let Write::Restore { columns, .. } = &**write {
                            columns.clone()
                        } else {
                            show::column_names(&snapshot)
                        };
                        let items = columns
                            .iter()
                            .map(|name| {
                                datafusion::sql::sqlparser::ast::Expr::Identifier(crate::syntax::quoted(name))
                            })
                            .collect();
                        Some(crate::syntax::select(
                            items,
                            vec![crate::syntax::alone(crate::syntax::table_factor(table, None))],
                            filter.clone(),
                        )?)
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        Ok(match query {
            Some(query) => {
                let is_upkeep =
                    matches!(kind, Kind::Write(_, write) if matches!(**write, Write::Optimize { .. }));
                let binder = Self { full_scan_allowed: self.full_scan_allowed || is_upkeep, ..self.clone() };
                Some(binder.bind(query).await?.plan)
            }
            None => None,
        })
    }

    async fn drop(&self, name: &str, is_view: bool) -> Result<Output> {
        match (self.session.temporary(name), is_view) {
            (Some(Temporary::View(_) | Temporary::Data(_)), true) | (Some(Temporary::Data(_)), false) => {}
            (Some(Temporary::Table), false) => drop(self.session.scratch().drop_table(name).await?),
            (None, false) => {
                self.session.refuse_in_transaction("DROP TABLE")?;
                return self.session.database().drop_table(name).await.map(Output::Written);
            }
            (None, true) => return Err(Error::not_found(format!("there is no view {name:?}"))),
            (Some(_), _) => {
                return Err(Error::invalid(format!(
                    "{name:?} is not a {}",
                    if is_view { "view" } else { "table" }
                )));
            }
        }
        self.session.remove_temporary(name);
        Ok(Output::Done)
    }

    /// The same binder, seeing the table as `txn` has it now.
    fn aimed_at(&self, txn: &Transaction, row_wise: bool, evolve: bool) -> Self {
        let rows = if row_wise { txn.row_wise_snapshot() } else { txn.snapshot() };
        Self { target: Some(Target { rows, whole: txn.snapshot(), evolve }), ..self.clone() }
    }

    pub async fn apply(&self, write: &Write, txn: &mut Transaction) -> Result<()> {
        match write {
            Write::Insert(insert) => self.aimed_at(txn, false, false).insert(insert, txn).await,
            Write::Change(change) => self.change(change, txn).await,
            Write::AddAndFill(change) => self.add_and_fill(change, txn).await,
            Write::Alter(alter) => self.alter(alter, txn).await,
            Write::Append(data) => txn.append(data.clone()).await,
            Write::Overwrite { data, filter, schema } => {
                let what = match (schema, filter) {
                    (Some(schema), _) => Overwrite::Table(schema.clone()),
                    (_, Some(_)) => Overwrite::Where(self.filter(&txn.snapshot(), filter.as_ref()).await?),
                    _ => Overwrite::All,
                };
                txn.overwrite(data.clone(), &what).await
            }
            Write::UpdateByAddress { rows, columns } => {
                let change = |batch: RecordBatch| async move {
                    let named = columns.iter().map(|(name, index)| (name, batch.column(*index).clone()));
                    let mut values = RecordBatch::try_from_iter(named)?;
                    let rows = tarsia::cast::assign(&values.remove_column(0), &DataType::UInt64)
                        .map_err(|error| error.context(tarsia::ROW_ID))?;
                    Ok(Change::update(arrow::array::AsArray::as_primitive(&rows).clone(), values))
                };
                txn.change_rows(rows.stream().and_then(change)).await
            }
            Write::Restore { version, columns, filter } => {
                let version = self.version_number(txn, version).await?;
                if columns.is_empty() {
                    return txn.restore(version).await;
                }
                let filter = self.filter(&txn.snapshot(), filter.as_ref()).await?;
                txn.restore_columns(version, &columns.iter().map(String::as_str).collect::<Vec<_>>(), &filter)
                    .await
            }
            Write::Optimize { how, filter } => {
                let filter = self.filter(&txn.snapshot(), filter.as_ref()).await?;
                txn.optimize(*how, &filter, Some(&optimize::SpillingSorter::new(self))).await
            }
        }
    }

    async fn version_number(&self, txn: &Transaction, as_of: &crate::syntax::AsOf) -> Result<u64> {
        Ok(match self.version(as_of)? {
            tarsia::Version::Number(number) => number,
            other => self.session.handle(txn.snapshot().name())?.snapshot_at(other).await?.version(),
        })
    }
}
