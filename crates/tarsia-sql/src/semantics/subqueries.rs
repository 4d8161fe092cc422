//! Correlated subqueries that DataFusion refuses, or turns into the wrong join.

use std::ops::RangeFrom;
use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, Volatility,
    create_udf, ident, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

#[derive(Debug)]
pub(super) struct Lookups;

impl AnalyzerRule for Lookups {
    fn name(&self) -> &str {
        "lookups"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(|node| check_lateral(node).map(|()| TreeNodeRecursion::Continue))?;
        rewrite_expressions(plan, |expr, _| {
            let Expr::ScalarSubquery(lookup) = &expr else { return Ok(Transformed::no(expr)) };
            let LogicalPlan::Projection(select) = &*lookup.subquery else { return Ok(Transformed::no(expr)) };
            let ([value], LogicalPlan::Filter(rows)) = (select.expr.as_slice(), &*select.input) else {
                return Ok(Transformed::no(expr));
            };
            match &*rows.input {
                _ if lookup.outer_ref_columns.is_empty() => return Ok(Transformed::no(expr)),
                // DataFusion drops a HAVING that is true of no rows.
                LogicalPlan::Aggregate(all) if all.group_expr.is_empty() => {
                    let value = when(rows.predicate.clone(), value.clone().unalias()).end()?;
                    let value = LogicalPlanBuilder::from(rows.input.clone())
                        .project([value.alias(select.schema.field(0).name())])?;
                    let value = Subquery { subquery: Arc::new(value.build()?), ..lookup.clone() };
                    return Ok(Transformed::yes(Expr::ScalarSubquery(value)));
                }
                LogicalPlan::Aggregate(_) => return Ok(Transformed::no(expr)),
                _ => {}
            }
            // It needs an aggregate, even for `SET v = (SELECT v FROM s WHERE s.id = t.id)`. So the subquery
            // collects its values. They are counted outside, where only keys that some row looks up can fail.
            let values = LogicalPlanBuilder::from(select.input.clone())
                .aggregate(Vec::<Expr>::new(), [array_agg(value.clone().unalias())])?
                .build()?;
            let only = create_udf(
                "only_value",
                vec![values.schema().field(0).data_type().clone()],
                select.schema.field(0).data_type().clone(),
                Volatility::Immutable,
                Arc::new(only_value),
            );
            let values = Subquery { subquery: Arc::new(values), ..lookup.clone() };
            Ok(Transformed::yes(only.call(vec![Expr::ScalarSubquery(values)])))
        })
    }
}

/// Under an aggregate, DataFusion can join on a correlation only if the subquery's side is a column.
/// Runs last, since other rules put calls around operands.
#[derive(Debug)]
pub(super) struct ComputedKeys;

impl AnalyzerRule for ComputedKeys {
    fn name(&self) -> &str {
        "computed_keys"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut numbers = 0..;
        let rewritten = plan.transform_up_with_subqueries(|mut node| {
            if let LogicalPlan::Aggregate(groups) = &mut node
                && groups.group_expr.is_empty()
                && let LogicalPlan::Filter(rows) = &*groups.input
                && let Some(keyed) = with_key_columns(rows, &mut numbers)?
            {
                groups.input = Arc::new(keyed);
                return Ok(Transformed::yes(node));
            }
            Ok(Transformed::no(node))
        });
        Ok(rewritten?.data)
    }
}

fn with_key_columns(rows: &Filter, numbers: &mut RangeFrom<usize>) -> Result<Option<LogicalPlan>> {
    if !rows.predicate.contains_outer() {
        return Ok(None);
    }
    let is_computed_key = |own: &Expr, other: &Expr| {
        let plain = if let Expr::Cast(cast) = own { &cast.expr } else { own };
        !matches!(plain, Expr::Column(_))
            && (own.any_column_refs(), own.contains_outer()) == (true, false)
            && (other.any_column_refs(), other.contains_outer()) == (false, true)
    };
    let (mut tests, mut keys) = (split_conjunction_owned(rows.predicate.clone()), Vec::new());
    for test in &mut tests {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = test else { continue };
        if is_computed_key(right, left) {
            std::mem::swap(left, right);
        }
        if is_computed_key(left, right) {
            let name = format!("#key{}", numbers.next().unwrap_or_default());
            keys.push(std::mem::replace(&mut **left, ident(&name)).alias(name));
        }
    }
    let Some(test) = conjunction(tests).filter(|_| !keys.is_empty()) else { return Ok(None) };
    let columns = rows.input.schema().columns().into_iter().map(Expr::Column).chain(keys);
    LogicalPlanBuilder::from(rows.input.clone()).project(columns)?.filter(test)?.build().map(Some)
}

/// DataFusion makes a correlation's columns part of DISTINCT, which is right only if each has one value.
fn check_lateral(node: &LogicalPlan) -> Result<()> {
    let is_key = |column: &Expr, other: &Expr| matches!(column, Expr::Column(_)) && !other.any_column_refs();
    let is_loose = |test: &&Expr| match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
            if is_key(left, right) || is_key(right, left) =>
        {
            false
        }
        other => other.contains_outer() && other.any_column_refs(),
    };
    let has_loose = |node: &LogicalPlan| {
        Ok(
            matches!(node, LogicalPlan::Filter(rows) if split_conjunction(&rows.predicate).iter().any(is_loose)),
        )
    };
    let is_wrong = |node: &LogicalPlan| match node {
        LogicalPlan::Distinct(_) => node.exists(has_loose),
        LogicalPlan::Aggregate(groups) if groups.aggr_expr.is_empty() => node.exists(has_loose),
        _ => Ok(false),
    };
    // It also keeps an outer row whose subquery's one row fails HAVING.
    let has_having = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Filter(rows)
            if matches!(&*rows.input, LogicalPlan::Aggregate(all) if all.group_expr.is_empty() && !rows.input.all_out_ref_exprs().is_empty())))
    };
    let LogicalPlan::Join(join) = node else { return Ok(()) };
    let right = if let LogicalPlan::SubqueryAlias(alias) = &*join.right { &alias.input } else { &join.right };
    match &**right {
        LogicalPlan::Subquery(lateral) if lateral.subquery.exists(is_wrong)? => {
            not_impl_err!(
                "a LATERAL subquery with DISTINCT or GROUP BY can be correlated only by equalities: write it as a join"
            )
        }
        LogicalPlan::Subquery(lateral) if lateral.subquery.exists(has_having)? => {
            not_impl_err!(
                "a LATERAL subquery cannot have HAVING without GROUP BY: test its result in WHERE or ON"
            )
        }
        _ => Ok(()),
    }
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
