//! Rewriting a plan's expressions.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema};
use datafusion::logical_expr::{
    AggregateUDF, BinaryExpr, Expr, Filter, LogicalPlan, Projection, WindowFunctionDefinition,
};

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

/// The same test, as one for each part of the list.
pub(crate) fn in_any(among: &InList, parts: impl IntoIterator<Item = Vec<Expr>>) -> Expr {
    let tests = parts.into_iter().map(|part| among.expr.clone().in_list(part, among.negated));
    crate::shallow::paired(tests.collect(), if among.negated { Expr::and } else { Expr::or })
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

/// Whether a node of the plan or of its subqueries passes the test.
pub(crate) fn any_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> bool {
    let visit = |node: &_| Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(plan.apply_with_subqueries(visit), Ok(TreeNodeRecursion::Stop))
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)
        ))
    })
    .unwrap_or(true)
}

/// Rewrites every expression of a plan from the leaves up. Columns keep their names.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|node| rewrite_node(node, &rewrite))?.data)
}

/// The same for the top node alone.
pub(super) fn rewrite_node(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    if matches!(node, LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_)) {
        return Ok(Transformed::no(node));
    }
    let schema = match node.inputs().as_slice() {
        [only] => only.schema().clone(),
        inputs => merge_schema(inputs).into(),
    };
    let names = NamePreserver::new(&node);
    let mut named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut named),
        _ => named(expr),
    })
}

/// Lets `adapt` change what the inputs of each UNION give for one column, and say whether it did.
/// Type coercion has to follow.
pub(crate) fn rewrite_unions(
    plan: LogicalPlan,
    adapt: impl Fn(Vec<(&mut Expr, &DFSchema)>) -> Result<bool>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|mut node| {
        let LogicalPlan::Union(union) = &mut node else { return Ok(Transformed::no(node)) };
        let mut results: Vec<Vec<_>> = union.inputs.iter().map(|input| columns(input)).collect();
        let mut changed = false;
        for place in 0..union.schema.fields().len() {
            let values = results.iter_mut().zip(&union.inputs);
            changed |= adapt(values.map(|(own, input)| (&mut own[place], &**input.schema())).collect())?;
        }
        for (input, results) in union.inputs.iter_mut().zip(results).filter(|_| changed) {
            let named = results.into_iter().zip(input.schema().columns());
            let named = named.map(|(value, own)| value.alias_qualified(own.relation, own.name));
            *input = project(LogicalPlan::clone(input), named.collect())?.into();
        }
        Ok(Transformed::new_transformed(node, changed))
    });
    Ok(rewritten?.data)
}

/// Replaces one input of a node, and keeps its schema.
pub(super) fn with_input(node: LogicalPlan, place: usize, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut inputs = (0..).map(|own| (own == place).then(|| input.clone()));
    Ok(node.map_children(|own| Ok(Transformed::yes(inputs.next().flatten().unwrap_or(own))))?.data)
}

pub(crate) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn project(input: LogicalPlan, results: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(results, input.into()).map(LogicalPlan::Projection)
}

pub(super) fn filtered(input: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
    let Some(test) = conjunction(tests) else { return Ok(input) };
    Filter::try_new(crate::shallow::balance_conditions(test)?.data, input.into()).map(LogicalPlan::Filter)
}
