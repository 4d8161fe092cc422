//! The plans for which two shortcuts through aggregates are right.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

use super::PhysicalRule;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs a rule on the plans that pass a test.
#[derive(Debug)]
pub(super) struct OnlyIf(pub fn(&Plan) -> bool, pub PhysicalRule);

impl PhysicalOptimizerRule for OnlyIf {
    fn name(&self) -> &str {
        self.1.name()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if self.0(&plan) { self.1.optimize(plan, config) } else { Ok(plan) }
    }

    fn schema_check(&self) -> bool {
        self.1.schema_check()
    }
}

fn all<T: ExecutionPlan>(plan: &Plan) -> Vec<&T> {
    let (mut open, mut found) = (vec![plan], Vec::new());
    while let Some(node) = open.pop() {
        found.extend(node.downcast_ref::<T>());
        open.extend(node.children());
    }
    found
}

/// For taking `min` and `max` from statistics. Those of a UNION include the constants of a branch without rows.
pub(super) fn has_true_bounds(plan: &Plan) -> bool {
    let mut calls = all::<AggregateExec>(plan).into_iter().flat_map(AggregateExec::aggr_expr);
    all::<UnionExec>(plan).is_empty() || calls.all(|call| call.fun().name() == "count")
}

/// For keeping only the top groups. The rule follows the sort's key by its name, through windows,
/// calculations and further aggregates.
pub(super) fn sorts_its_groups(plan: &Plan) -> bool {
    let mut groupings = all::<AggregateExec>(plan);
    groupings.retain(|step| *step.mode() != AggregateMode::Partial);
    let ([sort], [_]) = (&all::<SortExec>(plan)[..], &groupings[..]) else { return false };
    let Some(key) = sort.expr().first().expr.downcast_ref::<Column>() else { return false };
    let Some(results) = sort.input().downcast_ref::<ProjectionExec>() else {
        return sort.input().is::<AggregateExec>();
    };
    let Some(source) = results.expr()[key.index()].expr.downcast_ref::<Column>() else { return false };
    let namesakes = results.expr().iter().filter(|it| it.alias == key.name() || it.alias == source.name());
    namesakes.count() == 1 && results.input().is::<AggregateExec>()
}
