//! A hash join that spills.
//!
//! It reads the side to build on first. If that fits, DataFusion's join runs as it was planned.
//! Otherwise both sides go to disk in buckets, which are joined in pairs. The plan above may count
//! on which partition a row comes out in, and in what order, so both are kept.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, JoinType, Result, SharedResult};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{AcrossPartitions, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
    execute_stream_partitioned,
};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarsia::task::lock;

use super::bucket::{Bucket, Size, Splitter};
use super::context::{sized_like, unmetered};
use super::pairs::Pairs;
use super::{Budget, in_parallel, nearby, order};
use crate::provider::{Batches, Supplied};

/// The last of the physical optimizer's rules, since the others know only DataFusion's join.
#[derive(Debug)]
pub(crate) struct SpillJoins;

impl PhysicalOptimizerRule for SpillJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join) => Ok(Transformed::yes(SpillingJoin::around(join.builder().build()?))),
            None => Ok(Transformed::no(node)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "spill_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct SpillingJoin {
    join: Arc<HashJoinExec>,
    chosen: OnceLock<Shared<BoxFuture<'static, SharedResult<Chosen>>>>,
}

/// How all partitions go on, once the side to build on has been seen.
#[derive(Clone)]
struct Chosen {
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    gauge: Arc<Gauge>,
}

/// The memory of the rows that have been read to build on.
struct Gauge {
    context: Arc<TaskContext>,
    reservation: MemoryReservation,
    /// `None` once they are too many.
    size: Mutex<Option<Size>>,
}

impl Gauge {
    fn admits(&self, more: Size) -> bool {
        let (budget, mut slot) = (Budget::of(self.context.memory_pool()), lock(&self.size));
        let others = self.context.memory_pool().reserved().saturating_sub(self.reservation.size());
        slot.iter_mut().for_each(|size| *size += more);
        slot.take_if(|size| !size.fits(budget.operators().saturating_sub(others).max(budget.small_join())));
        slot.inspect(|size| self.reservation.resize(size.memory())).is_some()
    }

    /// Reads ahead, to the end or until there are too many rows, and returns all the same rows.
    async fn read_ahead(self: Arc<Self>, mut rest: SendableRecordBatchStream) -> Result<Batches> {
        let mut read = Vec::new();
        while let Some(batch) = rest.try_next().await? {
            let admitted = self.admits(Size::of(&batch)?);
            read.push(Ok(batch));
            if !admitted {
                return Ok(stream::iter(read).chain(rest).boxed());
            }
        }
        Ok(stream::iter(read).boxed())
    }
}

async fn choose(join: Arc<HashJoinExec>, context: Arc<TaskContext>) -> Result<Chosen> {
    let reservation = MemoryConsumer::new("join").register(context.memory_pool());
    let gauge =
        Arc::new(Gauge { context: context.clone(), reservation, size: Mutex::new(Some(Size::default())) });
    let left = execute_stream_partitioned(join.left().clone(), context.clone())?;
    let left: Vec<_> = left.into_iter().map(|rows| gauge.clone().read_ahead(rows)).collect();
    let mut left = in_parallel(left.into_iter()).await?;
    let size = *lock(&gauge.size);
    let Some(size) = size else {
        let plan = spill(join, left, &context).await?;
        gauge.reservation.free();
        return Ok(Chosen { plan, context, gauge });
    };
    if let Some(key) = nearby::key(&join, size) {
        left = try_join_all(left.into_iter().map(|rows| nearby::order(rows, key.clone(), size.rows))).await?;
    }
    let (right, metered) = (join.right().clone(), context.clone());
    let right = Supplied::new(right.properties().clone(), move |partition, _| {
        Ok(right.execute(partition, metered.clone())?.boxed())
    });
    let sides = vec![Supplied::partitions(join.left().properties().clone(), left), Arc::new(right)];
    let plan = join.builder().with_new_children(sides)?.build_exec()?;
    Ok(Chosen {
        plan,
        context: unmetered(&context, size.row_bytes(), Budget::of(context.memory_pool()).small_join()),
        gauge,
    })
}

