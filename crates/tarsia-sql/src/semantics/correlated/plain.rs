//! The subqueries that DataFusion joins rightly: one filter has all their outer columns.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Distinct, Expr, ExprSchemable, FetchType, LogicalPlan, LogicalPlanBuilder,
    Operator, Volatility, create_udf,
};

use super::order::{follows_order, is_sorted};
use super::references::{References, has_references};

/// What an expression takes from its subquery.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Value,
    Exists,
    /// For IN, ANY or ALL.
    Items,
}

pub(super) fn is_plain(renamed: &LogicalPlan, used: Use, references: &References) -> bool {
    use LogicalPlan as P;
    if !references.are_in(renamed) {
        return true;
    }
    let mut node = renamed;
    if let P::Limit(limit) = node
        && used == Use::Exists
        && limit.skip.is_none()
        && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(1..))))
    {
        node = &limit.input;
    }
    if let (P::Distinct(Distinct::All(input)), Use::Exists | Use::Items) = (node, used) {
        node = input;
    }
    let is_closed = |node: &P| !node.contains_outer_reference() && !has_correlated_subquery(node);
    let results = match node {
        P::Projection(results) if is_closed(node) => results,
        _ => return false,
    };
    node = &results.input;
    if let (P::Aggregate(all), Use::Value) = (node, used)
        && all.group_expr.is_empty()
        && is_closed(node)
        && !(is_sorted(&all.input) && all.aggr_expr.iter().any(follows_order))
        // DataFusion calculates the result for no rows, even if it is never needed.
        && !(results.expr.iter().any(divides) && all.aggr_expr.iter().any(is_count))
    {
        node = &all.input;
    }
    let P::Filter(rows) = node else { return false };
    // DataFusion puts the filter's columns beside the results, where they must not be mixed up.
    let mut tests = split_conjunction(&rows.predicate);
    tests.retain(|test| test.contains_outer());
    let keys: Vec<_> = tests.iter().flat_map(|test| test.column_refs()).collect();
    let hides_key = |result: &Expr| {
        let ((_, name), inputs) = (result.qualified_name(), result.column_refs());
        !matches!(result, Expr::Column(_)) && keys.iter().any(|key| key.name == name || inputs.contains(key))
    };
    !has_correlated_subquery(node)
        && !results.expr.iter().any(hides_key)
        && !references.are_in(&rows.input)
        && (used != Use::Value || tests.into_iter().all(|test| can_be_grouped(test, rows.input.schema())))
}

fn divides(value: &Expr) -> bool {
    let is_division = |part: &Expr| {
        Ok(matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, .. })))
    };
    value.exists(is_division).unwrap_or(true)
}

/// Any other aggregate of no rows is NULL.
fn is_count(call: &Expr) -> bool {
    matches!(call.clone().unalias_nested().data, Expr::AggregateFunction(call)
        if call.func.default_value(&DataType::Int64).is_ok_and(|value| !value.is_null()))
}

fn has_correlated_subquery(node: &LogicalPlan) -> bool {
    let walk = node.apply_subqueries(|rows| {
        Ok(if has_references(rows, |_| true) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    matches!(walk, Ok(TreeNodeRecursion::Stop))
}

/// DataFusion groups the rows by the columns of such a condition, even by one inside a cast that merges values.
fn can_be_grouped(test: &Expr, schema: &DFSchema) -> bool {
    let is_integer = |value: &Expr| value.get_type(schema).is_ok_and(|own| own.is_integer());
    let is_key = |own: &Expr, other: &Expr| {
        let column = match own {
            Expr::Cast(cast) if is_integer(own) && is_integer(&cast.expr) => &cast.expr,
            _ => own,
        };
        matches!(column, Expr::Column(_)) && !other.any_column_refs()
    };
    matches!(test, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
            if is_key(left, right) || is_key(right, left))
}

/// DataFusion needs an aggregate, even for `SET v = (SELECT v FROM s WHERE s.id = t.id)`. So the subquery
/// collects its values. They are counted outside, where only keys that some row looks up can fail.
pub(super) fn single_value(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::ScalarSubquery(lookup) = &mut expr
        && !lookup.outer_ref_columns.is_empty()
        && let LogicalPlan::Projection(select) = &*lookup.subquery
        && let [value] = select.expr.as_slice()
        && !matches!(*select.input, LogicalPlan::Aggregate(_))
    {
        let (rows, value) = (LogicalPlanBuilder::from(select.input.clone()), value.clone().unalias());
        let values = rows.aggregate(Vec::<Expr>::new(), [array_agg(value)])?.build()?;
        let only = create_udf(
            "only_value",
            vec![values.schema().field(0).data_type().clone()],
            select.schema.field(0).data_type().clone(),
            Volatility::Immutable,
            Arc::new(only_value),
        );
        lookup.subquery = values.into();
        return Ok(Transformed::yes(only.call(vec![expr])));
    }
    Ok(Transformed::no(expr))
}

fn only_value(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let lists = ColumnarValue::values_to_arrays(arguments)?.remove(0);
    let place = |(row, ends): (usize, &[i32])| match ends[1] - ends[0] {
        _ if lists.is_null(row) => Ok(None),
        0 => Ok(None),
        1 => Ok(Some(ends[0] as u32)),
        rows => exec_err!("a subquery that is used as a value gives {rows} rows"),
    };
    let lists = lists.as_list::<i32>();
    let places = lists.offsets().windows(2).enumerate().map(place).collect::<Result<UInt32Array>>()?;
    Ok(arrow::compute::take(lists.values(), &places, None)?.into())
}
