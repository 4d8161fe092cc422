//! The sort that clusters a table.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tarsia::{Error, Result, Sorter};

use crate::bind::Binder;
use crate::error::{OrError, from_datafusion, to_datafusion};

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
        let input = Arc::new(Once(schema.clone(), Mutex::new(Some(batches))));
        let input = StreamingTableExec::try_new(schema, vec![input], None, [], false, None).or_error()?;
        let sorted = SortExec::new(order, Arc::new(input)).execute(0, self.0.clone()).or_error()?;
        Ok(sorted.map_err(|error| from_datafusion(&error)).boxed())
    }
}

struct Once(SchemaRef, Mutex<Option<Batches>>);

impl std::fmt::Debug for Once {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the rows to sort")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.1.lock().ok().and_then(|mut batches| batches.take());
        Box::pin(RecordBatchStreamAdapter::new(
            self.0.clone(),
            futures::stream::iter(batches).flatten().map_err(to_datafusion),
        ))
    }
}
