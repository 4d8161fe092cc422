//! What a statement would read: EXPLAIN, and dry runs.

use datafusion::logical_expr::{ExplainFormat, ExplainOption, LogicalPlan, LogicalPlanBuilder};

use tarsia::{Error, Result};

use super::rows::column_names;
use crate::Output;
use crate::bind::{Binder, Target};
use crate::error::OrError;
use crate::reports;
use crate::syntax::{Kind, Statement, Write};

impl Binder<'_> {
    pub async fn dry_run(&self, statement: &Statement) -> Result<Output> {
        match &statement.kind {
            Kind::Set { .. } | Kind::CreateView { .. } => self.execute(statement).await,
            kind => {
                let estimate = match self.reading_plan(kind).await? {
                    Some(plan) => self.runnable(plan).estimate().await?,
                    None => reports::estimates(&[])?,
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

    pub(super) async fn explain(&self, kind: &Kind, analyze: bool) -> Result<Output> {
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
                            column_names(&snapshot)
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
}
