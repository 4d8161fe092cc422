//! The sort that clusters a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tarsia::{Data, Error, Result, Sorter};

use crate::bind::Binder;
use crate::error::{OrError, from_datafusion};
use crate::provider::Streamed;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// DataFusion's sort, which spills past the session's memory limit.
pub(super) struct SpillingSorter(Arc<TaskContext>);

impl SpillingSorter {
    pub fn new(binder: &Binder) -> Self {
        Self(Arc::new(TaskContext::from(&binder.state).with_runtime(binder.session.runtime())))
    }
}

impl Sorter for SpillingSorter {
    fn sort(&self, schema: SchemaRef, batches: Batches, by: &[usize]) -> Result<Batches> {
        let keys = by.iter().map(|&index| {
            PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)))
        });
        let order = LexOrdering::new(keys).ok_or_else(|| Error::invalid("there is no column to sort by"))?;
        let batches = Data::stream(batches);
        let start =
            Arc::new(move || futures::stream::once(std::future::ready(batches.open())).try_flatten().boxed());
        let input = StreamingTableExec::try_new(
            schema.clone(),
            vec![Arc::new(Streamed { schema, start })],
            None,
            [],
            false,
            None,
        )
        .or_error()?;
        let sorted = SortExec::new(order, Arc::new(input)).execute(0, self.0.clone()).or_error()?;
        Ok(sorted.map_err(|error| from_datafusion(&error)).boxed())
    }
}
