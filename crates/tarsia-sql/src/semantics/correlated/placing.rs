//! Rearranging the operators around a subquery, before its domain is taken from the rows below it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, ident};

use super::references::has_references;
use super::subquery_in;
use crate::semantics::rewrite::{columns, filtered, has_subquery, project, rewrite_node, with_input};

/// Moves a filter's conditions below the subqueries in it and under it, which then run for fewer
/// rows. DataFusion would do so too late for their domains.
pub(super) fn filter_early(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Filter(_) if !has_references(&node, |_| true) => Ok(node),
        // That of a plain subquery has to stay one filter.
        LogicalPlan::Filter(Filter { predicate, input, .. }) if !predicate.contains_outer() => {
            let (late, early) = split_conjunction_owned(predicate).into_iter().partition(has_subquery);
            filtered(sink(early, Arc::unwrap_or_clone(input))?, late)
        }
        other => Ok(other),
    }
}

fn sink(tests: Vec<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    if tests.is_empty() || !has_references(&input, |_| true) {
        return filtered(input, tests);
    }
    let (mut lower, mut kept) = (Vec::new(), Vec::new());
    for test in tests {
        if test.is_volatile() || test.column_refs().iter().any(|column| source_of(column, &input).is_none()) {
            kept.push(test);
            continue;
        }
        let renamed = test.transform(|part| match part.try_as_col().and_then(|it| source_of(it, &input)) {
            Some(source) => Ok(Transformed::yes(source.into())),
            None => Ok(Transformed::no(part)),
        });
        lower.push(renamed?.data);
    }
    match input.inputs().first().filter(|_| !lower.is_empty() && passes_rows(&input)) {
        Some(&below) => {
            let below = sink(lower, below.clone())?;
            filtered(with_input(input, 0, below)?, kept)
        }
        None => filtered(input, [lower, kept].concat()),
    }
}

/// Whether a row that is taken from the node's first input takes only its own results away.
fn passes_rows(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Join(join) => matches!(join.join_type, JoinType::Inner | JoinType::Left),
        other => matches!(
            other,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)
        ),
    }
}

/// The column of the first input that such a node passes on as this one.
fn source_of(column: &Column, node: &LogicalPlan) -> Option<Column> {
    let place = node.schema().maybe_index_of_column(column).filter(|_| passes_rows(node))?;
    match node {
        LogicalPlan::Projection(own) => own.expr[place].clone().unalias().try_as_col().cloned(),
        other => other.inputs()[0].schema().iter().nth(place).map(Column::from),
    }
}

/// DataFusion joins the subqueries of a projection, but not those of an aggregate, window or sort.
pub(super) fn compute_first(node: LogicalPlan, name: &mut impl FnMut() -> String) -> Result<LogicalPlan> {
    let (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Sort(_), [input]) =
        (&node, &node.inputs()[..])
    else {
        return Ok(node);
    };
    let (mut input, results, mut known) =
        (LogicalPlan::clone(input), columns(&node), Vec::<(Expr, String)>::new());
    let node = rewrite_node(node, |mut expr, _| {
        if !subquery_in(&mut expr).is_some_and(|(_, rows)| has_references(&rows.subquery, |_| true)) {
            return Ok(Transformed::no(expr));
        }
        // The calls of one window have to keep the same keys.
        let place = known.iter().position(|(same, _)| *same == expr).unwrap_or_else(|| {
            known.push((expr, name()));
            known.len() - 1
        });
        Ok(Transformed::yes(ident(&known[place].1)))
    })?;
    if known.is_empty() {
        return Ok(node.data);
    }
    for (value, name) in known {
        let values = columns(&input).into_iter().chain([value.alias(name)]).collect();
        input = project(input, values)?;
    }
    project(with_input(node.data, 0, input)?.recompute_schema()?, results)
}
