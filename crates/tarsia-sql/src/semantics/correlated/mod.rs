//! Subqueries that use columns of the query around them.
//!
//! DataFusion turns only the plainest of them into the right join. Any other is first made plain:
//! it runs for all distinct values of those columns at once, and each row looks up its own results.

mod domain;
mod outer;
mod plain;
mod references;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, JoinType, Result, not_impl_err, plan_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Subquery};
use datafusion::optimizer::AnalyzerRule;
use domain::{Domain, rejoin};
use outer::Outer;
use plain::{Use, is_plain, single_value};
use references::{References, has_references, lateral};

use super::rewrite::{columns, has_subquery, project, rewrite_node};

/// Runs last, when types are final, so it must add nothing that needs coercion.
#[derive(Debug)]
pub(super) struct Correlated;

impl AnalyzerRule for Correlated {
    fn name(&self) -> &str {
        "correlated"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !has_references(&plan, |_| true) {
            return Ok(plan);
        }
        // From the top, so that a subquery refers to one level only when its turn comes.
        let mut names = 0..;
        let mut prefix = || format!("#outer{}.", names.next().unwrap_or(0_usize));
        let plain = plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if lateral(&join.right).is_some() => {
                join_lateral(join, prefix()).map(Transformed::yes)
            }
            other => make_plain(other, &mut prefix),
        })?;
        super::rewrite_expressions(plain.data, single_value)
    }
}

fn subquery_in(expr: &mut Expr) -> Option<(Use, &mut Subquery)> {
    match expr {
        Expr::ScalarSubquery(rows) => Some((Use::Value, rows)),
        Expr::Exists(test) => Some((Use::Exists, &mut test.subquery)),
        Expr::InSubquery(test) => Some((Use::Items, &mut test.subquery)),
        Expr::SetComparison(test) => Some((Use::Items, &mut test.subquery)),
        _ => None,
    }
}

/// Makes the subqueries in a node's expressions plain.
fn make_plain(node: LogicalPlan, prefix: &mut impl FnMut() -> String) -> Result<Transformed<LogicalPlan>> {
    let mut needed = Vec::<Column>::new();
    let node = rewrite_node(node, |mut expr, _| {
        let Some((used, rows)) = subquery_in(&mut expr) else { return Ok(Transformed::no(expr)) };
        if has_references(&rows.subquery, |_| true) {
            let (references, renamed) = References::find(&rows.subquery, prefix())?;
            rows.outer_ref_columns = references.as_given();
            if !is_plain(&renamed, used, &references) {
                needed.extend(references.columns().cloned());
            }
        }
        Ok(Transformed::yes(expr))
    })?;
    if needed.is_empty() {
        return Ok(node);
    }

    let node = below_subqueries(node.data)?;
    let Some(side) = node.inputs().iter().position(|input| offers(input.schema(), &needed)) else {
        return not_impl_err!("this subquery uses columns from both sides of a join: move it to WHERE");
    };
    let outer = Outer::new(node.inputs()[side]);
    let node = rewrite_node(outer.read_by(node, side)?, |mut expr, _| {
        let Some((used, rows)) = subquery_in(&mut expr) else { return Ok(Transformed::no(expr)) };
        let (references, renamed) = References::find(&rows.subquery, prefix())?;
        if !is_plain(&renamed, used, &references) {
            let domain = Domain::new(&references, &outer.rows)?;
            let results = columns(&renamed);
            let own = Filter::try_new(domain.is_for(references.as_given()), domain.spread(renamed)?.into())?;
            rows.subquery = project(LogicalPlan::Filter(own), results)?.into();
        }
        Ok(Transformed::yes(expr))
    })?;
    Ok(Transformed::yes(outer.around(node.data)))
}

fn offers(schema: &DFSchema, wanted: &[Column]) -> bool {
    wanted.iter().all(|column| schema.has_column(column))
}

/// Moves a filter's other conditions under those with subqueries, which then run for fewer rows.
fn below_subqueries(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(Filter { predicate, mut input, .. }) = node else { return Ok(node) };
    let (late, early): (Vec<_>, Vec<_>) =
        split_conjunction_owned(predicate).into_iter().partition(has_subquery);
    for test in [early, late].into_iter().filter_map(conjunction) {
        input = LogicalPlan::Filter(Filter::try_new(crate::shallow::balance_conditions(test)?.data, input)?)
            .into();
    }
    Ok(Arc::unwrap_or_clone(input))
}

/// Makes an ordinary join of one with a LATERAL subquery.
fn join_lateral(join: Join, prefix: String) -> Result<LogicalPlan> {
    let Some(rows) = lateral(&join.right) else { return Ok(LogicalPlan::Join(join)) };
    let (references, mut right) = References::find(&rows.subquery, prefix)?;
    if let LogicalPlan::SubqueryAlias(named) = &*join.right {
        right = LogicalPlanBuilder::from(right).alias(named.alias.clone())?.build()?;
    }
    let needed: Vec<_> = references.columns().cloned().collect();
    if needed.is_empty() {
        return rejoin(&join, LogicalPlan::clone(&join.left), right, None);
    } else if !matches!(
        join.join_type,
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
    ) {
        return plan_err!("a LATERAL subquery cannot be the right side of a RIGHT or FULL join");
    } else if !offers(join.left.schema(), &needed) {
        return not_impl_err!(
            "a LATERAL subquery can use only the tables of its own join: use CROSS JOIN for a comma"
        );
    }
    let outer = Outer::new(&join.left);
    let domain = Domain::new(&references, &outer.rows)?;
    let own = domain.is_for(needed.into_iter().map(Expr::Column).collect());
    let results = join.schema.columns().into_iter().map(Expr::Column).collect();
    let joined = rejoin(&join, outer.rows.clone(), domain.spread(right)?, Some(own))?;
    Ok(outer.around(project(joined, results)?))
}
