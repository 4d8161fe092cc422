//! The sort that clusters a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tarsia::{Error, Result, Sorter};

use crate::bind::Binder;
use crate::error::{OrError, from_datafusion, to_datafusion};
use crate::provider::Supplied;
use crate::spilling::sized_for;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// DataFusion's sort, which spills past the session's memory limit.
pub(super) struct SpillingSorter<'a>(&'a SessionState, Arc<RuntimeEnv>);

impl<'a> SpillingSorter<'a> {
    pub fn new(binder: &'a Binder) -> Self {
        Self(&binder.state, binder.session.runtime())
    }
}

impl Sorter for SpillingSorter<'_> {
    fn sort(&self, schema: SchemaRef, mut batches: Batches, by: &[usize]) -> Result<Batches> {
        let keys = by.iter().map(|&index| {
            PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)))
        });
        let order = LexOrdering::new(keys).ok_or_else(|| Error::invalid("there is no column to sort by"))?;
        let context = TaskContext::from(self.0).with_runtime(self.1.clone());
        let sorted = async move {
            let first = batches.try_next().await?;
            let row_bytes =
                first.as_ref().map_or(0, |batch| tarsia::spill::bytes_of(batch) / batch.num_rows().max(1));
            let input = stream::iter(first.map(Ok)).chain(batches).map_err(to_datafusion).boxed();
            let sort = SortExec::new(order, Supplied::once(schema, input));
            let sorted = sort.execute(0, sized_for(context, row_bytes)).or_error()?;
            Result::<_>::Ok(sorted.map_err(|error| from_datafusion(&error)))
        };
        Ok(stream::once(sorted).try_flatten().boxed())
    }
}
