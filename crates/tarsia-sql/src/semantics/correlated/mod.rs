//! Subqueries that use columns of the query around them.
//!
//! DataFusion turns only the plainest of them into the right join. Any other is first made plain:
//! it runs for all distinct values of those columns at once, and each row looks up its own results.

mod domain;
mod order;
mod outer;
mod placing;
mod plain;
mod references;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, JoinType, Result, not_impl_err, plan_err};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Subquery};
use datafusion::optimizer::AnalyzerRule;
use domain::{Domain, rejoin};
use outer::Outer;
use placing::{compute_first, filter_early};
use plain::{Use, is_plain, single_value};
use references::{References, has_references, lateral};

use super::rewrite::{columns, project, rewrite_node, with_input};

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
        let plain = plan.transform_down_with_subqueries(|node| {
            match compute_first(filter_early(node)?, &mut prefix)? {
                LogicalPlan::Join(join) if lateral(&join.right).is_some() => {
                    join_lateral(join, prefix()).map(Transformed::yes)
                }
                other => make_plain(other, &mut prefix).map(Transformed::yes),
            }
        })?;
        super::rewrite_expressions(plain.data, single_value)
    }
}

fn refuse<T>(what: &str) -> Result<T> {
    not_impl_err!("{what} is not supported in a subquery that uses the outer query's columns")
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
fn make_plain(node: LogicalPlan, prefix: &mut impl FnMut() -> String) -> Result<LogicalPlan> {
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
    })?
    .data;
    if needed.is_empty() {
        return Ok(node);
    }

    let Some(side) = node.inputs().iter().position(|input| offers(input.schema(), &needed)) else {
        return not_impl_err!(
            "this subquery cannot use those outer columns here: move it to WHERE, or to the items of SELECT"
        );
    };
    let outer = Outer::new(node.inputs()[side]);
    let node = rewrite_node(with_input(node, side, outer.rows.clone())?, |mut expr, _| {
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
    Ok(outer.around(node.data))
}

fn offers(schema: &DFSchema, wanted: &[Column]) -> bool {
    wanted.iter().all(|column| schema.has_column(column))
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
