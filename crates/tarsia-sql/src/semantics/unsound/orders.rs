//! Orders that DataFusion gets wrong.
//!
//! It says that a hash join's rows are sorted by the probing side's order and then by the
//! other's. Where probing rows tie they are not, and a later sort is skipped or a group is split.
//! And it sorts the branches of a UNION for a merge, which it then refuses if two keys are equal in one.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

type Plan = Arc<dyn ExecutionPlan>;

/// Runs when the sides of each join are chosen, and before sorts are placed.
#[derive(Debug)]
pub(super) struct HideOrders;

impl PhysicalOptimizerRule for HideOrders {
    fn name(&self) -> &str {
        "hide_orders"
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let has_order = |node: &Plan| {
            Ok(node.properties().output_ordering().is_some()
                || node.required_input_ordering().iter().any(Option::is_some))
        };
        let sorts = plan.exists(has_order)?;
        let hidden = plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if join.left().exists(has_order)? => {
                let sides = vec![Unordered::over(join.left().clone()), join.right().clone()];
                join.builder().with_new_children(sides)?.build_exec().map(Transformed::yes)
            }
            _ if sorts && node.is::<UnionExec>() => Ok(Transformed::yes(Unordered::over(node))),
            _ => Ok(Transformed::no(node)),
        });
        Ok(hidden?.data)
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Passes its input on, and says nothing of its order.
#[derive(Debug)]
struct Unordered {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl Unordered {
    fn over(input: Plan) -> Plan {
        let mut known = input.properties().equivalence_properties().clone();
        known.clear_orderings();
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(known));
        Arc::new(Self { input, properties })
    }
}

impl DisplayAs for Unordered {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Unordered {
    fn name(&self) -> &str {
        "Unordered"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.remove(0)))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
