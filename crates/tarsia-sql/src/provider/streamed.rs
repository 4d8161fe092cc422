//! Any source of batches that can be started again, as a table for DataFusion.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::supplied::{Extent, Supplied, one_partition, renamed, slices};
use crate::error::to_datafusion;

type Start = dyn Fn() -> BoxStream<'static, tarsia::Result<RecordBatch>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Streamed {
    /// The batches' columns are given these names.
    pub schema: SchemaRef,
    pub extent: Option<Extent>,
    pub start: Arc<Start>,
}

impl std::fmt::Debug for Streamed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Streamed")
    }
}

#[async_trait]
impl TableProvider for Streamed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(self.extent?.rows)))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let indices: Arc<[usize]> =
            projection.map_or_else(|| (0..self.schema.fields.len()).collect(), Into::into);
        let (schema, start) = (Arc::new(self.schema.project(&indices)?), self.start.clone());
        let mut plan = Supplied::new(one_partition(schema.clone()), move |_, context| {
            let (schema, indices, most) =
                (schema.clone(), indices.clone(), context.session_config().batch_size());
            let pieces = start().map_err(to_datafusion).map(move |batch| {
                let batch = renamed(batch?.project(&indices)?, &schema)?;
                Result::<_>::Ok(slices(batch, most))
            });
            Ok(pieces.try_flatten().boxed())
        });
        plan.extent = self.extent;
        Ok(Arc::new(plan))
    }
}
