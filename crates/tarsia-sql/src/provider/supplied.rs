//! A leaf of a physical plan, whose batches come from a function.

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::stream::{self, BoxStream, Stream};
use tarsia::task::lock;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// How many rows there are, and their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub rows: usize,
    pub bytes: usize,
}

impl Extent {
    pub fn row_bytes(self) -> usize {
        self.bytes / self.rows.max(1)
    }
}

type Start = dyn Fn(usize, &TaskContext) -> Result<Batches> + Send + Sync;

pub(crate) struct Supplied {
    pub extent: Option<Extent>,
    properties: Arc<PlanProperties>,
    start: Box<Start>,
}

/// The properties of rows that come in one partition, and in no known order.
pub(crate) fn one_partition(schema: SchemaRef) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(1),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

/// The same rows, even if they have no columns, under the names that a plan has for them.
pub(crate) fn renamed(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, columns, rows) = batch.into_parts();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

pub(super) fn slices(batch: RecordBatch, most_rows: usize) -> impl Stream<Item = Result<RecordBatch>> {
    let rows = batch.num_rows();
    stream::iter((0..rows).step_by(most_rows).map(move |first| match rows <= most_rows {
        true => Ok(batch.clone()),
        false => Ok(batch.slice(first, most_rows.min(rows - first))),
    }))
}

impl Supplied {
    /// `start` is given the partition's number.
    pub fn new(
        properties: Arc<PlanProperties>,
        start: impl Fn(usize, &TaskContext) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        Self { extent: None, properties, start: Box::new(start) }
    }

    /// A stream for each partition, which can run once.
    pub fn partitions(properties: Arc<PlanProperties>, streams: Vec<Batches>) -> Arc<dyn ExecutionPlan> {
        let streams = Mutex::new(streams.into_iter().map(Some).collect::<Vec<_>>());
        Arc::new(Self::new(properties, move |partition, _| {
            let stream = lock(&streams).get_mut(partition).and_then(Option::take);
            stream.ok_or_else(|| internal_datafusion_err!("partition {partition} has been read already"))
        }))
    }

    pub fn once(schema: SchemaRef, batches: Batches) -> Arc<dyn ExecutionPlan> {
        Self::partitions(one_partition(schema), vec![batches])
    }
}

impl fmt::Debug for Supplied {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Supplied {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())?;
        self.extent.iter().try_for_each(|extent| write!(f, ": rows={}", extent.rows))
    }
}

impl ExecutionPlan for Supplied {
    fn name(&self) -> &str {
        "Rows"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = self.extent.map_or(Precision::Absent, |extent| Precision::Exact(extent.rows));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.start)(partition, &context)?)))
    }
}
