//! Joins with USING, and NATURAL ones, which have one column for each pair of keys.
//!
//! DataFusion takes either side's key for that column, even one that an outer join makes NULL. So a
//! SELECT with such a join is planned in two steps: first its FROM, with ON in place of USING, and
//! then the rest, with `*` and the keys' bare names spelt out as the columns that they mean.

mod defer;
mod names;

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use datafusion::common::{Column, Result, TableReference, not_impl_err, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Join, JoinConstraint, JoinOperator, Query, SelectItem, SetExpr, TableFactor,
    TableWithJoins,
};
use defer::DEFERRED;
pub(super) use defer::{Defer, undefer};
use names::{is_shadowed, qualify, spell_out, spelt};
use tarsia::task::lock;

use super::relations::{SOURCE_ROW, joined, nested, with_column};
use super::survey::constraint;
use crate::syntax::{alias, all_of, alone, binary, quoted, table_factor};

/// With a number, the name of a relation that has been planned.
const PLANNED: &str = "#planned";

fn merges_keys(join: &Join) -> bool {
    matches!(constraint(&join.join_operator), Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
}

pub(super) fn has_using(from: &TableWithJoins) -> bool {
    nests_using(&from.relation)
        || from.joins.iter().any(|join| merges_keys(join) || nests_using(&join.relation))
}

fn nests_using(relation: &TableFactor) -> bool {
    matches!(relation, TableFactor::NestedJoin { table_with_joins, .. } if has_using(table_with_joins))
}

/// A planned part of a FROM.
struct Joined {
    plan: LogicalPlan,
    /// What `*` gives, and what bare names can mean.
    visible: Vec<Column>,
}

impl From<LogicalPlan> for Joined {
    fn from(plan: LogicalPlan) -> Self {
        Self { visible: plan.schema().columns(), plan }
    }
}

impl Joined {
    fn key(&self, name: &str) -> Result<Column> {
        match self.visible.iter().filter(|column| column.name == name).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            [] => plan_err!("one side of a join has no column {name:?} for USING"),
            _ => plan_err!("one side of a join has two columns named {name:?}: use ON"),
        }
    }

    /// The keys that only a table's name reaches.
    fn hidden(&self) -> impl Iterator<Item = Column> {
        let visible: HashSet<_> = self.visible.iter().collect();
        self.plan.schema().columns().into_iter().filter(move |column| !visible.contains(column))
    }

    /// The columns that a bare name means although others have the name too.
    fn keys(&self) -> HashMap<String, Column> {
        self.hidden().filter_map(|other| Some((other.name.clone(), self.key(&other.name).ok()?))).collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct UsingJoins {
    planned: Mutex<Vec<LogicalPlan>>,
}

impl RelationPlanner for UsingJoins {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let plan = match relation {
            TableFactor::Derived { subquery, alias: Some(alias), .. } if alias.name.value == DEFERRED => {
                self.plan_query(subquery, context)?
            }
            TableFactor::Table { ref name, .. }
                if let Some(name) = name.0[0].as_ident()
                    && let Some(Ok(number)) = name.value.strip_prefix(PLANNED).map(str::parse::<usize>)
                    && let Some(plan) = lock(&self.planned).get(number) =>
            {
                plan.clone()
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

impl UsingJoins {
    /// A name under which DataFusion gets the plan back.
    fn name_of(&self, plan: &LogicalPlan) -> String {
        let mut planned = lock(&self.planned);
        planned.push(plan.clone());
        format!("{PLANNED}{}", planned.len() - 1)
    }

    fn relation_of(&self, plan: &LogicalPlan) -> TableFactor {
        table_factor(&self.name_of(plan), None)
    }

    fn plan_query(
        &self,
        mut query: Box<Query>,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        if let SetExpr::Select(select) = &mut *query.body
            && let Some(from) = joined(std::mem::take(&mut select.from))
        {
            let from = self.plan_joins(from, context)?;
            let mut keys = from.keys();
            let mut items = Vec::new();
            for item in std::mem::take(&mut select.projection) {
                match item {
                    SelectItem::Wildcard(options) => items.extend(spell_out(options, &from.visible)?),
                    other => items.push(other),
                }
            }
            select.projection = items;
            qualify(&mut **select, &keys);
            select.from = vec![alone(self.relation_of(&from.plan))];
            keys.retain(|_, key| !is_shadowed(key, &select.projection));
            qualify(&mut query.order_by, &keys);
        }
        context.plan(TableFactor::Derived { lateral: false, subquery: query, alias: None, sample: None })
    }

    fn plan_side(&self, relation: TableFactor, context: &mut dyn RelationPlannerContext) -> Result<Joined> {
        match relation {
            TableFactor::NestedJoin { table_with_joins, alias } if has_using(&table_with_joins) => {
                let inner = self.plan_joins(*table_with_joins, context)?;
                let Some(alias) = alias else { return Ok(inner) };
                let is_source = alias.name.value == SOURCE_ROW;
                let rows = match is_source {
                    true => inner.plan,
                    false => logical::LogicalPlanBuilder::from(inner.plan)
                        .project(inner.visible.iter().cloned().map(logical::Expr::Column))?
                        .build()?,
                };
                let table_with_joins = Box::new(alone(self.relation_of(&rows)));
                let plan = context.plan(TableFactor::NestedJoin { table_with_joins, alias: Some(alias) })?;
                let numbered = [inner.visible, vec![Column::new_unqualified(SOURCE_ROW)]].concat();
                Ok(if is_source { Joined { plan, visible: numbered } } else { plan.into() })
            }
            // Its keys need a qualifier, to tell them from the other side's.
            TableFactor::Derived { lateral, subquery, alias: None, sample } => {
                let plan = context.plan(TableFactor::Derived { lateral, subquery, alias: None, sample })?;
                context
                    .plan(TableFactor::NestedJoin {
                        table_with_joins: Box::new(alone(self.relation_of(&plan))),
                        alias: Some(alias(quoted(&self.name_of(&plan)))),
                    })
                    .map(Joined::from)
            }
            other => context.plan(other).map(Joined::from),
        }
    }

    fn plan_joins(&self, from: TableWithJoins, context: &mut dyn RelationPlannerContext) -> Result<Joined> {
        let first = self.plan_side(from.relation, context)?;
        from.joins.into_iter().try_fold(first, |left, join| self.plan_join(left, join, context))
    }

    fn plan_join(
        &self,
        left: Joined,
        mut join: Join,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Joined> {
        use JoinOperator as J;
        // Any other relation may be lateral, and is planned together with the join.
        let mut right = None;
        if merges_keys(&join) || nests_using(&join.relation) {
            let side = self.plan_side(join.relation, context)?;
            join.relation = self.relation_of(&side.plan);
            right = Some(side);
        }
        let mut pairs = Vec::new();
        match &right {
            Some(right) if merges_keys(&join) => {
                for name in key_names(&join, &left, right)? {
                    pairs.push((left.key(&name)?, right.key(&name)?));
                }
                let equal = |(ours, theirs): &(_, _)| binary(spelt(ours), BinaryOperator::Eq, spelt(theirs));
                let on = all_of(pairs.iter().map(equal)).map_or(JoinConstraint::None, JoinConstraint::On);
                join.join_operator = with_constraint(join.join_operator, on)?;
            }
            _ => {
                let keys = left.keys().into_iter().chain(right.iter().flat_map(Joined::keys)).collect();
                qualify(&mut join.join_operator, &keys);
                if matches!(join.relation, TableFactor::UNNEST { .. }) {
                    qualify(&mut join.relation, &keys);
                }
            }
        }
        let kind = join.join_operator.clone();
        let relation = self.relation_of(&left.plan);
        let mut plan = context.plan(nested(TableWithJoins { relation, joins: vec![join] }))?;

        let mut gone: HashSet<_> = left.hidden().chain(right.iter().flat_map(Joined::hidden)).collect();
        let mut visible = Vec::new();
        // A semi or anti join keeps one side as it is.
        pairs.retain(|(ours, theirs)| plan.schema().has_column(ours) && plan.schema().has_column(theirs));
        for (ours, theirs) in pairs {
            gone.extend([ours.clone(), theirs.clone()]);
            visible.push(match kind {
                J::Right(_) | J::RightOuter(_) => theirs,
                J::FullOuter(_) => {
                    let merged = Column::new(
                        Some(TableReference::bare(self.name_of(&plan).replace(PLANNED, "joined"))),
                        &ours.name,
                    );
                    let either = coalesce().call(vec![ours.into(), theirs.into()]);
                    plan = with_column(plan, either.alias_qualified(merged.relation.clone(), &merged.name))?
                        .build()?;
                    merged
                }
                _ => ours,
            });
        }
        let known = left.visible.into_iter().chain(right.into_iter().flat_map(|right| right.visible));
        let mut open: HashSet<_> = plan.schema().columns().into_iter().collect();
        open.retain(|column| !gone.contains(column) && !visible.contains(column));
        visible.extend(known.chain(plan.schema().columns()).filter(|column| open.remove(column)));
        Ok(Joined { plan, visible })
    }
}

fn key_names(join: &Join, left: &Joined, right: &Joined) -> Result<Vec<String>> {
    let Some(JoinConstraint::Using(names)) = constraint(&join.join_operator) else {
        let theirs: HashSet<_> = right.visible.iter().map(|column| &column.name).collect();
        let ours = left.visible.iter().map(|column| column.name.clone());
        return Ok(ours.filter(|name| theirs.contains(name)).collect());
    };
    let mut found = Vec::new();
    for name in names {
        match name.0.as_slice() {
            [only] if let Some(name) = only.as_ident().filter(|name| !found.contains(&name.value)) => {
                found.push(name.value.clone())
            }
            _ => return plan_err!("USING takes each key once, by its bare name, not {name}"),
        }
    }
    Ok(found)
}

fn with_constraint(kind: JoinOperator, on: JoinConstraint) -> Result<JoinOperator> {
    use JoinOperator as J;
    Ok(match kind {
        J::Join(_) | J::Inner(_) => J::Inner(on),
        J::Left(_) | J::LeftOuter(_) => J::Left(on),
        J::Right(_) | J::RightOuter(_) => J::Right(on),
        J::FullOuter(_) => J::FullOuter(on),
        J::LeftSemi(_) => J::LeftSemi(on),
        J::LeftAnti(_) => J::LeftAnti(on),
        J::RightSemi(_) => J::RightSemi(on),
        J::RightAnti(_) => J::RightAnti(on),
        J::AsOf { match_condition, .. } => J::AsOf { match_condition, constraint: on },
        _ => return not_impl_err!("this kind of join takes no USING"),
    })
}
