//! Where our SQL means something other than DataFusion's does by default.

mod amended;
mod arguments;
mod arithmetic;
mod calls;
mod canonical;
mod casts;
mod checked;
mod conditions;
mod correlated;
mod extremes;
mod frames;
mod functions;
mod members;
mod multisets;
mod operands;
mod order;
mod overflow;
mod patterns;
mod rewrite;
mod sums;
mod timestamps;
mod types;
mod unsound;
mod windows;

use std::sync::{Arc, LazyLock};

pub(crate) use arguments::on_array;
pub(crate) use canonical::{CANONICAL, unsigned_nans, with_unsigned_nans};
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
pub(crate) use order::has_inner_order;
pub(crate) use rewrite::{
    any_node, cells, columns, compared, has_subquery, in_any, rewrite_expressions, rewrite_unions,
};
pub(crate) use timestamps::{assign, session_zone};
pub(crate) use types::Types;
pub(crate) use unsound::ForgetfulRelations;

/// The state that every session starts from. Building it takes longer than a small statement.
pub(crate) fn default_state() -> SessionState {
    static STATE: LazyLock<SessionState> = LazyLock::new(|| {
        // One core builds a shared hash table, which matters less the fewer others wait for it.
        let shared_rows = ((64 << 20) / tarsia::task::cores()).max(4 << 20);
        let config = SessionConfig::new()
            .with_batch_size(32 << 10)
            .with_create_default_catalog_and_schema(false)
            // Keys are often row numbers, for which an array beats a hash table. This one is 32 MB.
            .set_usize("datafusion.execution.perfect_hash_join_small_build_threshold", 8 << 20)
            // One shared table spares shuffling both sides, and keeps the probing side in order.
            .set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 32 * shared_rows)
            .set_usize("datafusion.optimizer.hash_join_single_partition_threshold_rows", shared_rows)
            // The check fails where only the logical plan sees that a CASE is never NULL.
            .set_bool("datafusion.execution.skip_physical_aggregate_schema_check", true)
            // It moves the reading of a struct's field below joins, and mixes up their columns.
            .set_bool("datafusion.optimizer.enable_leaf_expression_pushdown", false)
            .set_bool("datafusion.sql_parser.enable_subquery_sort_elimination", false)
            .set_str("datafusion.execution.time_zone", "UTC");
        let mut planners = SessionStateDefaults::default_expr_planners();
        planners.insert(0, Arc::new(arithmetic::Operators));
        planners.insert(0, Arc::new(members::Members));
        planners.insert(0, Arc::new(calls::Calls));
        let mut physical_rules: Vec<_> =
            PhysicalOptimizer::new().rules.into_iter().flat_map(unsound::guarded_physical).collect();
        physical_rules.insert(1, Arc::new(order::KeepSorts));
        physical_rules.push(Arc::new(order::KeepWindowOrder));
        physical_rules.push(Arc::new(crate::spilling::SpillJoins));
        let mut rules = Analyzer::new().rules;
        rules.insert(0, Arc::new(unsound::Unsimplified));
        rules.insert(0, Arc::new(canonical::Spans));
        rules.insert(0, Arc::new(timestamps::InSessionZone));
        rules.insert(0, Arc::new(operands::Operands));
        rules.insert(0, Arc::new(windows::Offsets));
        rules.push(Arc::new(casts::Casts));
        rules.push(Arc::new(multisets::CountCopies));
        let mut scalars = SessionStateDefaults::default_scalar_functions();
        scalars.extend(functions::all().into_iter().chain(amended::all()).map(Arc::new));
        rules.push(Arc::new(overflow::CheckOverflow));
        rules.push(Arc::new(extremes::Extremes));
        rules.push(Arc::new(frames::Frames));
        rules.push(Arc::new(canonical::FloatsAndKeys));
        rules.push(Arc::new(correlated::Correlated));
        let mut logical_rules = Vec::new();
        for rule in Optimizer::new().rules {
            let deepens = rule.name() == "push_down_filter";
            logical_rules.push(unsound::guarded(rule));
            logical_rules.extend(deepens.then(|| Arc::new(conditions::Rebalance) as _));
        }
        let builder = SessionStateBuilder::new().with_config(config).with_default_features();
        builder
            .with_physical_optimizer_rules(physical_rules)
            .with_optimizer_rules(logical_rules)
            .with_expr_planners(planners)
            .with_analyzer_rules(rules)
            .with_scalar_functions(scalars)
            .build()
    });
    STATE.clone()
}
