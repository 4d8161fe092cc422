//! Rewriting a plan's expressions.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{AggregateUDF, BinaryExpr, Expr, LogicalPlan, WindowFunctionDefinition};

/// The cells of a row such as `(a, b)`. Any other value is its own only cell.
pub(crate) fn cells(value: &mut Expr) -> &mut [Expr] {
    let is_row = matches!(value, Expr::ScalarFunction(call) if call.name() == "struct");
    match (is_row, value) {
        (true, Expr::ScalarFunction(row)) => &mut row.args,
        (_, other) => std::slice::from_mut(other),
    }
}

/// The groups of an expression's operands that it compares with one another.
pub(crate) fn compared(expr: &mut Expr) -> Vec<Vec<&mut Expr>> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => vec![vec![left, right]],
        Expr::Between(it) => vec![vec![&mut it.expr, &mut it.low, &mut it.high]],
        Expr::InList(it) => {
            let mut groups: Vec<_> = cells(&mut it.expr).iter_mut().map(|cell| vec![cell]).collect();
            for row in &mut it.list {
                groups.iter_mut().zip(cells(row)).for_each(|(group, cell)| group.push(cell));
            }
            groups
        }
        Expr::Case(it) => {
            let choices = it.when_then_expr.iter_mut().map(|(choice, _)| &mut **choice);
            it.expr
                .as_deref_mut()
                .map(|subject| [subject].into_iter().chain(choices).collect())
                .into_iter()
                .collect()
        }
        Expr::ScalarFunction(call) => match call.name() {
            "greatest" | "least" | "nullif" => vec![call.args.iter_mut().collect()],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The function and the arguments of an aggregate, whether or not it has a window.
pub(super) fn aggregate_call(expr: &mut Expr) -> Option<(&mut Arc<AggregateUDF>, &[Expr])> {
    match expr {
        Expr::AggregateFunction(call) => Some((&mut call.func, &call.params.args)),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((function, &call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}

/// Rewrites every expression of a plan from the leaves up. Columns keep their names.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        if matches!(node, LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_)) {
            return Ok(Transformed::no(node));
        }
        let schema = match node.inputs().as_slice() {
            [only] => only.schema().clone(),
            inputs => merge_schema(inputs).into(),
        };
        let names = NamePreserver::new(&node);
        let named = |expr: Expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(named),
            _ => named(expr),
        })
    });
    Ok(rewritten?.data)
}
