//! Any source of batches that can be started again, as a table for DataFusion.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::error::to_datafusion;

type Start = dyn Fn() -> BoxStream<'static, tarsia::Result<RecordBatch>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Streamed {
    /// The batches' columns are given these names.
    pub schema: SchemaRef,
    pub start: Arc<Start>,
}

impl Streamed {
    pub fn into_table(self) -> datafusion::common::Result<StreamingTable> {
        StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self)])
    }
}

impl std::fmt::Debug for Streamed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Streamed")
    }
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let renamed = (self.start)()
            .map_err(to_datafusion)
            .map(move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), renamed))
    }
}
