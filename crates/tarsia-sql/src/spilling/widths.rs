//! About how large a plan's rows are, so that a batch of them can be kept small.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use crate::provider::{ScanExec, Supplied};

/// What a value is taken to have, if the statement does not show it.
const UNKNOWN_BYTES: usize = 32;

/// The bytes in a row of the widest input.
pub(crate) fn read_bytes(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let mut widest = 0;
    let _ = plan.apply(|node| {
        let scanned =
            node.downcast_ref::<ScanExec>().map(|scan| scan.estimate.bytes / scan.estimate.rows.max(1));
        let supplied = node.downcast_ref::<Supplied>().and_then(|rows| rows.extent).unwrap_or_default();
        widest = widest.max(scanned.unwrap_or(0) as usize).max(supplied.row_bytes());
        Ok(TreeNodeRecursion::Continue)
    });
    widest
}

/// The bytes of the longest text that the plan makes for each row, however small its input.
pub(crate) fn made_bytes(plan: &LogicalPlan) -> usize {
    let mut longest = 0;
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Projection(projection) = node {
            longest = projection.expr.iter().map(length).fold(longest, usize::max);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    longest
}

fn length(expr: &Expr) -> usize {
    let mut longest = 0;
    let _ = expr.apply(|part| {
        let own = match part {
            Expr::Literal(ScalarValue::Binary(Some(bytes)) | ScalarValue::LargeBinary(Some(bytes)), _) => {
                bytes.len()
            }
            Expr::Literal(value, _) => value.try_as_str().flatten().map_or(0, str::len),
            Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice()) {
                ("repeat", [text @ Expr::Literal(..), times]) => length(text).saturating_mul(count(times)),
                ("repeat", [_, times]) => UNKNOWN_BYTES.saturating_mul(count(times)),
                ("lpad" | "rpad", [_, letters, ..]) => count(letters),
                _ => 0,
            },
            _ => 0,
        };
        longest = longest.max(own);
        Ok(TreeNodeRecursion::Continue)
    });
    longest
}

/// A count as it is written, or as a product such as `1024 * 1024`. Otherwise, the largest number in it.
fn count(expr: &Expr) -> usize {
    match expr {
        Expr::Literal(ScalarValue::Int64(Some(number)), _) => usize::try_from(*number).unwrap_or(0),
        Expr::BinaryExpr(binary) if binary.op == datafusion::logical_expr::Operator::Multiply => {
            count(&binary.left).saturating_mul(count(&binary.right))
        }
        Expr::BinaryExpr(binary) => count(&binary.left).max(count(&binary.right)),
        _ => 1,
    }
}
