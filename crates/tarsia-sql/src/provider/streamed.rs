//! Any source of batches that can be started again, as a table for DataFusion.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::supplied::{Extent, Supplied, one_partition, renamed, slices};
use crate::error::to_datafusion;

/// A slice may be charged for this much of the buffers behind it, or for four times its own size.
const SLACK_BYTES: usize = 16 << 20;

type Start = dyn Fn() -> BoxStream<'static, tarsia::Result<RecordBatch>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Streamed {
    /// The batches' columns are given these names.
    pub schema: SchemaRef,
    pub extent: Option<Extent>,
    /// Whether all the rows stay in memory anyway, so that keeping a slice of them costs nothing.
    pub is_held: bool,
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
        let is_held = self.is_held;
        let mut plan = Supplied::new(one_partition(schema.clone()), move |_, context| {
            let (schema, indices, most) =
                (schema.clone(), indices.clone(), context.session_config().batch_size());
            let pieces = start().map_err(to_datafusion).map(move |batch| {
                let batch =
                    renamed(crate::semantics::with_unsigned_nans(&batch?.project(&indices)?)?, &schema)?;
                Result::<_>::Ok(slices(batch, most))
            });
            Ok(pieces.try_flatten().map(move |piece| if is_held { detached(piece?) } else { piece }).boxed())
        });
        plan.extent = self.extent;
        Ok(Arc::new(plan))
    }
}

/// DataFusion charges each slice for all the buffers behind it. A few slices of a large table would
/// seem to fill the memory limit, and send work that fits to disk.
fn detached(batch: RecordBatch) -> Result<RecordBatch> {
    if batch.get_array_memory_size() <= SLACK_BYTES.max(4 * tarsia::spill::bytes_of(&batch)) {
        return Ok(batch);
    }
    let columns = batch.columns().iter().map(detached_column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

/// Numbers need no copy: a buffer with another owner has no more capacity than length.
fn detached_column(column: &ArrayRef) -> Result<ArrayRef> {
    if column.data_type().is_primitive() && column.nulls().is_none() {
        let data = column.to_data();
        let values = Buffer::from(Bytes::from(data.buffers()[0].clone()));
        return Ok(make_array(data.into_builder().buffers(vec![values]).build()?));
    }
    let item = match column.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            item.data_type()
        }
        other => other,
    };
    // `take` panics on a struct with a NULL in a required field, which pyarrow lets through.
    if item.is_nested() {
        return Ok(column.clone());
    }
    Ok(arrow::compute::take(column, &UInt64Array::from_iter_values(0..column.len() as u64), None)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::StructArray;

    use super::*;

    #[test]
    fn a_struct_is_not_taken() {
        let field: ArrayRef = Arc::new(UInt64Array::from(vec![None, Some(1)]));
        let column: ArrayRef = Arc::new(StructArray::try_from(vec![("a", field)]).unwrap());
        assert!(Arc::ptr_eq(&detached_column(&column).unwrap(), &column));
    }
}
