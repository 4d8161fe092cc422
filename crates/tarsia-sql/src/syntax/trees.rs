//! Building and taking apart sqlparser's syntax trees.

use datafusion::sql::sqlparser::ast::{self, Expr, Ident, Query, TableFactor, TableWithJoins};

use super::parse_query;

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn qualified(table: &Ident, column: &str) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), quoted(column)])
}

pub(crate) fn binary(left: Expr, op: ast::BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(crate) fn all_of(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    conditions.into_iter().reduce(|left, right| binary(left, ast::BinaryOperator::And, right))
}

pub(crate) fn alias(name: Ident) -> ast::TableAlias {
    ast::TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(crate) fn table_factor(name: &str, alias_name: Option<Ident>) -> TableFactor {
    TableFactor::Table {
        name: vec![quoted(name)].into(),
        alias: alias_name.map(alias),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

pub(crate) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

/// `SELECT items FROM from WHERE condition`, with the items named by their places.
pub(crate) fn select(
    items: Vec<Expr>,
    from: Vec<TableWithJoins>,
    condition: Option<Expr>,
) -> tarsia::Result<Box<Query>> {
    let mut query = parse_query("SELECT 1")?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        let named =
            |(index, expr)| ast::SelectItem::ExprWithAlias { expr, alias: quoted(&format!("#{index}")) };
        if !items.is_empty() {
            select.projection = items.into_iter().enumerate().map(named).collect();
        }
        (select.from, select.selection) = (from, condition);
    }
    Ok(query)
}

/// The name by which a query's columns refer to a relation.
pub(crate) fn relation_name(relation: &TableFactor) -> Option<&Ident> {
    match relation {
        TableFactor::Table { alias: None, name, args: None, .. } => name.0.last()?.as_ident(),
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::NestedJoin { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::Function { alias, .. } => alias.as_ref().map(|alias| &alias.name),
        _ => None,
    }
}

/// The conditions that AND joins.
pub(crate) fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut found, mut open) = (Vec::new(), vec![condition]);
    while let Some(next) = open.pop() {
        match next {
            Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => open.extend([&**right, &**left]),
            Expr::Nested(inner) => open.push(inner),
            other => found.push(other),
        }
    }
    found
}

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. })
}
