//! Spelling out `*` and the bare names of keys as the columns that they mean.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::{Column, Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Query, SelectItem, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use crate::syntax::{qualified, quoted};

pub(super) fn spelt(column: &Column) -> Expr {
    match &column.relation {
        Some(relation) => qualified(&quoted(relation.table()), &column.name),
        None => Expr::Identifier(quoted(&column.name)),
    }
}

/// Whether a key's name means another column in ORDER BY, which looks among the results first.
pub(super) fn is_shadowed(key: &Column, items: &[SelectItem]) -> bool {
    let mut tables = Vec::new();
    for item in items {
        match item {
            SelectItem::ExprWithAlias { alias, .. } if alias.value == key.name => return true,
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts))
                if let [table, name] = &parts[..]
                    && name.value == key.name =>
            {
                tables.push(table.value.as_str())
            }
            _ => {}
        }
    }
    !tables.is_empty() && key.relation.as_ref().is_some_and(|own| !tables.contains(&own.table()))
}

/// The items that `*` stands for.
pub(super) fn spell_out(
    mut options: WildcardAdditionalOptions,
    columns: &[Column],
) -> Result<Vec<SelectItem>> {
    let except = options.opt_except.take().into_iter();
    let mut left_out: Vec<_> = except
        .flat_map(|listed| [listed.first_element].into_iter().chain(listed.additional_elements))
        .map(|name| vec![name].into())
        .collect();
    match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => left_out.push(name),
        Some(ExcludeSelectItem::Multiple(names)) => left_out.extend(names),
        None => {}
    }
    let replaced = options.opt_replace.take().map(|replace| replace.items).unwrap_or_default();
    if !options.to_string().is_empty() {
        return not_impl_err!("*{options} is not supported");
    }
    let mut items: Vec<_> =
        columns.iter().map(|column| (column, SelectItem::UnnamedExpr(spelt(column)))).collect();
    for name in left_out {
        let parts: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        let is_meant = |column: &Column| match parts[..] {
            [table, name] => {
                column.name == name && column.relation.as_ref().is_some_and(|it| it.table() == table)
            }
            [name] => column.name == name,
            _ => false,
        };
        if items.extract_if(.., |(column, _)| is_meant(column)).count() == 0 {
            return plan_err!("* has no column {name} to leave out");
        }
    }
    for new in replaced {
        let Some((_, item)) = items.iter_mut().find(|(column, _)| column.name == new.column_name.value)
        else {
            return plan_err!("* has no column {} to replace", new.column_name);
        };
        *item = SelectItem::ExprWithAlias { expr: new.expr, alias: new.column_name };
    }
    Ok(items.into_iter().map(|(_, item)| item).collect())
}

/// Spells out the keys' bare names. One in a subquery stays, and is an error unless it is the subquery's own.
pub(super) fn qualify(node: &mut impl VisitMut, keys: &HashMap<String, Column>) {
    struct Qualify<'a> {
        keys: &'a HashMap<String, Column>,
        inner_scopes: usize,
    }
    impl Qualify<'_> {
        fn hides_key(&self, expr: &Expr) -> bool {
            matches!(expr, Expr::Lambda(lambda) if lambda.params.iter().any(|own| self.keys.contains_key(&own.name.value)))
        }
    }
    impl VisitorMut for Qualify<'_> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
            self.inner_scopes += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
            self.inner_scopes -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            self.inner_scopes += usize::from(self.hides_key(expr));
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            match expr {
                _ if self.hides_key(expr) => self.inner_scopes -= 1,
                Expr::Identifier(name)
                    if let (0, Some(key)) = (self.inner_scopes, self.keys.get(&name.value)) =>
                {
                    *expr = spelt(key)
                }
                _ => {}
            }
            ControlFlow::Continue(())
        }
    }
    let _ = node.visit(&mut Qualify { keys, inner_scopes: 0 });
}
