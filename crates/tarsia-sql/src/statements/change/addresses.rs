//! A change that finds its rows by `_rowid` follows those that OPTIMIZE has moved since they were read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Int64Type, UInt64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast, Volatility, lit,
};
use tarsia::{ROW_ID, Translator};

use crate::bind::IS_ADDRESS;
use crate::error::to_datafusion;
use crate::semantics::{cells, compared, on_array, rewrite_expressions};

/// The function from an address, or a list of them, to the present one. A statement has one.
#[derive(Clone)]
pub(super) struct Current {
    translator: Arc<Translator>,
    /// Set when it fails because the translator has not read the moves.
    needs_moves: Arc<AtomicBool>,
    signature: Signature,
}

fn is_address(value: &Expr, schema: &DFSchema) -> bool {
    match value {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            field.data_type().is_numeric() && is_address(expr, schema)
        }
        Expr::Column(_) | Expr::OuterReferenceColumn(..) => {
            value.to_field(schema).is_ok_and(|(_, field)| field.metadata().contains_key(IS_ADDRESS))
        }
        _ => false,
    }
}

fn tests_equality(op: Operator) -> bool {
    matches!(op, Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
}

impl Current {
    pub fn new(translator: Translator) -> Self {
        let signature = Signature::any(1, Volatility::Immutable);
        Self { translator: Arc::new(translator), needs_moves: Arc::default(), signature }
    }

    pub fn needs_moves(&self) -> bool {
        self.needs_moves.load(Ordering::Relaxed)
    }

    /// Translates each value that a `_rowid` of the changed table is to equal.
    pub fn apply(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        // EXCEPT and INTERSECT are joins on pairs of keys.
        let plan = plan.transform_up_with_subqueries(|mut node| {
            let mut changed = false;
            if let LogicalPlan::Join(join) = &mut node {
                for (left, right) in &mut join.on {
                    changed |= self.meet((left, join.left.schema()), (right, join.right.schema()))?;
                }
            }
            Ok(Transformed::new_transformed(node, changed))
        })?;
        rewrite_expressions(plan.data, |mut expr, schema| {
            let mut changed = false;
            let groups = match &mut expr {
                Expr::BinaryExpr(BinaryExpr { op, .. }) | Expr::SetComparison(SetComparison { op, .. })
                    if !tests_equality(*op) =>
                {
                    Vec::new()
                }
                Expr::InSubquery(InSubquery { expr, subquery, .. })
                | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                    let rows = subquery.subquery.clone();
                    let mut items: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
                    for (place, (cell, item)) in cells(expr).iter_mut().zip(&mut items).enumerate() {
                        if self.meet((cell, schema), (item, rows.schema()))? {
                            (*item, changed) = (item.clone().alias(format!("#address{place}")), true);
                        }
                    }
                    if changed {
                        subquery.subquery = LogicalPlanBuilder::from(rows).project(items)?.build()?.into();
                    }
                    Vec::new()
                }
                Expr::ScalarFunction(call) => match call.name() {
                    "array_has" => vec![call.args.iter_mut().collect()],
                    _ => Vec::new(),
                },
                Expr::Between(_) => Vec::new(),
                other => compared(other),
            };
            for mut group in groups {
                match group.as_mut_slice() {
                    [left, right] => changed |= self.meet((left, schema), (right, schema))?,
                    [subject, items @ ..] if is_address(subject, schema) => {
                        items
                            .iter_mut()
                            .try_for_each(|item| self.call(item).map(|current| **item = current))?;
                        changed = true;
                    }
                    _ => {}
                }
            }
            Ok(Transformed::new_transformed(expr, changed))
        })
    }

    /// Translates each side if the other is an address. One that is, can have old ones from a UNION.
    fn meet(&self, left: (&mut Expr, &DFSchema), right: (&mut Expr, &DFSchema)) -> Result<bool> {
        let (is_left, is_right) = (is_address(left.0, left.1), is_address(right.0, right.1));
        for (value, meets_address) in [(left.0, is_right), (right.0, is_left)] {
            if meets_address {
                *value = self.call(value)?;
            }
        }
        Ok(is_left || is_right)
    }

    fn call(&self, value: &Expr) -> Result<Expr> {
        match value {
            Expr::Literal(given, _) => {
                ScalarValue::try_from_array(&self.translate(&given.to_array()?)?, 0).map(lit)
            }
            other => Ok(ScalarUDF::from(self.clone()).call(vec![other.clone()])),
        }
    }

    fn translate(&self, given: &ArrayRef) -> Result<ArrayRef> {
        let assign =
            |to| tarsia::cast::assign(given, &to).map_err(|error| to_datafusion(error.context(ROW_ID)));
        let addresses: UInt64Array = match given.data_type() {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let lists = assign(DataType::new_list(item.data_type().clone(), true))?;
                let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
                let item = Arc::new(Field::new_list_field(DataType::UInt64, true));
                return Ok(Arc::new(ListArray::try_new(item, offsets, self.translate(&items)?, nulls)?));
            }
            // A negative number names no row, and neither do its bits.
            signed if signed.is_signed_integer() => {
                assign(DataType::Int64)?.as_primitive::<Int64Type>().unary(i64::cast_unsigned)
            }
            _ => assign(DataType::UInt64)?.as_primitive::<UInt64Type>().clone(),
        };
        match self.translator.current(&addresses).map_err(to_datafusion)? {
            Some(current) => Ok(Arc::new(current)),
            None => {
                self.needs_moves.store(true, Ordering::Relaxed);
                exec_err!("a row has moved")
            }
        }
    }
}

impl std::fmt::Debug for Current {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.name())
    }
}

impl PartialEq for Current {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Current {}

impl std::hash::Hash for Current {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl ScalarUDFImpl for Current {
    fn name(&self) -> &str {
        "current_rowid"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(if given[0].is_list() { DataType::new_list(DataType::UInt64, true) } else { DataType::UInt64 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_array(&call.args[0], |given| self.translate(given))
    }
}
