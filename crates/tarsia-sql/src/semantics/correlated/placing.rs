//! Rearranging the operators around a subquery, before its domain is taken from the rows below it.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Sort, ident};

use super::references::{has_references, lateral};
use super::subquery_in;
use crate::semantics::rewrite::{columns, filtered, has_subquery, project, rewrite_node, with_input};

/// Moves a filter's conditions below the subqueries in it and under it, which then run for fewer
/// rows. DataFusion would do so too late for their domains.
pub(super) fn filter_early(node: LogicalPlan) -> Result<LogicalPlan> {
    if matches!(node, LogicalPlan::Filter(_)) { sink(Vec::new(), node) } else { Ok(node) }
}

/// The rows of `node` that pass the tests.
fn sink(mut tests: Vec<Expr>, mut node: LogicalPlan) -> Result<LogicalPlan> {
    if !has_references(&node, |_| true) {
        return filtered(node, tests);
    }
    let volatile: Vec<_> = tests.extract_if(.., |test| test.is_volatile()).collect();
    // That of a plain subquery has to stay one filter.
    if let LogicalPlan::Filter(own) = &node
        && !own.predicate.contains_outer()
    {
        let (late, early): (Vec<_>, Vec<_>) =
            split_conjunction_owned(own.predicate.clone()).into_iter().partition(has_subquery);
        // Its own tests come first, since they may keep the others from failing.
        let below = sink([early, tests].concat(), LogicalPlan::clone(&own.input))?;
        return filtered(below, [late, volatile].concat());
    }
    for side in 0..node.inputs().len() {
        let source = |column: &Column| source_of(column, &node, side);
        let rename = |part: Expr| match part.try_as_col().and_then(source) {
            Some(source) => Ok(Transformed::yes(source.into())),
            None => Ok(Transformed::no(part)),
        };
        let passes = |test: &mut Expr| {
            test.any_column_refs() && test.column_refs().into_iter().all(|it| source(it).is_some())
        };
        let lower = tests
            .extract_if(.., passes)
            .map(|test| test.transform(rename).data())
            .collect::<Result<Vec<_>>>()?;
        if !lower.is_empty() {
            let below = sink(lower, node.inputs()[side].clone())?;
            node = with_input(node, side, below)?;
        }
    }
    filtered(node, [tests, volatile].concat())
}

/// The column of an input that the node passes on as this one, if a test of it can be made there.
fn source_of(column: &Column, node: &LogicalPlan, side: usize) -> Option<Column> {
    use LogicalPlan as P;
    let place = node.schema().maybe_index_of_column(column)?;
    let place = match (node, side) {
        (P::Projection(own), _) => return own.expr[place].clone().unalias().try_as_col().cloned(),
        (P::SubqueryAlias(_) | P::Distinct(Distinct::All(_)) | P::Sort(Sort { fetch: None, .. }), _) => place,
        (P::Join(join), 0) if matches!(join.join_type, JoinType::Inner | JoinType::Left) => place,
        (P::Join(join), 1) if join.join_type == JoinType::Inner && lateral(&join.right).is_none() => {
            place.checked_sub(join.left.schema().fields().len())?
        }
        _ => return None,
    };
    node.inputs()[side].schema().iter().nth(place).map(Column::from)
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
