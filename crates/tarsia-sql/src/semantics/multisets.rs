//! EXCEPT ALL and INTERSECT ALL count the copies of a row.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, NullEquality, Result};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;

/// DataFusion plans a join that keeps all the copies or none. Here the nth copy on one side
/// matches only the nth on the other. It runs after type coercion, which can make rows equal.
#[derive(Debug)]
pub(super) struct CountCopies;

fn numbered(side: &Arc<LogicalPlan>, row: Vec<Expr>, name: &str) -> Result<Arc<LogicalPlan>> {
    let copy = row_number().partition_by(row).build()?.alias(name);
    LogicalPlanBuilder::from(side.clone()).window([copy])?.build().map(Arc::new)
}

impl AnalyzerRule for CountCopies {
    fn name(&self) -> &str {
        "count_copies"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let counted = plan.transform_up_with_subqueries(|node| {
            // Until the optimizer has run, only set operations make such a join.
            let LogicalPlan::Join(
                join @ Join {
                    join_type: JoinType::LeftSemi | JoinType::LeftAnti,
                    null_equality: NullEquality::NullEqualsNull,
                    ..
                },
            ) = &node
            else {
                return Ok(Transformed::no(node));
            };
            if matches!(*join.left, LogicalPlan::Distinct(_)) {
                return Ok(Transformed::no(node));
            }
            let (ours, theirs) = join.on.iter().cloned().unzip();
            let (left, right) =
                (numbered(&join.left, ours, "#left")?, numbered(&join.right, theirs, "#right")?);
            let mut on = join.on.clone();
            on.push((Column::new_unqualified("#left").into(), Column::new_unqualified("#right").into()));
            let joined = Join { schema: left.schema().clone(), left, right, on, ..join.clone() };
            let columns = join.schema.columns().into_iter().map(Expr::Column);
            LogicalPlanBuilder::from(LogicalPlan::Join(joined))
                .project(columns)?
                .build()
                .map(Transformed::yes)
        });
        Ok(counted?.data)
    }
}
