//! The second pass over a query: one spelling for each name, and hidden columns kept out of `*`.
//!
//! DataFusion compares names exactly. So within a statement, every name that matches without
//! regard to case is given the same spelling, in the query and in its tables' schemas alike.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, Expr, Ident, JoinConstraint, JoinOperator, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, VisitorMut, WildcardAdditionalOptions,
};
use tarsia::{Error, Result};

use super::relations::SOURCE_ROW;
use super::survey::{constraint, flow};
use crate::syntax::{quoted, relation_name};

#[derive(Default)]
pub(super) struct Names {
    /// By lower case.
    spellings: HashMap<String, String>,
    /// The hidden columns that each relation offers.
    pub hidden: HashMap<String, Vec<String>>,
}

impl Names {
    /// The statement's spelling of a name, which is the first that was offered.
    pub fn offer(&mut self, name: &str) -> &String {
        self.spellings.entry(name.to_lowercase()).or_insert_with(|| name.to_owned())
    }

    /// The hidden columns of each relation that `*` covers, with the relation.
    fn relations<'a>(&self, from: &'a TableWithJoins, found: &mut Vec<(&'a TableFactor, Vec<String>)>) {
        for relation in [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)) {
            match relation {
                TableFactor::NestedJoin { table_with_joins, alias }
                    if alias.as_ref().is_none_or(|alias| alias.name.value == SOURCE_ROW) =>
                {
                    self.relations(table_with_joins, found);
                }
                TableFactor::Table { name, .. } => {
                    let hidden = name.0.first().and_then(|key| self.hidden.get(&key.as_ident()?.value));
                    found.push((relation, hidden.cloned().unwrap_or_default()));
                }
                _ => found.push((relation, Vec::new())),
            }
        }
    }

    fn hide(&self, select: &mut Select) -> Result<()> {
        let mut relations = Vec::new();
        select.from.iter().for_each(|from| self.relations(from, &mut relations));
        let bearing: Vec<_> = relations.iter().filter(|(_, hidden)| !hidden.is_empty()).collect();
        let is_plain = |operator: &JoinOperator| {
            matches!(constraint(operator), Some(JoinConstraint::On(_) | JoinConstraint::None))
                && !matches!(
                    operator,
                    JoinOperator::LeftSemi(_)
                        | JoinOperator::LeftAnti(_)
                        | JoinOperator::RightSemi(_)
                        | JoinOperator::RightAnti(_)
                )
        };
        let can_spell_out =
            select.from.iter().flat_map(|from| &from.joins).all(|join| is_plain(&join.join_operator));
        for item in std::mem::take(&mut select.projection) {
            match (item, bearing.as_slice()) {
                (SelectItem::Wildcard(options), [(_, hidden)]) => {
                    select.projection.push(SelectItem::Wildcard(except(options, hidden)))
                }
                (SelectItem::Wildcard(options), [_, _, ..]) => {
                    for (relation, hidden) in &relations {
                        let Some(name) = relation_name(relation)
                            .filter(|_| can_spell_out && options.to_string().is_empty())
                        else {
                            return Err(Error::unsupported(
                                "* cannot be used with hidden columns over this join: name the columns, or use table.*",
                            ));
                        };
                        if matches!(relation, TableFactor::UNNEST { alias: Some(alias), .. } if alias.columns.is_empty())
                        {
                            select.projection.push(SelectItem::UnnamedExpr(Expr::Identifier(name.clone())));
                            continue;
                        }
                        let table = SelectItemQualifiedWildcardKind::ObjectName(vec![name.clone()].into());
                        select
                            .projection
                            .push(SelectItem::QualifiedWildcard(table, except(options.clone(), hidden)));
                    }
                }
                (
                    SelectItem::QualifiedWildcard(
                        SelectItemQualifiedWildcardKind::ObjectName(table),
                        options,
                    ),
                    _,
                ) => {
                    let wanted = table.0.last().and_then(|part| part.as_ident());
                    let named = bearing.iter().find(|(relation, _)| {
                        relation_name(relation)
                            .zip(wanted)
                            .is_some_and(|(name, wanted)| name.value == wanted.value)
                    });
                    let options = except(options, named.map_or(&[], |(_, hidden)| hidden));
                    select.projection.push(SelectItem::QualifiedWildcard(
                        SelectItemQualifiedWildcardKind::ObjectName(table),
                        options,
                    ));
                }
                (item, _) => select.projection.push(item),
            }
        }
        Ok(())
    }
}

fn except(mut options: WildcardAdditionalOptions, hidden: &[String]) -> WildcardAdditionalOptions {
    let listed = options
        .opt_except
        .take()
        .into_iter()
        .flat_map(|listed| [listed.first_element].into_iter().chain(listed.additional_elements));
    let mut columns =
        listed.filter(|column| !hidden.contains(&column.value)).chain(hidden.iter().map(|name| quoted(name)));
    options.opt_except = columns
        .next()
        .map(|first_element| ExceptSelectItem { first_element, additional_elements: columns.collect() });
    options
}

impl VisitorMut for Names {
    type Break = Error;

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Error> {
        if let Some(spelling) = self.spellings.get(&ident.value.to_lowercase()) {
            ident.value.clone_from(spelling);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        super::items::name_repeats(&mut select.projection);
        flow(if self.hidden.is_empty() { Ok(()) } else { self.hide(select) })
    }
}
