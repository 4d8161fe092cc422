//! A change that finds its rows by `_rowid` follows those that OPTIMIZE has moved since they were read.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, AsArray, ListArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result as Planned, exec_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Ident, VisitMut, VisitorMut};
use tarsia::{ROW_ID, Result, Translator};

use crate::bind::{Binder, call, flow};
use crate::error::{OrError, to_datafusion};
use crate::names::same_name;
use crate::semantics::on_array;
use crate::syntax::{RowChange, alias, alone, quoted, select};

const CURRENT: &str = "current_rowid";

/// The change with [`CURRENT`] around each value that the target's `_rowid` is to equal, if there is one.
pub(super) fn following_moves(change: &RowChange, target: &Ident) -> Result<Option<RowChange>> {
    let (mut change, mut finder) = (change.clone(), Finder { target, subqueries: 0, found: false });
    let conditions = change.clauses.iter_mut().map(|clause| &mut clause.condition);
    for condition in conditions.chain([&mut change.condition]) {
        condition.visit(&mut finder).break_value().map_or(Ok(()), Err)?;
    }
    Ok(finder.found.then_some(change))
}

struct Finder<'a> {
    target: &'a Ident,
    subqueries: usize,
    found: bool,
}

impl Finder<'_> {
    fn is_address(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Identifier(name) => self.subqueries == 0 && same_name(&name.value, ROW_ID),
            Expr::CompoundIdentifier(parts) if let [table, name] = parts.as_slice() => {
                same_name(&table.value, &self.target.value) && same_name(&name.value, ROW_ID)
            }
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => self.is_address(inner),
            _ => false,
        }
    }

    fn translate(&mut self, value: &mut Expr) {
        (*value, self.found) = (call(CURRENT, vec![value.clone()]), true);
    }

    fn translate_rows(&mut self, rows: &mut Box<ast::Query>) -> ControlFlow<tarsia::Error> {
        let columns = vec![ast::TableAliasColumnDef { name: quoted("#old"), data_type: None }];
        let alias = Some(ast::TableAlias { columns, ..alias(quoted("#addresses")) });
        let old = ast::TableFactor::Derived { lateral: false, subquery: rows.clone(), alias, sample: None };
        let mut item = Expr::Identifier(quoted("#old"));
        self.translate(&mut item);
        flow(select(vec![item], vec![alone(old)], None).map(|current| *rows = current))
    }
}

impl VisitorMut for Finder<'_> {
    type Break = tarsia::Error;

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Self::Break> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Self::Break> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right }
            | Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right) => match (self.is_address(left), self.is_address(right)) {
                (true, _) => self.translate(right),
                (_, true) => self.translate(left),
                _ => {}
            },
            Expr::InList { expr, list, .. } if self.is_address(expr) => {
                list.iter_mut().for_each(|value| self.translate(value))
            }
            Expr::InUnnest { expr, array_expr: list, .. } | Expr::AnyOp { left: expr, right: list, .. }
                if self.is_address(expr) =>
            {
                match &mut **list {
                    Expr::Subquery(rows) => return self.translate_rows(rows),
                    list => self.translate(list),
                }
            }
            Expr::InSubquery { expr, subquery, .. } if self.is_address(expr) => {
                return self.translate_rows(subquery);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Binder<'_> {
    /// The same binder with [`CURRENT`], and a flag that it sets if it fails for want of the moves.
    pub(super) fn translating(&self, translator: Translator) -> Result<(Self, Arc<AtomicBool>)> {
        let (mut binder, needs_moves) = (self.clone(), Arc::<AtomicBool>::default());
        let signature = Signature::any(1, Volatility::Immutable);
        let function = Current { translator, needs_moves: needs_moves.clone(), signature };
        binder.state.register_udf(Arc::new(ScalarUDF::from(function))).or_error()?;
        Ok((binder, needs_moves))
    }
}

/// Takes an address, or a list of them. A statement has one such function.
struct Current {
    translator: Translator,
    needs_moves: Arc<AtomicBool>,
    signature: Signature,
}

impl Current {
    fn translate(&self, given: &ArrayRef) -> Planned<ArrayRef> {
        let given = tarsia::cast::assign(given, &self.return_type(&[given.data_type().clone()])?);
        let given = given.map_err(|error| to_datafusion(error.context(ROW_ID)))?;
        if let Some(lists) = given.as_list_opt::<i32>() {
            let (item, offsets, items, nulls) = lists.clone().into_parts();
            return Ok(Arc::new(ListArray::try_new(item, offsets, self.translate(&items)?, nulls)?));
        }
        match self.translator.current(given.as_primitive()).map_err(to_datafusion)? {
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
        out.write_str(CURRENT)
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
        CURRENT
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Planned<DataType> {
        Ok(if given[0].is_list() { DataType::new_list(DataType::UInt64, true) } else { DataType::UInt64 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Planned<ColumnarValue> {
        on_array(&call.args[0], |given| self.translate(given))
    }
}
