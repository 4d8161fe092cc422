//! EXPLAIN, and the query that stands for what a statement reads.

use datafusion::logical_expr::{ExplainFormat, ExplainOption, LogicalPlan, LogicalPlanBuilder};

use datafusion::sql::sqlparser::ast::Expr;
use tarsia::{Error, Result};

use super::rows::column_names;
use crate::Output;
use crate::bind::{Binder, Target};
use crate::error::OrError;

use super::insert::literal_rows;
use crate::syntax::{Kind, Write, alone, quoted, select, table_factor};

impl Binder<'_> {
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
    pub(super) async fn reading_plan(&self, kind: &Kind) -> Result<Option<LogicalPlan>> {
        let query = match kind {
            Kind::Query(query) => Some(query),
            Kind::Create(create) => create.query.as_ref(),
            Kind::Write(table, write) => return self.plan_of_write(table, write).await,
            _ => None,
        };
        let Some(query) = query else { return Ok(None) };
        Ok(Some(self.bind(query.clone()).await?.plan))
    }

    async fn plan_of_write(&self, name: &str, write: &Write) -> Result<Option<LogicalPlan>> {
        let table = self.snapshot(name).await?;
        let reading = |columns: &[String], filter: &Option<Expr>| {
            // A restore can name a column that has been dropped.
            let present = columns.iter().filter(|column| table.column(column).is_ok());
            let items = present.map(|column| Expr::Identifier(quoted(column))).collect();
            select(items, vec![alone(table_factor(name, None))], filter.clone())
        };
        let query = match write {
            // These are no query: they may say DEFAULT, and each value has a type of its own.
            Write::Insert(insert) if literal_rows(insert).is_some() => select(Vec::new(), Vec::new(), None)?,
            Write::Insert(insert) => insert.query.clone(),
            Write::Change(change) => {
                let target = Some(Target { rows: table.clone(), whole: table, evolve: change.evolve });
                return Ok(Some(Self { target, ..self.clone() }.lower(change).await?.plan));
            }
            Write::Optimize { filter, .. } => reading(&column_names(&table), filter)?,
            Write::Restore { columns, filter, .. } if !columns.is_empty() => reading(columns, filter)?,
            _ => return Ok(None),
        };
        let full_scan_allowed = self.full_scan_allowed || matches!(write, Write::Optimize { .. });
        Ok(Some(Self { full_scan_allowed, ..self.clone() }.bind(query).await?.plan))
    }
}
