//! Joins with USING, and NATURAL ones, which have one column for each pair of keys.
//!
//! DataFusion takes either side's key for that column, even one that an outer join makes NULL. So a
//! SELECT with such a join is planned in two steps: first its FROM, with ON in place of USING, and
//! then the rest, with `*` and the keys' bare names spelt out as the columns that they mean.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result, TableReference, not_impl_err, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Join, JoinConstraint, JoinOperator, Query, Select, SelectItem,
    SetExpr, TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};
use tarsia::task::lock;

use super::relations::{SOURCE_ROW, joined, nested, with_column};
use super::survey::{constraint, flow};
use crate::syntax::{alias, all_of, alone, binary, qualified, quoted, select, table_factor};

/// The alias of a SELECT that is to be planned here.
const DEFERRED: &str = "#using";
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

/// Makes each SELECT with such a join a subquery, since DataFusion lets others plan only relations.
pub(super) struct Defer;

impl VisitorMut for Defer {
    type Break = tarsia::Error;

    fn post_visit_select(&mut self, outer: &mut Select) -> ControlFlow<Self::Break> {
        flow(if outer.from.iter().any(has_using) { defer(outer) } else { Ok(()) })
    }

    /// ORDER BY can name what the SELECT leaves out.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if let SetExpr::Select(outer) = &mut *query.body
            && let [
                TableWithJoins {
                    relation: TableFactor::Derived { subquery, alias: Some(alias), .. }, ..
                },
            ] = outer.from.as_mut_slice()
            && alias.name.value == DEFERRED
        {
            subquery.order_by = query.order_by.take();
        }
        ControlFlow::Continue(())
    }
}

fn defer(outer: &mut Select) -> tarsia::Result<()> {
    let mut subquery = select(Vec::new(), Vec::new(), None)?;
    if let SetExpr::Select(inner) = &mut *subquery.body {
        std::mem::swap(outer, inner);
    }
    let alias = Some(alias(quoted(DEFERRED)));
    outer.from = vec![alone(TableFactor::Derived { lateral: false, subquery, alias, sample: None })];
    outer.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
    Ok(())
}

/// Takes out the projections that [`Defer`] added, since later steps go by a plan's shape.
pub(super) fn undefer(plan: LogicalPlan) -> Result<LogicalPlan> {
    let bare = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Projection(outer)
            if let LogicalPlan::Projection(inner) = &*outer.input
                && outer.expr.iter().cloned().eq(inner
                    .schema
                    .columns()
                    .into_iter()
                    .map(logical::Expr::Column)) =>
        {
            Ok(Transformed::yes(Arc::unwrap_or_clone(outer.input)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(bare?.data)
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

    /// The columns that a bare name means although others have the name too.
    fn keys(&self) -> HashMap<String, Column> {
        let visible: HashSet<_> = self.visible.iter().collect();
        let others = self.plan.schema().columns().into_iter().filter(|column| !visible.contains(column));
        others.filter_map(|other| Some((other.name.clone(), self.key(&other.name).ok()?))).collect()
    }
}

fn spelt(column: &Column) -> Expr {
    match &column.relation {
        Some(relation) => qualified(&quoted(relation.table()), &column.name),
        None => Expr::Identifier(quoted(&column.name)),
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

        let mut gone = HashSet::new();
        for side in [&left].into_iter().chain(&right) {
            let visible: HashSet<_> = side.visible.iter().collect();
            gone.extend(side.plan.schema().columns().into_iter().filter(|column| !visible.contains(column)));
        }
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

/// Whether a key's name means another column in ORDER BY, which looks among the results first.
fn is_shadowed(key: &Column, items: &[SelectItem]) -> bool {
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

/// The items that `*` stands for.
fn spell_out(mut options: WildcardAdditionalOptions, columns: &[Column]) -> Result<Vec<SelectItem>> {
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
fn qualify(node: &mut impl VisitMut, keys: &HashMap<String, Column>) {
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
