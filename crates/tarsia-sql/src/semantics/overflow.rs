//! Overflow is an error, in operators on integers and decimals, and in sums.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{AggregateUDF, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::optimizer::AnalyzerRule;

use super::casts::Careful;
use super::checked::Checked;
use super::rewrite::aggregate_call;
use super::rewrite_expressions;
use super::sums::CheckedSum;

/// Runs after type coercion, when both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expr, schema| {
            let is_integer =
                |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type.is_integer());
            Ok(match expr {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op:
                        op @ (Operator::Plus
                        | Operator::Minus
                        | Operator::Multiply
                        | Operator::BitwiseShiftLeft
                        | Operator::BitwiseShiftRight),
                    right,
                }) if is_integer(&left) && is_integer(&right) => {
                    Transformed::yes(Checked::call(op, *left, *right))
                }
                // Arrow lets a decimal pass 38 digits, and then prints only the first 38.
                Expr::BinaryExpr(BinaryExpr { op, .. })
                    if op.is_numerical_operators()
                        && let Ok(widest @ DataType::Decimal128(38, _)) = expr.get_type(schema) =>
                {
                    Transformed::yes(Careful::within_digits(expr, &widest, schema)?)
                }
                Expr::Negative(value) if is_integer(&value) => {
                    let zero = Expr::Literal(ScalarValue::new_zero(&value.get_type(schema)?)?, None);
                    Transformed::yes(Checked::call(Operator::Minus, zero, *value))
                }
                mut other => {
                    let changed = aggregate_call(&mut other)
                        .is_some_and(|(function, args)| check_sum(function, args, schema));
                    Transformed::new_transformed(other, changed)
                }
            })
        })
    }
}

/// Replaces a function whose total could wrap around, and returns whether it did.
fn check_sum(function: &mut Arc<AggregateUDF>, args: &[Expr], schema: &DFSchema) -> bool {
    let [value] = args else { return false };
    // It takes four billion values of 32 bits to overflow, or ten billion of 28 digits.
    let was_narrow = matches!(value, Expr::Cast(widening) if widening.expr.get_type(schema)
        .is_ok_and(|from| from.is_integer() && from.primitive_width() < Some(8)));
    let may_wrap = match (function.name(), value.get_type(schema)) {
        ("sum", Ok(DataType::Int64 | DataType::UInt64)) => !was_narrow,
        ("sum", Ok(DataType::Decimal128(digits, _))) => digits > 28,
        ("sum", Ok(other)) => other.is_decimal() || other.is_temporal(),
        ("avg", Ok(DataType::Duration(_))) => true,
        _ => false,
    };
    if may_wrap && function.inner().downcast_ref::<CheckedSum>().is_none() {
        *function = Arc::new(CheckedSum(function.clone()).into());
    }
    may_wrap
}
