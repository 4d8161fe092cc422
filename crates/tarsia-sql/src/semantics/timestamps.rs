//! Comparing a timestamp with text.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, cast};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// Reads the text as microseconds, in the session's zone. DataFusion would make both sides
/// nanoseconds, which end in the year 2262, and would use the column's zone.
#[derive(Debug)]
pub(super) struct TextAsTimestamp;

impl AnalyzerRule for TextAsTimestamp {
    fn name(&self) -> &str {
        "text_as_timestamp"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_ref().map_or("UTC", |zone| zone.as_str());
        rewrite_expressions(plan, |mut expr, schema| {
            let changed = match &mut expr {
                Expr::BinaryExpr(BinaryExpr { left, op, right })
                    if op.supports_propagation() || op.negate().is_some() =>
                {
                    convert(left, [&mut **right], schema, zone) || convert(right, [&mut **left], schema, zone)
                }
                Expr::Between(between) => {
                    convert(&between.expr, [&mut *between.low, &mut *between.high], schema, zone)
                }
                Expr::InList(list) => convert(&list.expr, &mut list.list, schema, zone),
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, changed))
        })
    }
}

fn convert<'a>(
    subject: &Expr,
    others: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
    zone: &str,
) -> bool {
    let mut changed = false;
    for text in others
        .into_iter()
        .filter(|other| matches!(other, Expr::Literal(value, _) if value.try_as_str().is_some()))
    {
        let Ok(DataType::Timestamp(unit, subject_zone)) = subject.get_type(schema) else { return false };
        let unit = unit.max(TimeUnit::Microsecond);
        let parsed =
            cast(text.clone(), DataType::Timestamp(unit, subject_zone.as_ref().map(|_| zone.into())));
        *text = cast(parsed, DataType::Timestamp(unit, subject_zone));
        changed = true;
    }
    changed
}
