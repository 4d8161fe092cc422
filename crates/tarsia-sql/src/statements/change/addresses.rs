//! A change that finds its rows by `_rowid` follows those that OPTIMIZE has moved since they were read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Int64Type, UInt64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast, Volatility, lit,
};
use datafusion::sql::sqlparser::ast;
use tarsia::{Filter, ROW_ID, Snapshot, Translator};

use crate::bind::{Binder, Bound, IS_ADDRESS};
use crate::error::{OrError, to_datafusion};
use crate::semantics::{cells, columns, compared, in_any, on_array, rewrite_expressions, rewrite_unions};

/// The function from an address, or a list of them, to the present one. A statement has one.
#[derive(Clone)]
pub(super) struct Current {
    translator: Arc<Translator>,
    /// Set when it fails because the translator has not read the moves.
    needs_moves: Arc<AtomicBool>,
    /// For a value that cannot follow its row, such as the end of a range. It fails if the row has moved.
    only_checks: bool,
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
        Expr::ScalarSubquery(rows) => rows.subquery.schema().field(0).metadata().contains_key(IS_ADDRESS),
        _ => false,
    }
}

fn tests_equality(op: Operator) -> bool {
    matches!(op, Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
}

/// Where only some choices of IN or CASE are addresses, compares the subject with each by itself.
fn in_pairs(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let has_address = |choice: &Expr| cells(&mut choice.clone()).iter().any(|cell| is_address(cell, schema));
    Ok(match expr {
        Expr::InList(among) if among.list.len() > 1 && among.list.iter().any(has_address) => {
            Transformed::yes(in_any(&among, among.list.iter().map(|item| vec![item.clone()])))
        }
        Expr::Case(mut case)
            if case.when_then_expr.iter().any(|(choice, _)| has_address(choice))
                && let Some(subject) = case.expr.clone() =>
        {
            case.when_then_expr.iter_mut().for_each(|(choice, _)| {
                **choice = Expr::eq(Expr::clone(&subject), std::mem::take(&mut **choice))
            });
            Transformed::yes(Expr::Case(Case { expr: None, ..case }))
        }
        other => Transformed::no(other),
    })
}

impl Binder<'_> {
    /// The filter of a write that is no UPDATE, DELETE or MERGE.
    pub(in crate::statements) async fn rows_to_write(
        &self,
        table: &Snapshot,
        condition: Option<&ast::Expr>,
    ) -> tarsia::Result<Filter> {
        let follow = async |bound: Bound| match bound.names_addresses {
            true => Current::with_moves(table).await?.apply(bound.plan),
            false => Ok(bound.plan),
        };
        self.adapted_filter(table, condition, follow).await
    }
}

impl Current {
    /// Reading the moves takes time for each row that has moved.
    pub async fn with_moves(table: &Snapshot) -> tarsia::Result<Self> {
        let mut translator = table.translator();
        translator.read_moves().await?;
        Ok(Self::new(translator))
    }

    pub fn new(translator: Translator) -> Self {
        let signature = Signature::any(1, Volatility::Immutable);
        Self { translator: Arc::new(translator), needs_moves: Arc::default(), only_checks: false, signature }
    }

    pub fn needs_moves(&self) -> bool {
        self.needs_moves.load(Ordering::Relaxed)
    }

    /// Translates each value that a `_rowid` of the changed table is to equal.
    pub fn apply(&self, plan: LogicalPlan) -> tarsia::Result<LogicalPlan> {
        crate::stack::with_room(|| self.rewrite(plan).or_error())
    }

    fn rewrite(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let checking = Self { only_checks: true, ..self.clone() };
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
        let plan = rewrite_unions(plan.data, |values| {
            let has_address = values.iter().any(|(value, schema)| is_address(value, schema));
            for (value, schema) in values.into_iter().filter(|_| has_address) {
                // Any other number may be data, which must stay as it is.
                let current = if value.get_type(schema)? == DataType::UInt64 { self } else { &checking };
                *value = current.call(value)?;
            }
            Ok(has_address)
        })?;
        rewrite_expressions(rewrite_expressions(plan, in_pairs)?, |mut expr, schema| {
            let mut changed = false;
            let is_range = match &expr {
                Expr::BinaryExpr(BinaryExpr { op, .. }) | Expr::SetComparison(SetComparison { op, .. }) => {
                    !tests_equality(*op)
                }
                other => matches!(other, Expr::Between(_)),
            };
            let current = if is_range { &checking } else { self };
            let groups = match &mut expr {
                Expr::InSubquery(InSubquery { expr, subquery, .. })
                | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                    let rows = subquery.subquery.clone();
                    let mut items: Vec<_> = columns(&rows);
                    for (place, (cell, item)) in cells(expr).iter_mut().zip(&mut items).enumerate() {
                        if current.meet((cell, schema), (item, rows.schema()))? {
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
                other => compared(other),
            };
            for mut group in groups {
                match group.as_mut_slice() {
                    [left, right] => changed |= current.meet((left, schema), (right, schema))?,
                    [subject, items @ ..] if is_address(subject, schema) => {
                        items.iter_mut().try_for_each(|item| current.call(item).map(|now| **item = now))?;
                        changed = true;
                    }
                    _ => {}
                }
            }
            Ok(Transformed::new_transformed(expr, changed))
        })
    }

    /// Translates each side if the other is an address.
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
            other if self.only_checks && !other.is_integer() => return Ok(given.clone()),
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
            Some(current) if !self.only_checks => Ok(Arc::new(current)),
            Some(current) if current == addresses => Ok(given.clone()),
            Some(_) => exec_err!(
                "a row that OPTIMIZE has moved cannot be followed in a range of _rowid, or in a UNION with another type: read the addresses again, or use IN"
            ),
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
    fn eq(&self, other: &Self) -> bool {
        self.only_checks == other.only_checks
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
        Ok(match &given[0] {
            same if self.only_checks => same.clone(),
            list if list.is_list() => DataType::new_list(DataType::UInt64, true),
            _ => DataType::UInt64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_array(&call.args[0], |given| self.translate(given))
    }
}
