//! Offsets and defaults of window functions that DataFusion would misread.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::DataType;
use arrow::temporal_conversions::NANOSECONDS_IN_DAY;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits};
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
        rewrite_expressions(plan, |mut expr, schema| {
            let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
            if matches!(call.fun.name(), "lag" | "lead") {
                check_shift(&call.params.args, schema)?;
            }
            fit_frame(&mut call.params, schema)?;
            Ok(Transformed::yes(expr))
        })
    }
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
        _ => Ok(()),
    }
}

fn fit_frame(params: &mut WindowFunctionParams, schema: &DFSchema) -> Result<()> {
    let frame = &mut params.window_frame;
    let ends_early = matches!(frame.end_bound, WindowFrameBound::Preceding(_));
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else {
            continue;
        };
        match (offset, params.order_by.as_slice()) {
            (ScalarValue::UInt64(Some(rows)), _) if frame.units != WindowFrameUnits::Range => {
                *rows = FAR.min(*rows)
            }
            (ScalarValue::Utf8(Some(offset)), [order]) => {
                check_range(&order.expr.get_type(schema)?, offset, ends_early)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// A key less the offset has to fit the key's type, or the frame ends in the wrong place.
fn check_range(key: &DataType, offset: &str, ends_early: bool) -> Result<()> {
    let has_hours =
        || parse_interval_month_day_nano(offset).is_ok_and(|span| span.nanoseconds % NANOSECONDS_IN_DAY != 0);
    if key.is_temporal() && offset.parse::<f64>().is_ok() {
        plan_err!("RANGE over dates or times takes an interval, such as INTERVAL '{offset} days'")
    } else if matches!(key, DataType::Date32 | DataType::Date64) && has_hours() {
        plan_err!("RANGE over dates takes whole days: for '{offset}', cast them to TIMESTAMP")
    } else if key.is_unsigned_integer() && ends_early {
        plan_err!("a RANGE that ends before the current row needs signed numbers: cast them to BIGINT")
    } else {
        Ok(())
    }
}
