//! Names for the items of a SELECT that DataFusion would refuse as duplicates.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem, visit_expressions_mut};

use crate::syntax::{is_subquery, quoted};

/// What DataFusion's name for an expression depends on: not casts, brackets or subqueries. The table of a
/// column comes apart, since the column may be named with or without it.
fn identity(expr: &Expr) -> (String, Option<String>) {
    let mut expr = expr.clone();
    let _ = visit_expressions_mut(&mut expr, |expr| {
        match expr {
            Expr::Cast { expr: inner, .. } | Expr::Nested(inner) => {
                *expr = std::mem::replace(&mut **inner, Expr::Tuple(Vec::new()))
            }
            Expr::BinaryOp { op: op @ BinaryOperator::DuckIntegerDivide, .. } => *op = BinaryOperator::Divide,
            Expr::TypedString(typed) => *expr = Expr::Value(typed.value.clone()),
            _ if is_subquery(expr) => *expr = Expr::Tuple(Vec::new()),
            Expr::Identifier(name) => name.quote_style = None,
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    match &expr {
        Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
            (parts[1].value.clone(), Some(parts[0].value.clone()))
        }
        other => (other.to_string(), None),
    }
}

/// On its own, a subquery also has the name of its item.
fn inner_name(expr: &Expr) -> Option<String> {
    let Expr::Subquery(query) = expr else { return None };
    match query.body.as_select()?.projection.first()? {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        SelectItem::UnnamedExpr(item) => Some(identity(item).0),
        _ => None,
    }
}

/// Names the second of `SELECT NULL, NULL` or `SELECT DATE(ts), ts` after its text and place.
/// A plain column keeps its name.
pub(super) fn name_repeats(items: &mut [SelectItem]) {
    let is_column = |item: &SelectItem| {
        matches!(item, SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_)))
    };
    let mut order: Vec<_> = (0..items.len()).filter(|_| items.len() > 1).collect();
    order.sort_by_key(|&place| !is_column(&items[place]));
    let mut seen = HashMap::<_, Vec<Option<String>>>::new();
    for place in order {
        let SelectItem::UnnamedExpr(expr) = &items[place] else { continue };
        let (name, table) = identity(expr);
        let is_taken = inner_name(expr).is_some_and(|name| seen.contains_key(&name));
        let tables = seen.entry(name).or_default();
        if is_taken || tables.iter().any(|other| other.is_none() || table.is_none() || *other == table) {
            let alias = quoted(&format!("{expr}:{}", place + 1));
            items[place] = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
        tables.push(table);
    }
}
