//! The ORDER BY of a subquery, WITH or view holds for the query around it, as does that of a window.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{FetchType, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{Distribution, ExecutionPlan, Partitioning};

/// Whether rows are sorted below the plan's own ORDER BY, so that spreading them over the cores
/// would mix them up. A few rows are one batch, which stays whole.
pub(crate) fn has_inner_order(plan: &LogicalPlan, batch_rows: usize) -> bool {
    use LogicalPlan as P;
    let (mut open, mut found) = (vec![(plan, false)], false);
    while let Some((node, is_inner)) = open.pop() {
        let below = match node {
            P::Limit(limit) if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(rows))) if rows <= batch_rows) => {
                false
            }
            P::Projection(_) | P::Limit(_) | P::Explain(_) | P::Analyze(_) => is_inner,
            _ => true,
        };
        found |= is_inner && matches!(node, P::Sort(_));
        open.extend(node.inputs().into_iter().map(|input| (input, below)));
    }
    found
}

/// In a plan that keeps its rows in order, stops the optimizer from removing a sort that no
/// operator demands, such as one under `array_agg`.
#[derive(Debug)]
pub(super) struct KeepSorts;

impl PhysicalOptimizerRule for KeepSorts {
    fn name(&self) -> &str {
        "keep_sorts"
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if config.optimizer.enable_round_robin_repartition {
            return Ok(plan);
        }
        let kept = plan.transform_up(|node| {
            let Some(sort) = node.downcast_ref::<SortExec>() else { return Ok(Transformed::no(node)) };
            let (order, fetch) = (Some(sort.expr().clone().into()), sort.fetch());
            // A later rule of DataFusion's takes these out again.
            let demand = OutputRequirementExec::new(node, order, Distribution::SinglePartition, fetch);
            Ok(Transformed::yes(Arc::new(demand) as _))
        });
        Ok(kept?.data)
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The rows of a window over a whole table stay in its order, instead of being dealt out to the cores.
#[derive(Debug)]
pub(super) struct KeepWindowOrder;

impl PhysicalOptimizerRule for KeepWindowOrder {
    fn name(&self) -> &str {
        "keep_window_order"
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let kept = plan.transform_up(|node| match node.downcast_ref::<RepartitionExec>() {
            Some(dealer)
                if matches!(dealer.partitioning(), Partitioning::RoundRobinBatch(_))
                    && follows_window(dealer.input()) =>
            {
                Ok(Transformed::yes(dealer.input().clone()))
            }
            _ => Ok(Transformed::no(node)),
        });
        Ok(kept?.data)
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn follows_window(mut node: &Arc<dyn ExecutionPlan>) -> bool {
    while node.is::<FilterExec>() || node.is::<ProjectionExec>() {
        node = node.children()[0];
    }
    node.is::<BoundedWindowAggExec>() || node.is::<WindowAggExec>()
}
