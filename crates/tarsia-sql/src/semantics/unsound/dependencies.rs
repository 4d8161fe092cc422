//! Keeping DataFusion from acting on its functional dependencies.
//!
//! It takes a column that was unique before a join for the key of any grouping that includes it.
//! `GROUP BY g, w` then seems to have one row for each `g`, and later sorts, groupings and DISTINCTs
//! lose `w`. Tables declare no keys, so little is lost by forgetting them all.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Distinct, LogicalPlan, MaterializedCtePlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::Rule;
use crate::semantics::any_node;

fn has_dependencies(node: &LogicalPlan) -> bool {
    !node.schema().functional_dependencies().is_empty()
}

fn forget(plan: LogicalPlan) -> Result<LogicalPlan> {
    use LogicalPlan as P;
    let forgotten = plan.transform_up_with_subqueries(|mut node| {
        let schema = match &mut node {
            other if !has_dependencies(other) => return Ok(Transformed::no(node)),
            P::Aggregate(own) => &mut own.schema,
            P::AsOfJoin(own) => &mut own.schema,
            P::Distinct(Distinct::On(own)) => &mut own.schema,
            P::Join(own) => &mut own.schema,
            P::MaterializedCte(MaterializedCtePlan::Scan(own)) => &mut own.schema,
            P::Projection(own) => &mut own.schema,
            P::SubqueryAlias(own) => &mut own.schema,
            P::Union(own) => &mut own.schema,
            P::Unnest(own) => &mut own.schema,
            P::Window(own) => &mut own.schema,
            _ => return Ok(Transformed::no(node)),
        };
        *schema =
            DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?.into();
        Ok(Transformed::yes(node))
    });
    Ok(forgotten?.data)
}

/// For the planner, which adds the columns that seem to depend on a GROUP BY to its keys.
#[derive(Debug, Default)]
pub(crate) struct ForgetfulRelations {
    /// Set for the call that this planner makes itself.
    passes_on: AtomicBool,
}

impl RelationPlanner for ForgetfulRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if !matches!(relation, TableFactor::Derived { .. } | TableFactor::Table { .. })
            || self.passes_on.fetch_not(Ordering::Relaxed)
        {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let plan = context.plan(relation)?;
        let plan = if has_dependencies(&plan) { forget(plan)? } else { plan };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Holds a rule that reads them. Any rule that changes a plan brings them back.
#[derive(Debug)]
pub(super) struct Forgetful(pub Rule);

impl OptimizerRule for Forgetful {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let is_misled = match self.apply_order() {
            Some(_) => plan.inputs().into_iter().any(has_dependencies),
            // Such a rule walks the whole plan itself.
            None => any_node(&plan, has_dependencies),
        };
        self.0.rewrite(if is_misled { forget(plan)? } else { plan }, config)
    }
}
