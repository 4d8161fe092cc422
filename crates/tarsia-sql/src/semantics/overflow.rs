//! Overflow is an error, in operators on integers and in sums.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunctionDefinition};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, cast};
use datafusion::optimizer::AnalyzerRule;

use super::checked::Checked;
use super::rewrite_expressions;

/// Runs after type coercion, when both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = rewrite_expressions(plan, |expr, schema| {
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
                Expr::Negative(value) if is_integer(&value) => {
                    let zero = Expr::Literal(ScalarValue::new_zero(&value.get_type(schema)?)?, None);
                    Transformed::yes(Checked::call(Operator::Minus, zero, *value))
                }
                other => Transformed::no(other),
            })
        })?;
        Ok(plan.transform_up_with_subqueries(widen_sums)?.data)
    }
}

/// Has 64-bit integers and long decimals summed in twice the bits, and the results cast back,
/// which checks them.
fn widen_sums(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_), [input]) = (&node, &node.inputs()[..]) else {
        return Ok(Transformed::no(node));
    };
    let (input, output) = (input.schema().clone(), node.schema().clone());
    let is_wide = |expr: &Expr| matches!(expr.get_type(&input), Ok(DataType::Int64 | DataType::UInt64));
    let widen = |function: &str, args: &mut Vec<Expr>| match args.as_slice() {
        // It takes four billion narrower values to overflow.
        [Expr::Cast(widening)]
            if widening.expr.get_type(&input).is_ok_and(|from| from.is_integer())
                && !is_wide(&widening.expr) =>
        {
            false
        }
        [value] if function == "sum" && is_wide(value) => {
            *args = vec![cast(value.clone(), DataType::Decimal128(28, 0))];
            true
        }
        [value] if function == "sum" => match value.get_type(&input) {
            Ok(DataType::Decimal128(precision @ 29.., scale)) => {
                *args = vec![cast(value.clone(), DataType::Decimal256(precision, scale))];
                true
            }
            _ => false,
        },
        _ => false,
    };
    let widened = node.map_expressions(|expr| {
        let (qualifier, name) = expr.qualified_name();
        let widened = expr.transform_down(|mut expr| {
            let changed = match &mut expr {
                Expr::AggregateFunction(AggregateFunction { func, params }) => {
                    widen(func.name(), &mut params.args)
                }
                Expr::WindowFunction(window) => match &window.fun {
                    WindowFunctionDefinition::AggregateUDF(func) => {
                        widen(func.clone().name(), &mut window.params.args)
                    }
                    _ => false,
                },
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, changed))
        })?;
        Ok(if widened.transformed {
            widened.update_data(|expr| expr.unalias().alias_qualified(qualifier, name))
        } else {
            widened
        })
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let node = widened.data.recompute_schema()?;
    let restored = node.schema().columns().into_iter().zip(node.schema().fields()).zip(output.fields()).map(
        |((column, now), before)| match now.data_type() == before.data_type() {
            true => Expr::Column(column),
            false => cast(Expr::Column(column.clone()), before.data_type().clone())
                .alias_qualified(column.relation, column.name),
        },
    );
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(restored.collect(), Arc::new(node))?)))
}
