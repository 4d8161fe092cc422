//! Offsets and defaults of window functions that DataFusion would misread.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::DataType;
use arrow::temporal_conversions::NANOSECONDS_IN_DAY;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrame, WindowFrameBound, WindowFrameUnits, cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;
use crate::error::to_datafusion;

/// More rows than any window has, and few enough to add to a row's number.
const FAR: u64 = 1 << 62;

/// Runs before type coercion, when an offset of RANGE is still text.
#[derive(Debug)]
pub(super) struct Offsets;

impl AnalyzerRule for Offsets {
    fn name(&self) -> &str {
        "offsets"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan.transform_up_with_subqueries(widen_range_keys)?.data, |mut expr, schema| {
            let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
            if matches!(call.fun.name(), "lag" | "lead") {
                check_shift(&call.params.args, schema)?;
            }
            fit_frame(&mut call.params, schema)?;
            Ok(Transformed::yes(expr))
        })
    }
}

/// Where a key and an offset overflow, DataFusion takes the partition's edge, and so its NULLs too.
/// The calls of one node have to keep the same keys.
fn widen_range_keys(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
    let mut widened = Vec::new();
    for call in &window.window_expr {
        if let Expr::WindowFunction(call) = call.clone().unalias()
            && let ([order], true) = (call.params.order_by.as_slice(), has_whole_offset(&call.params))
        {
            let wider = match order.expr.get_type(window.input.schema())? {
                DataType::UInt64 => DataType::Decimal128(38, 0),
                narrow if narrow.is_integer() && narrow != DataType::Int64 => DataType::Int64,
                _ => continue,
            };
            widened.push((order.expr.clone(), cast(order.expr.clone(), wider)));
        }
    }
    if widened.is_empty() {
        return Ok(Transformed::no(node));
    }
    let widen = |mut expr| {
        if let Expr::WindowFunction(call) = &mut expr {
            let WindowFunctionParams { partition_by, order_by, .. } = &mut call.params;
            for key in partition_by.iter_mut().chain(order_by.iter_mut().map(|order| &mut order.expr)) {
                if let Some((_, wide)) = widened.iter().find(|(narrow, _)| narrow == key) {
                    *key = wide.clone();
                }
            }
        }
        Ok(Transformed::yes(expr))
    };
    let names = NamePreserver::new(&node);
    node.map_expressions(|call| {
        let name = names.save(&call);
        Ok(call.transform_up(widen)?.update_data(|call| name.restore(call)))
    })
}

fn has_whole_offset(params: &WindowFunctionParams) -> bool {
    let WindowFrame { units, start_bound, end_bound, .. } = &params.window_frame;
    let offsets = [start_bound, end_bound].into_iter().filter_map(|bound| match bound {
        WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => offset.try_as_str()?,
        WindowFrameBound::CurrentRow => None,
    });
    *units == WindowFrameUnits::Range
        && offsets.map(|offset| offset.parse::<u64>().is_ok()).min() == Some(true)
}

fn check_shift(args: &[Expr], schema: &DFSchema) -> Result<()> {
    match args {
        [_, Expr::Literal(rows, _), ..] if rows.is_null() => {
            plan_err!("the offset of LAG or LEAD cannot be NULL")
        }
        [value, _, Expr::Literal(default, _)]
            if let Ok(own) = value.get_type(schema)
                && own.is_integer() =>
        {
            let fitted = tarsia::cast::assign(&default.to_array()?, &own);
            fitted.map(drop).map_err(|error| to_datafusion(error.context("the default of LAG or LEAD")))
        }
        [value, _, default]
            if value.get_type(schema)?.is_integer() && {
                let given = default.get_type(schema)?;
                given.is_numeric() && !given.is_integer()
            } =>
        {
            plan_err!("the default of LAG or LEAD over integers has to be an integer: cast one of them")
        }
        _ => Ok(()),
    }
}

fn fit_frame(params: &mut WindowFunctionParams, schema: &DFSchema) -> Result<()> {
    let frame = &mut params.window_frame;
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else {
            continue;
        };
        match (offset, params.order_by.as_slice()) {
            (ScalarValue::UInt64(Some(rows)), _) if frame.units != WindowFrameUnits::Range => {
                *rows = FAR.min(*rows)
            }
            (ScalarValue::Utf8(Some(offset)), [order]) => check_range(&order.expr.get_type(schema)?, offset)?,
            _ => {}
        }
    }
    Ok(())
}

fn check_range(key: &DataType, offset: &str) -> Result<()> {
    let has_hours =
        || parse_interval_month_day_nano(offset).is_ok_and(|span| span.nanoseconds % NANOSECONDS_IN_DAY != 0);
    if key.is_temporal() && offset.parse::<f64>().is_ok() {
        plan_err!("RANGE over dates or times takes an interval, such as INTERVAL '{offset} days'")
    } else if matches!(key, DataType::Date32 | DataType::Date64) && has_hours() {
        plan_err!("RANGE over dates takes whole days: for '{offset}', cast them to TIMESTAMP")
    } else if let DataType::Decimal128(_, scale) = *key
        && offset
            .split_once('.')
            .is_some_and(|(_, places)| places.trim_end_matches('0').len() > scale.max(0) as usize)
    {
        plan_err!("the RANGE offset {offset} has more decimal places than its key")
    } else {
        Ok(())
    }
}
