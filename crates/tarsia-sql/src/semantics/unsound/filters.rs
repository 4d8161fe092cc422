//! Conditions that must not be pushed down.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rule;
use crate::semantics::rewrite::filtered;

fn stays_above(test: &Expr, node: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    match node {
        // A total has its row even if the condition leaves it no input.
        P::Aggregate(total) if matches!(total.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
            !test.any_column_refs() || test.is_volatile()
        }
        // `random() < 0.1` would sample other rows than these.
        P::Aggregate(_) | P::Distinct(_) | P::Window(_) | P::Unnest(_) | P::Join(_) => test.is_volatile(),
        _ => false,
    }
}

/// Hides them from the rule that it holds.
#[derive(Debug)]
pub(super) struct HoldBack(pub Rule);

impl OptimizerRule for HoldBack {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // The rule takes filters that follow each other as one.
        let (mut tests, mut below) = (Vec::new(), &plan);
        while let LogicalPlan::Filter(filter) = below {
            tests.splice(..0, split_conjunction(&filter.predicate));
            below = &filter.input;
        }
        if !tests.iter().any(|test| stays_above(test, below)) {
            return self.0.rewrite(plan, config);
        }
        let (held, free) = tests.into_iter().cloned().partition(|test| stays_above(test, below));
        let pushed = self.0.rewrite(filtered(below.clone(), free)?, config)?;
        filtered(pushed.data, held).map(Transformed::yes)
    }
}
