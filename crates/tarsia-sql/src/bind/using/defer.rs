//! Handing a whole SELECT to a planner of relations.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, VisitorMut, WildcardAdditionalOptions,
};

use super::has_using;
use crate::bind::survey::flow;
use crate::syntax::{alias, alone, quoted, select};

/// The alias of a SELECT that has been made a subquery.
pub(super) const DEFERRED: &str = "#using";

/// Makes each SELECT with USING a subquery, since DataFusion lets others plan only relations.
pub(crate) struct Defer;

impl VisitorMut for Defer {
    type Break = tarsia::Error;

    fn post_visit_select(&mut self, outer: &mut Select) -> ControlFlow<Self::Break> {
        flow(if outer.from.iter().any(has_using) { defer(outer) } else { Ok(()) })
    }

    /// ORDER BY can name what the SELECT leaves out.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if let SetExpr::Select(outer) = &mut *query.body
            && let [
                TableWithJoins {
                    relation: TableFactor::Derived { subquery, alias: Some(alias), .. }, ..
                },
            ] = outer.from.as_mut_slice()
            && alias.name.value == DEFERRED
        {
            subquery.order_by = query.order_by.take();
        }
        ControlFlow::Continue(())
    }
}

fn defer(outer: &mut Select) -> tarsia::Result<()> {
    let mut subquery = select(Vec::new(), Vec::new(), None)?;
    if let SetExpr::Select(inner) = &mut *subquery.body {
        std::mem::swap(outer, inner);
    }
    let alias = Some(alias(quoted(DEFERRED)));
    outer.from = vec![alone(TableFactor::Derived { lateral: false, subquery, alias, sample: None })];
    outer.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
    Ok(())
}

/// Takes out the projections that [`Defer`] added, since later steps go by a plan's shape.
pub(crate) fn undefer(plan: LogicalPlan) -> Result<LogicalPlan> {
    let bare = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Projection(outer)
            if let LogicalPlan::Projection(inner) = &*outer.input
                && outer.expr.iter().cloned().eq(inner
                    .schema
                    .columns()
                    .into_iter()
                    .map(logical::Expr::Column)) =>
        {
            Ok(Transformed::yes(Arc::unwrap_or_clone(outer.input)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(bare?.data)
}
