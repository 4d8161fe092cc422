//! Correlated subqueries that give one value without an aggregate, as in
//! `SET v = (SELECT v FROM s WHERE s.id = t.id)`.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_err};
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, create_udf,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// DataFusion needs an aggregate, so the subquery collects its values. They are counted outside
/// it, where only the keys that some row looks up can fail.
#[derive(Debug)]
pub(super) struct Lookups;

impl AnalyzerRule for Lookups {
    fn name(&self) -> &str {
        "lookups"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expr, _| {
            let Expr::ScalarSubquery(lookup) = &expr else { return Ok(Transformed::no(expr)) };
            let LogicalPlan::Projection(select) = &*lookup.subquery else { return Ok(Transformed::no(expr)) };
            let ([value], LogicalPlan::Filter(rows)) = (select.expr.as_slice(), &*select.input) else {
                return Ok(Transformed::no(expr));
            };
            if lookup.outer_ref_columns.is_empty() || matches!(*rows.input, LogicalPlan::Aggregate(_)) {
                return Ok(Transformed::no(expr));
            }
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
