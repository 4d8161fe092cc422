//! `min` and `max` of structs. DataFusion skips a field that is NULL, so the answer would depend on the rows' order.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array, make_comparator, new_null_array};
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, ExprSchemable, LogicalPlan, Volatility, create_udaf,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite::aggregate_call;
use super::rewrite_expressions;

/// Runs after type coercion.
#[derive(Debug)]
pub(super) struct Extremes;

impl AnalyzerRule for Extremes {
    fn name(&self) -> &str {
        "extremes"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            if let Some((function, [value])) = aggregate_call(&mut expr)
                && matches!(function.name(), "min" | "max")
                && let Ok(given) = value.get_type(schema)
                && has_struct(&given)
            {
                *function = Arc::new(extreme(function.name() == "max", &given));
                return Ok(Transformed::yes(expr));
            }
            Ok(Transformed::no(expr))
        })
    }
}

fn has_struct(given: &DataType) -> bool {
    use DataType as T;
    match given {
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => has_struct(item.data_type()),
        other => matches!(other, T::Struct(_)),
    }
}

fn extreme(is_max: bool, of: &DataType) -> AggregateUDF {
    let (none, types) = (new_null_array(of, 1), vec![of.clone()]);
    let start = Arc::new(move |_: AccumulatorArgs| Ok(Box::new(Extreme { is_max, best: none.clone() }) as _));
    let name = if is_max { "struct_max" } else { "struct_min" };
    create_udaf(name, types.clone(), Arc::new(of.clone()), Volatility::Immutable, start, Arc::new(types))
}

#[derive(Debug)]
struct Extreme {
    is_max: bool,
    /// One row.
    best: ArrayRef,
}

impl Accumulator for Extreme {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let all = concat(&[&self.best, &columns[0]])?;
        // A NULL field is last, as in ORDER BY.
        let compare = make_comparator(&all, &all, SortOptions { descending: false, nulls_first: false })?;
        let rows = (0..all.len()).filter(|&row| all.is_valid(row));
        let order = |a: &usize, b: &usize| compare(*a, *b);
        if let Some(row) = if self.is_max { rows.max_by(order) } else { rows.min_by(order) } {
            self.best = take(&all, &UInt64Array::from(vec![row as u64]), None)?;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.best, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.best.get_array_memory_size()
    }
}
