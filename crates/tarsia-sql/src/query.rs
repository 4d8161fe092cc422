//! A planned query, and running it.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::MemTable;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tarsia::{Database, Result};

use crate::error::{OrError, from_datafusion};
use crate::files::{Exported, export};
use crate::provider::ScanExec;
use crate::reports;
use crate::spilling::{Budget, made_bytes, read_bytes};

/// A query that is ready to run, any number of times. It reads the table versions that were the
/// latest when it was planned.
#[derive(Clone, Debug)]
pub struct Query {
    plan: LogicalPlan,
    state: SessionState,
    runtime: Arc<RuntimeEnv>,
    /// The rows, if they are known already.
    ready: Option<RecordBatch>,
}

impl Query {
    pub(crate) fn new(plan: LogicalPlan, state: SessionState, runtime: Arc<RuntimeEnv>) -> Self {
        Self { plan, state, runtime, ready: None }
    }

    pub(crate) fn of_batch(batch: RecordBatch) -> Result<Self> {
        let table =
            provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![Vec::new()]).or_error()?));
        let plan =
            LogicalPlanBuilder::scan("result", table, None).and_then(LogicalPlanBuilder::build).or_error()?;
        Ok(Self { ready: Some(batch), ..Self::new(plan, crate::semantics::default_state(), Arc::default()) })
    }

    /// Starts the query. Dropping the stream stops it.
    pub fn stream(&self) -> BoxFuture<'_, Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)>> {
        Box::pin(async move {
            if let Some(batch) = &self.ready {
                return Ok((batch.schema(), futures::stream::iter([Ok(batch.clone())]).boxed()));
            }
            let (plan, config) = self.physical().await?;
            let context =
                TaskContext::from(&self.state).with_runtime(self.runtime.clone()).with_session_config(config);
            let batches = execute_stream(plan.clone(), Arc::new(context)).or_error()?;
            Ok((plan.schema(), batches.map_err(|error| from_datafusion(&error)).boxed()))
        })
    }

    /// Runs the query to its end. There is always a batch, so that an empty result has a schema.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        let (schema, batches) = self.stream().await?;
        let batches: Vec<_> = batches.try_collect().await?;
        Ok(if batches.is_empty() { vec![RecordBatch::new_empty(schema)] } else { batches })
    }

    /// Writes the query's rows to a file. See [`export`].
    pub async fn export(&self, database: &Database, path: &Path, format: Option<&str>) -> Result<Exported> {
        let (schema, batches) = self.stream().await?;
        export(database, schema, batches, path, format).await
    }

    /// One row for each scan of a table, with the most that it would read.
    pub(crate) async fn estimate(&self) -> Result<RecordBatch> {
        let mut scans = Vec::new();
        let _ = self.physical().await?.0.apply(|node| {
            scans.extend(node.downcast_ref::<ScanExec>().map(|scan| (scan.table.clone(), scan.estimate)));
            Ok(TreeNodeRecursion::Continue)
        });
        reports::estimates(&scans)
    }

    /// With the settings to run it under, whose batch size suits its rows.
    async fn physical(&self) -> Result<(Arc<dyn ExecutionPlan>, SessionConfig)> {
        let budget = Budget::of(&self.runtime.memory_pool);
        let planned = budget.sized(self.state.config(), made_bytes(&self.plan));
        let plan = self.plan_under(&planned).await?;
        let config = budget.sized(&planned, read_bytes(&plan));
        if config.batch_size() < planned.batch_size()
            && self.stays_in_order(&config) != self.stays_in_order(&planned)
        {
            return Ok((self.plan_under(&config).await?, config));
        }
        Ok((plan, config))
    }

    fn stays_in_order(&self, config: &SessionConfig) -> bool {
        keeps_order(&self.plan) || crate::semantics::has_inner_order(&self.plan, config.batch_size())
    }

    async fn plan_under(&self, config: &SessionConfig) -> Result<Arc<dyn ExecutionPlan>> {
        let mut state = self.state.clone();
        *state.config_mut() = config.clone();
        if self.stays_in_order(config) {
            state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        crate::stack::roomy(state.create_physical_plan(&self.plan)).await.or_error()
    }
}

/// Whether a plan only passes rows along. People expect those to stay in order, and sorted input
/// is what makes a copied table prune well.
fn keeps_order(plan: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    let passes_along = |node: &P| {
        matches!(
            node,
            P::Projection(_)
                | P::Filter(_)
                | P::TableScan(_)
                | P::SubqueryAlias(_)
                | P::Limit(_)
                | P::Values(_)
                | P::Unnest(_)
                | P::EmptyRelation(_)
        )
    };
    !crate::semantics::any_node(plan, |node| !passes_along(node))
}
