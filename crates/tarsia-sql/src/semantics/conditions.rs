//! Keeping long lists of conditions shallow while a plan is optimized.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::shallow::balance_conditions;

/// Follows DataFusion's rule for pushing filters down, which leaves each list as deep as it is long.
/// The rules after it look at all that lies below each operator, which would take quadratic time.
#[derive(Debug)]
pub(super) struct Rebalance;

impl OptimizerRule for Rebalance {
    fn name(&self) -> &str {
        "rebalance"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(plan));
        }
        plan.map_expressions(balance_conditions)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field, Schema};
    use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
    use datafusion::logical_expr::{Expr, col, lit, table_scan};

    use super::*;

    fn depth(expr: &Expr) -> usize {
        let Expr::BinaryExpr(binary) = expr else { return 0 };
        1 + depth(&binary.left).max(depth(&binary.right))
    }

    #[test]
    fn an_optimized_filter_is_shallow() {
        let schema = Schema::new(["a", "b"].map(|name| Field::new(name, DataType::Int32, true)).to_vec());
        let pairs = (0..64).map(|n| col("a").eq(lit(n)).and(col("b").eq(lit(n))));
        let rows = table_scan(Some("t"), &schema, None).unwrap();
        let plan = rows.filter(crate::shallow::paired(pairs.collect(), Expr::or)).unwrap().build().unwrap();
        let mut depths = Vec::new();
        let optimized = super::super::default_state().optimize(&plan).unwrap();
        let measure = |node: &LogicalPlan| {
            depths.extend(node.expressions().iter().map(depth));
            Ok(TreeNodeRecursion::Continue)
        };
        optimized.apply(measure).unwrap();
        assert_eq!(depths, [8]);
    }
}
