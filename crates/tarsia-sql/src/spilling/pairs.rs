//! Joining buckets, a pair at a time.
//!
//! Equal keys share a bucket, so a join is the union of the joins of its pairs. Each builds its
//! table on the smaller bucket. If even that is too large, the pair is divided again. Rows that
//! cannot be divided, as they have one key, are built on in parts, and the other side is read once
//! for each. That is right for the kinds of join that give no row for a probing row on its own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{JoinType, NullEquality, Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::Sender;

use super::bucket::{Bucket, Splitter};
use super::context::unmetered;
use crate::provider::{Batches, Supplied, renamed};

/// By then, what is still together has one key, but for a chance of one in 64 to this power.
const ROUNDS: u64 = 4;

#[derive(Clone)]
pub(super) struct Pairs {
    pub join: Arc<HashJoinExec>,
    pub context: Arc<TaskContext>,
    pub memory: usize,
}

impl Pairs {
    /// For the left and the right side.
    pub fn splitters(&self) -> [Splitter; 2] {
        // With NOT IN, one NULL on the right bears on every row on the left.
        let keys = self.join.on().iter().filter(|_| !self.join.null_aware).cloned();
        let nulls_differ = self.join.null_equality() == NullEquality::NullEqualsNothing;
        let (left, right): (Vec<_>, Vec<_>) = keys.unzip();
        [left, right].map(|keys| Splitter { keys: keys.into(), nulls_differ, memory: self.memory })
    }

    /// The joined rows, in no order.
    pub fn join(self, left: Vec<Bucket>, right: Vec<Bucket>) -> Batches {
        let mut output = RecordBatchReceiverStreamBuilder::new(self.join.schema(), 1);
        output.spawn(self.join_all(left, right, output.tx()));
        output.build().boxed()
    }

    async fn join_all(
        self,
        left: Vec<Bucket>,
        right: Vec<Bucket>,
        output: Sender<Result<RecordBatch>>,
    ) -> Result<()> {
        let reservation = MemoryConsumer::new("spilled join").register(self.context.memory_pool());
        let mut pairs: Vec<_> = left.into_iter().zip(right).map(|pair| (pair, 1)).collect();
        while let Some(((left, right), round)) = pairs.pop() {
            let one_fits = left.size.fits(self.memory) || right.size.fits(self.memory);
            if !one_fits && round < ROUNDS && !self.join.null_aware {
                let [for_left, for_right] = self.splitters();
                let lefts = for_left.split(left.read(), round).await?;
                let rights = for_right.split(right.read(), round).await?;
                pairs.extend(lefts.into_iter().zip(rights).map(|pair| (pair, round + 1)));
            } else if left.size.rows + right.size.rows > 0 {
                let swaps = self.swaps(&left, &right)?;
                let (build, probe) = if swaps { (right, left) } else { (left, right) };
                for part in build.parts(self.memory) {
                    reservation.resize(part.size.memory());
                    self.join_one(if swaps { [&probe, &part] } else { [&part, &probe] }, swaps, &output)
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Whether to build on the right bucket.
    fn swaps(&self, left: &Bucket, right: &Bucket) -> Result<bool> {
        use JoinType::{Full, Right, RightAnti, RightMark, RightSemi};
        let (kind, fits) = (*self.join.join_type(), |side: &Bucket| side.size.fits(self.memory));
        match (fits(left), fits(right)) {
            _ if self.join.null_aware => Ok(kind == RightAnti),
            (true, true) => Ok(right.size.memory() < left.size.memory()),
            (false, false) if kind == Full => resources_err!("too many rows on both sides have one key"),
            (false, false) => Ok(matches!(kind, Right | RightSemi | RightAnti | RightMark)),
            (_, right_fits) => Ok(right_fits),
        }
    }

    async fn join_one(
        &self,
        [left, right]: [&Bucket; 2],
        swaps: bool,
        output: &Sender<Result<RecordBatch>>,
    ) -> Result<()> {
        let (join, schema) = (&self.join, self.join.schema());
        let sides = [(join.left(), left), (join.right(), right)];
        let sides = sides.map(|(side, bucket)| Supplied::once(side.schema(), bucket.read()));
        let plain = plain(join, sides).with_projection_ref(join.projection.clone()).build()?;
        let plan = if swaps { plain.swap_inputs(PartitionMode::CollectLeft)? } else { Arc::new(plain) };
        let context = unmetered(&self.context, left.size.row_bytes() + right.size.row_bytes(), 0);
        let mut batches = plan.execute(0, context)?;
        while let Some(batch) = batches.try_next().await? {
            if output.send(Ok(renamed(batch, &schema)?)).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// The same join of other inputs. A copy would bring along its filter for the scan, and its limit.
pub(super) fn plain(join: &HashJoinExec, [left, right]: [Arc<dyn ExecutionPlan>; 2]) -> HashJoinExecBuilder {
    HashJoinExecBuilder::new(left, right, join.on().to_vec(), *join.join_type())
        .with_filter(join.filter().cloned())
        .with_partition_mode(PartitionMode::CollectLeft)
        .with_null_equality(join.null_equality())
        .with_null_aware(join.null_aware)
        .with_null_aware_value_keys(join.null_aware_value_keys)
}
