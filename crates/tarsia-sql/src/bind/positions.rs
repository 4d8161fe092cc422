//! References to the items of a SELECT that DataFusion takes for something else.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr,
    TableFactor, Value, Visit, VisitMut, VisitorMut, visit_expressions,
};
use tarsia::{Error, Result};

use crate::names::same_name;
use crate::syntax::{alone, is_subquery, parse_query, quoted};

/// Puts the item in place of its number in `DISTINCT ON (1)` and `ROLLUP (1)`, where it would be a constant.
pub(super) fn resolve(select: &mut Select) -> Result<()> {
    let mut keys: Vec<&mut Expr> = Vec::new();
    if let Some(Distinct::On(on)) = &mut select.distinct {
        keys.extend(on);
    }
    if let GroupByExpr::Expressions(groups, _) = &mut select.group_by {
        for group in groups {
            if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = group {
                keys.extend(sets.iter_mut().flatten());
            }
        }
    }
    for key in keys {
        let Expr::Value(value) = key else { continue };
        let Value::Number(number, _) = &value.value else { continue };
        let mut items = select.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        let item = number.parse::<usize>().ok().and_then(|place| items.nth(place.checked_sub(1)?));
        *key = item.cloned().ok_or_else(|| {
            Error::invalid(format!(
                "{number} is not the position of an item that comes before any *: use a name"
            ))
        })?;
    }
    Ok(())
}

/// Sorts by the alias of a call that is an item too, as in `SELECT sum(x) AS x … ORDER BY sum(x)`.
pub(super) fn sort_by_aliases(query: &mut Query) {
    if let SetExpr::Select(select) = &*query.body
        && !matches!(select.distinct, Some(Distinct::On(_)))
        && let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by
    {
        for key in keys.iter_mut().filter(|key| matches!(key.expr, Expr::Function(_))) {
            let alias = select.projection.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => Some(alias.clone()),
                _ => None,
            });
            if let Some(alias) = alias {
                key.expr = Expr::Identifier(alias);
            }
        }
    }
}

fn aliased<'a>(items: &'a [SelectItem], name: &Ident) -> Option<&'a Expr> {
    items.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } if same_name(&alias.value, &name.value) => Some(expr),
        _ => None,
    })
}

fn any_expr(tree: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(
        tree,
        |expr| if test(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_break()
}

/// DataFusion cannot have `t.id` beside an alias `id`, as in `SELECT -id AS id … ORDER BY t.id`.
/// Such a key becomes one more item, which a query around this one leaves out.
pub(super) fn sort_by_shadowed_columns(query: &mut Query) -> Result<()> {
    let (SetExpr::Select(select), Some(OrderBy { kind: OrderByKind::Expressions(keys), .. })) =
        (&mut *query.body, &mut query.order_by)
    else {
        return Ok(());
    };
    // Those would take the new item for one of the statement's own.
    let counts_items = select.distinct.is_some()
        || matches!(select.group_by, GroupByExpr::All(_))
        || keys.iter().any(|key| {
            key.expr.to_string().parse().is_ok_and(|place: usize| place > select.projection.len())
        });
    let mut hidden = Vec::new();
    for key in keys.iter_mut().filter(|_| !counts_items) {
        let is_alias = |part: &Expr| matches!(part, Expr::Identifier(name) if aliased(&select.projection, name).is_some());
        let is_shadowed = |part: &Expr| {
            matches!(part, Expr::CompoundIdentifier(path)
            if path.len() == 2 && aliased(&select.projection, &path[1]).is_some_and(|item| item != part))
        };
        if any_expr(&key.expr, is_shadowed) && !any_expr(&key.expr, is_alias) {
            let alias = quoted(&format!("#key{}", hidden.len()));
            hidden.push(alias.to_string());
            let expr = std::mem::replace(&mut key.expr, Expr::Identifier(alias.clone()));
            select.projection.push(SelectItem::ExprWithAlias { expr, alias });
        }
    }
    if !hidden.is_empty() {
        let subquery =
            std::mem::replace(query, *parse_query(&format!("SELECT * EXCEPT ({})", hidden.join(", ")))?)
                .into();
        if let SetExpr::Select(around) = &mut *query.body {
            around.from =
                vec![alone(TableFactor::Derived { lateral: false, subquery, alias: None, sample: None })];
        }
    }
    Ok(())
}

/// In `SELECT sum(x) AS x … HAVING x > 1`, DataFusion would look for the column, which is no key.
pub(super) fn having_aliases(select: &mut Select, is_aggregate: impl Fn(&Expr) -> bool) {
    struct Aliases<'a, F> {
        items: &'a [SelectItem],
        keys: Vec<&'a Expr>,
        is_aggregate: F,
        /// How many aggregates, subqueries and lambdas are open. In those, a name is no alias.
        depth: usize,
    }
    impl<F: Fn(&Expr) -> bool> VisitorMut for Aliases<'_, F> {
        type Break = ();

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            self.depth += usize::from(has_scope(expr) || (self.is_aggregate)(expr));
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            self.depth -= usize::from(has_scope(expr) || (self.is_aggregate)(expr));
            if let (Expr::Identifier(name), 0) = (&*expr, self.depth)
                && let Some(item) = aliased(self.items, name)
                && any_expr(item, &self.is_aggregate)
                && !self.keys.iter().any(|key| any_expr(*key, |part| names(part, name)))
            {
                *expr = Expr::Nested(Box::new(item.clone()));
            }
            ControlFlow::Continue(())
        }
    }
    if let (Some(test), GroupByExpr::Expressions(keys, _)) = (&mut select.having, &select.group_by) {
        // A key can also be given by an item's place or alias.
        let items = select.projection.iter().filter_map(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        let keys = items.filter(|item| !any_expr(*item, &is_aggregate)).chain(keys).collect();
        let _ =
            VisitMut::visit(test, &mut Aliases { items: &select.projection, keys, is_aggregate, depth: 0 });
    }
}

fn has_scope(expr: &Expr) -> bool {
    is_subquery(expr) || matches!(expr, Expr::Lambda(_))
}

fn names(expr: &Expr, column: &Ident) -> bool {
    match expr {
        Expr::Identifier(name) => same_name(&name.value, &column.value),
        Expr::CompoundIdentifier(path) => path.iter().any(|name| same_name(&name.value, &column.value)),
        _ => false,
    }
}
