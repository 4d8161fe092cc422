//! A table version as DataFusion sees it.

mod exec;
mod expression;
mod streamed;
mod supplied;
mod text_equality;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Result, Statistics};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
pub(crate) use exec::ScanExec;
pub(crate) use expression::{to_expression, to_filter};
pub(crate) use streamed::Streamed;
pub(crate) use supplied::{Batches, Extent, Supplied, renamed};
use tarsia::{Filter, Snapshot};

use crate::error::to_datafusion;
use crate::semantics::unsigned_nans;
use crate::shallow::balance_conditions;
use crate::types::unpacked;

/// The name under which a statement sees the `_rowid` of the table that it changes.
pub(crate) const TARGET_ROW_ID: &str = "#rowid";

/// The engine's name for a column of a provider.
fn table_column(name: &str) -> &str {
    if name == TARGET_ROW_ID { tarsia::ROW_ID } else { name }
}

/// A table version for a program's own DataFusion context. Projections, filters and limits reach
/// the engine. Dictionary columns appear as their values.
#[derive(Debug)]
pub struct TarsiaProvider {
    snapshot: Snapshot,
    schema: SchemaRef,
    /// Set for the target of `EVOLVE COLUMNS`.
    needs_partition_filter: bool,
}

impl TarsiaProvider {
    /// Offers the snapshot's visible columns.
    pub fn new(snapshot: Snapshot) -> Self {
        let fields = snapshot.schema().fields.iter().map(|field| field.as_ref().clone()).collect();
        Self::with_fields(snapshot, fields, false)
    }

    /// Offers these columns, in any letter case.
    pub(crate) fn with_fields(snapshot: Snapshot, fields: Vec<Field>, needs_partition_filter: bool) -> Self {
        let fields = fields.into_iter().map(|field| {
            let data_type = unpacked(field.data_type()).clone();
            field.with_data_type(data_type)
        });
        Self { snapshot, schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), needs_partition_filter }
    }
}

/// The rule for an update that is spelt with `EVOLVE COLUMNS`.
pub(crate) fn check_evolve_filter(snapshot: &Snapshot, filter: &Filter) -> tarsia::Result<()> {
    snapshot.check_partition_filter(filter, "EVOLVE COLUMNS")
}

#[async_trait]
impl TableProvider for TarsiaProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(
            Statistics::new_unknown(&self.schema)
                .with_num_rows(Precision::Exact(self.snapshot.rows() as usize)),
        )
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if filter.is_volatile() { Unsupported } else { Exact }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(indices) => Arc::new(self.schema.project(indices)?),
            None => self.schema.clone(),
        };
        let filter = match conjunction(filters.iter().cloned().map(unnormalize_col)) {
            Some(condition) => to_filter(
                state,
                balance_conditions(condition)?.data,
                &DFSchema::try_from(self.schema.clone())?,
                !self.snapshot.partition_by().is_empty(),
            )?,
            None => Filter::ALL,
        };
        if self.needs_partition_filter {
            check_evolve_filter(&self.snapshot, &filter).map_err(to_datafusion)?;
        }
        let is_filtered = !filter.is_all();
        let columns = schema.fields.iter().map(|field| table_column(field.name()));
        let scan = self
            .snapshot
            .scan()
            .columns(columns)
            .filter(filter)
            .unpack_dictionaries()
            .map_columns(unsigned_nans);
        let scan = limit.into_iter().fold(scan, tarsia::Scan::limit);
        // Starting the scan reads nothing yet, but it checks the partition filter and notes the
        // read. Both must happen even if `count(*)` is then answered from the statistics.
        drop(scan.stream().map_err(to_datafusion)?);
        Ok(Arc::new(
            ScanExec::new(self.snapshot.name(), scan, schema, is_filtered, limit).map_err(to_datafusion)?,
        ))
    }
}
