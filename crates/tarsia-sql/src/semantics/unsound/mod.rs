//! Guards around the rules of DataFusion's optimizers that change the result of some plans.
//!
//! Each has a test in `test_optimizer.py`. When that passes without a guard, the guard can go.

mod dependencies;
mod filters;
mod join_keys;
mod orders;
mod shortcuts;
mod simplify;

use std::sync::Arc;

use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use dependencies::Forgetful;
pub(crate) use dependencies::ForgetfulRelations;
use shortcuts::OnlyIf;
pub(super) use simplify::Unsimplified;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn guarded(rule: Rule) -> Rule {
    match rule.name() {
        "push_down_filter" => Arc::new(filters::HoldBack(rule)),
        "replace_distinct_aggregate"
        | "eliminate_join"
        | "eliminate_duplicated_expr"
        | "optimize_projections" => Arc::new(Forgetful(rule)),
        _ => rule,
    }
}

pub(super) fn guarded_physical(rule: PhysicalRule) -> Vec<PhysicalRule> {
    match rule.name() {
        "aggregate_statistics" => vec![Arc::new(OnlyIf(shortcuts::has_true_bounds, rule))],
        "LimitAggregation" => vec![Arc::new(OnlyIf(shortcuts::sorts_its_groups, rule))],
        "join_selection" => vec![rule, Arc::new(orders::HideOrders)],
        "FilterPushdown(Post)" => vec![Arc::new(join_keys::SharedJoinsOnly(rule))],
        _ => vec![rule],
    }
}
