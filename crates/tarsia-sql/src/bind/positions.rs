//! References to the items of a SELECT that DataFusion takes for something else.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr, Value,
};
use tarsia::{Error, Result};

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
