//! Expressions that DataFusion's simplifier would give another meaning.

use std::sync::Arc;

use arrow::compute::kernels::{boolean::and_kleene, cmp};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{
    Between, BinaryExpr, ColumnarValue, Expr, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr, lit,
};
use datafusion::optimizer::AnalyzerRule;

use crate::semantics::rewrite_expressions;

/// Runs before type coercion.
#[derive(Debug)]
pub(crate) struct Unsimplified;

impl AnalyzerRule for Unsimplified {
    fn name(&self) -> &str {
        "unsimplified"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
        rewrite_expressions(plan, |mut expr, _| {
            let changed = match &mut expr {
                // As two comparisons, it would draw `random()` twice.
                Expr::Between(Between { expr: value, negated, low, high }) if value.is_volatile() => {
                    let operands = [value, low, high].map(|operand| std::mem::take(&mut **operand));
                    let signature = Signature::comparable(3, Volatility::Immutable);
                    let test = ScalarUDF::from(IsBetween(signature)).call(operands.into());
                    return Ok(Transformed::yes(if *negated { !test } else { test }));
                }
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch,
                    right,
                }) => keep_regex(left, right),
                Expr::ScalarFunction(call) => match (call.func.name(), call.args.as_mut_slice()) {
                    ("regexp_like", [text, pattern, ..]) => keep_regex(text, pattern),
                    _ => false,
                },
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, changed))
        })
    }
}

/// A constant pattern becomes LIKE, where its backslash is an escape, and its text is repeated for
/// each alternative. One that starts with an empty group does not.
fn keep_regex(text: &Expr, pattern: &mut Expr) -> bool {
    let may_match_backslash = match pattern.as_literal().and_then(|given| given.try_as_str()) {
        Some(given) => [r"\\", r"\x", r"\u", r"\U"].iter().any(|escape| given.unwrap_or("").contains(escape)),
        None => true,
    };
    let is_at_risk = !pattern.any_column_refs() && (may_match_backslash || text.is_volatile());
    if is_at_risk {
        *pattern = binary_expr(lit("()"), Operator::StringConcat, std::mem::take(pattern));
    }
    is_at_risk
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct IsBetween(Signature);

impl ScalarUDFImpl for IsBetween {
    fn name(&self) -> &str {
        "is_between"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = ColumnarValue::values_to_arrays(&call.args)?;
        let (value, low, high) = (&operands[0], &operands[1], &operands[2]);
        Ok(ColumnarValue::Array(Arc::new(and_kleene(&cmp::gt_eq(value, low)?, &cmp::lt_eq(value, high)?)?)))
    }
}
