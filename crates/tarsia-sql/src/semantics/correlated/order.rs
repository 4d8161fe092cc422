//! The order that rows have from a subquery's ORDER BY, which a join with the domain would lose.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, SortExpr};

use super::references::References;
use super::refuse;
use crate::semantics::rewrite::{columns, project};

pub(super) fn is_sorted(plan: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    match plan {
        P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::Limit(_) | P::Unnest(_) => {
            is_sorted(plan.inputs()[0])
        }
        other => matches!(other, P::Sort(_)),
    }
}

/// Whether the result of an aggregate depends on the order in which its rows come.
pub(super) fn follows_order(call: &Expr) -> bool {
    matches!(call.clone().unalias_nested().data, Expr::AggregateFunction(call)
        if call.params.order_by.is_empty()
            && !call.params.distinct
            && matches!(call.func.name(), "any_value" | "array_agg" | "string_agg" | "first_value" | "last_value" | "nth_value"))
}

/// The same rows with the keys of their order as their last columns, and the order by those.
pub(super) fn with_keys(
    plan: Arc<LogicalPlan>,
    references: &References,
) -> Result<(LogicalPlan, Vec<SortExpr>)> {
    let by_last = |order: &[SortExpr], rows: &LogicalPlan| -> Vec<_> {
        let keys = columns(rows).split_off(rows.schema().fields().len() - order.len());
        order.iter().zip(keys).map(|(order, key)| order.with_expr(key)).collect()
    };
    let (rows, order) = match Arc::unwrap_or_clone(plan) {
        unsorted if !is_sorted(&unsorted) => (unsorted, Vec::new()),
        LogicalPlan::Sort(Sort { expr: order, input, fetch }) => {
            let mut results = columns(&input);
            for key in &order {
                results.push(key.expr.clone().alias(references.name(format_args!("order{}", results.len()))));
            }
            let input = project(Arc::unwrap_or_clone(input), results)?;
            (LogicalPlan::Sort(Sort { expr: by_last(&order, &input), input: input.into(), fetch }), order)
        }
        LogicalPlan::Projection(own) => {
            let (input, order) = with_keys(own.input, references)?;
            let keys = order.iter().map(|key| key.expr.clone());
            (project(input, own.expr.into_iter().chain(keys).collect())?, order)
        }
        // The items of one list would tie.
        LogicalPlan::Unnest(_) => return refuse("the order of UNNEST over sorted rows"),
        other => {
            let (input, order) = with_keys(other.inputs()[0].clone().into(), references)?;
            (other.with_new_exprs(other.expressions(), vec![input])?, order)
        }
    };
    let order = by_last(&order, &rows);
    Ok((rows, order))
}