async fn split_each(splitter: &Splitter, partitions: Vec<Batches>) -> Result<Vec<Vec<Bucket>>> {
    let work: Vec<_> = partitions.into_iter().map(|rows| splitter.clone().split(rows, 0)).collect();
    in_parallel(work.into_iter()).await
}

/// Whether all rows may as well come out in the first partition.
fn may_merge_partitions(join: &HashJoinExec) -> bool {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    let properties = join.properties();
    let is_arbitrary = matches!(
        properties.partitioning,
        Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_)
    ) && properties.output_ordering().is_none()
        && (properties.eq_properties.constants().iter())
            .all(|constant| matches!(constant.across_partitions, AcrossPartitions::Uniform(_)));
    // The fate of a left row that is shared by all partitions depends on them all.
    join.mode == PartitionMode::CollectLeft
        && (is_arbitrary || matches!(join.join_type(), Left | LeftSemi | LeftAnti | LeftMark | Full))
}

async fn spill(
    join: Arc<HashJoinExec>,
    left: Vec<Batches>,
    context: &Arc<TaskContext>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (partitions, is_ordered) = (join.properties().partitioning.partition_count(), order::matters(&join)?);
    let merges = !is_ordered && may_merge_partitions(&join);
    let memory = Budget::of(context.memory_pool()).spilled_join() / if merges { 1 } else { partitions };
    let run = if is_ordered { Arc::new(order::numbered(&join)?) } else { join.clone() };
    let pairs = Pairs { join: run.clone(), context: context.clone(), memory };
    let [for_left, for_right] = pairs.splitters();
    let left = split_each(&for_left, left).await?;
    let right = match merges {
        true => vec![execute_stream(join.right().clone(), context.clone())?],
        false => execute_stream_partitioned(join.right().clone(), context.clone())?,
    };
    let right = right.into_iter().map(StreamExt::boxed);
    let right = right.map(|rows| if is_ordered { order::number(rows, run.right().schema()) } else { rows });
    let right = split_each(&for_right, right.collect()).await?;

    let mut outputs = Vec::new();
    for (left, right) in left.into_iter().cycle().zip(right) {
        let row_bytes = [&left, &right].map(|side| side.iter().map(|bucket| bucket.size.row_bytes()).max());
        let context =
            Arc::new(sized_like(context, row_bytes.into_iter().flatten().sum(), context.runtime_env()));
        let mut rows = pairs.clone().join(left, right);
        if is_ordered {
            rows = order::restore(rows, run.schema(), context.clone())?;
        }
        let mut plan = Supplied::once(join.schema(), rows);
        if let Some(rows) = join.fetch() {
            plan = Arc::new(LocalLimitExec::new(plan, rows));
        }
        outputs.push(plan.execute(0, context)?.boxed());
    }
    outputs.resize_with(partitions, || stream::empty().boxed());
    Ok(Supplied::partitions(join.properties().clone(), outputs))
}

impl SpillingJoin {
    fn around(join: HashJoinExec) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { join: Arc::new(join), chosen: OnceLock::new() })
    }
}

impl fmt::Debug for SpillingJoin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.join.fmt(f)
    }
}

impl DisplayAs for SpillingJoin {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.join.fmt_as(format, f)?;
        match self.chosen.get().and_then(Shared::peek) {
            Some(Ok(chosen)) if chosen.plan.is::<Supplied>() => f.write_str(", spilled"),
            _ => Ok(()),
        }
    }
}

impl ExecutionPlan for SpillingJoin {
    fn name(&self) -> &str {
        self.join.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.join.children()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::around(self.join.builder().with_new_children(children)?.build()?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::around(self.join.builder().reset_state().build()?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.join.dynamic_expressions_produced()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.join.metrics()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let start =
            || choose(self.join.clone(), context).map(|chosen| chosen.map_err(Arc::new)).boxed().shared();
        let batches = self.chosen.get_or_init(start).clone().map(move |chosen| {
            let Chosen { plan, context, gauge } = chosen.map_err(DataFusionError::Shared)?;
            // The memory stays reserved for as long as any partition runs.
            Result::<_>::Ok(plan.execute(partition, context)?.inspect(move |_| {
                let _reserved = &gauge;
            }))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}
