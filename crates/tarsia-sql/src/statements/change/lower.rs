//! The query that an UPDATE, DELETE or MERGE becomes.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{self as logical, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CaseWhen, Expr, Ident, Join, JoinConstraint, JoinOperator, TableFactor,
    TableWithJoins, Value, VisitMut, VisitorMut, helpers::attached_token::AttachedToken,
};
use tarsia::{Error, Result, Snapshot};

use crate::bind::{Binder, SOURCE_ROW, TARGET, exact_literal, numbered};
use crate::error::OrError;
use crate::names::same_name;
use crate::provider::TARGET_ROW_ID;
use crate::statements::rows::{RowMaker, default_of, is_default, writable_names};
use crate::syntax::{
    Action, Clause, RowChange, When, alias, all_of, alone, conjuncts, is_subquery, qualified, quoted,
    relation_name, select, table_factor,
};

/// How many columns of the join's key an error shows.
const SHOWN_KEYS: usize = 4;

/// What a clause does, and which of the query's columns hold its values.
pub(crate) enum Effect {
    Update(RowMaker, Range<usize>),
    Insert(RowMaker, Range<usize>),
    Delete { once: bool },
    Nothing,
}

pub(crate) struct Lowered {
    pub plan: LogicalPlan,
    pub source: Option<LogicalPlan>,
    pub effects: Vec<Effect>,
    /// Holds the number of the clause that applies. Absent if the only clause always does.
    pub clause_column: Option<usize>,
    pub key_columns: Range<usize>,
    pub key_names: Vec<String>,
    pub names_addresses: bool,
}

impl Lowered {
    /// The column of the target row's address, which is NULL if there is no such row.
    pub const ADDRESS: usize = 0;
    /// The column of the source row's number, if there is a source.
    pub const SOURCE: usize = 1;
}

impl Binder<'_> {
    fn table(&self) -> Result<&Snapshot> {
        self.target
            .as_ref()
            .map(|target| &target.whole)
            .ok_or_else(|| Error::invalid("there is no table to change"))
    }

    fn target_name(&self, change: &RowChange) -> Result<Ident> {
        Ok(change.alias.clone().unwrap_or(quoted(self.table()?.name())))
    }

    /// `SELECT items` from the change's target, joined with its source.
    pub(super) fn select_from(&self, change: &RowChange, items: Vec<Expr>) -> Result<Box<ast::Query>> {
        let target = table_factor(TARGET, Some(self.target_name(change)?));
        let Some(source) = numbered(change.source.clone()) else {
            return select(items, vec![alone(target)], change.condition.clone());
        };
        let has = |when| change.clauses.iter().any(|clause| clause.when == when);
        let on = JoinConstraint::On(change.condition.clone().unwrap_or(Expr::value(Value::Boolean(true))));
        // The source is on the left, where DataFusion builds its hash table unless it knows better.
        let join_operator = match (has(When::NotInTarget), has(When::NotInSource)) {
            (false, false) => {
                return select(items, vec![alone(source), alone(target)], change.condition.clone());
            }
            (true, false) => JoinOperator::Left(on),
            (false, true) => JoinOperator::Right(on),
            (true, true) => JoinOperator::FullOuter(on),
        };
        // A join that keeps unmatched target rows would read them all, so the limit goes beneath it.
        let target = match self.shared_limit(change)? {
            Some(limit) => {
                let one_row = TableFactor::Derived {
                    lateral: false,
                    subquery: select(Vec::new(), Vec::new(), None)?,
                    alias: Some(alias(quoted("#limit"))),
                    sample: None,
                };
                let join = Join {
                    relation: one_row,
                    global: false,
                    join_operator: JoinOperator::Inner(JoinConstraint::On(limit)),
                };
                TableFactor::NestedJoin {
                    table_with_joins: Box::new(TableWithJoins { relation: target, joins: vec![join] }),
                    alias: None,
                }
            }
            None => target,
        };
        select(
            items,
            vec![TableWithJoins {
                relation: source,
                joins: vec![Join { relation: target, global: false, join_operator }],
            }],
            None,
        )
    }

    /// The conditions on the target alone that ON shares with every NOT MATCHED BY SOURCE clause.
    /// No clause applies to a row that fails them.
    fn shared_limit(&self, change: &RowChange) -> Result<Option<Expr>> {
        let (table, target) = (self.table()?, self.target_name(change)?.value.to_lowercase());
        let is_on_target = |condition: &Expr| {
            let other = ast::visit_expressions(condition, |expr| match expr {
                Expr::Identifier(name)
                    if name.value.starts_with('@') || table.column(&name.value).is_ok() =>
                {
                    ControlFlow::Continue(())
                }
                Expr::CompoundIdentifier(parts) if parts[0].value.to_lowercase() == target => {
                    ControlFlow::Continue(())
                }
                Expr::Function(call) if self.is_volatile(call) => ControlFlow::Break(()),
                Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
                _ if is_subquery(expr) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            });
            other.is_continue()
        };
        let clauses: Vec<_> =
            change.clauses.iter().filter(|clause| clause.when == When::NotInSource).collect();
        let is_shared = |condition: &Expr| {
            !clauses.is_empty()
                && clauses
                    .iter()
                    .all(|clause| clause.condition.iter().flat_map(conjuncts).any(|own| own == condition))
        };
        let conditions = change.condition.iter().flat_map(conjuncts);
        Ok(all_of(conditions.filter(|condition| is_shared(condition) && is_on_target(condition)).cloned()))
    }

    pub(crate) async fn lower(&self, change: &RowChange) -> Result<Lowered> {
        let (table, target) = (self.table()?, self.target_name(change)?);
        if change.evolve && !table.evolves_columns() {
            return Err(Error::invalid(format!(
                "EVOLVE COLUMNS is off for table {:?}: its property {} is false",
                table.name(),
                tarsia::properties::DATA_EVOLUTION
            )));
        }
        let (address, source_row) = (qualified(&target, TARGET_ROW_ID), Expr::Identifier(quoted(SOURCE_ROW)));
        let mut items = vec![address.clone()];
        items.extend((!change.source.is_empty()).then(|| source_row.clone()));

        let mut lowering =
            Lowering { binder: self.clone(), table, change, target, items, owners: Vec::new() };
        let key_names = if change.source.is_empty() { Vec::new() } else { lowering.key_names() };
        let key_columns =
            lowering.push(key_names.iter().map(|name| qualified(&lowering.target, name)).collect());
        let (mut effects, mut choices) = (Vec::new(), Vec::new());
        for (number, clause) in change.clauses.iter().enumerate() {
            effects.push(lowering.effect(clause, number as u32)?);
            let is_present = |expr: &Expr, present| {
                if present {
                    Expr::IsNotNull(Box::new(expr.clone()))
                } else {
                    Expr::IsNull(Box::new(expr.clone()))
                }
            };
            let presence = [
                is_present(&address, clause.when != When::NotInTarget),
                is_present(&source_row, clause.when != When::NotInSource),
            ];
            let condition =
                all_of(presence.into_iter().chain(
                    clause.condition.clone().map(|condition| lowering.scoped(condition, clause.when)),
                ));
            choices.extend(condition.map(|condition| CaseWhen {
                condition,
                result: Expr::value(Value::Number(number.to_string(), false)),
            }));
        }
        let always_applies =
            matches!(change.clauses.as_slice(), [Clause { when: When::Matched, condition: None, .. }]);
        let token = AttachedToken::empty;
        let choice = Expr::Case {
            case_token: token(),
            end_token: token(),
            operand: None,
            conditions: choices,
            else_result: None,
        };
        let clause_column = (!always_applies).then(|| lowering.push(vec![choice]).start);

        let Lowering { binder, items, owners, target, .. } = lowering;
        let bound = binder.bind(binder.select_from(change, items)?).await?;
        check_sides(&bound.plan, &owners, &change.clauses, &target.value)?;
        for effect in &effects {
            if let Effect::Update(maker, columns) | Effect::Insert(maker, columns) = effect {
                maker.check(&bound.plan.schema().fields()[columns.clone()])?;
            }
        }
        let plan = match clause_column {
            Some(column) => guard_values(bound.plan, column, &owners)?,
            None => bound.plan,
        };
        Ok(Lowered {
            plan,
            source: bound.source,
            effects,
            clause_column,
            key_columns,
            key_names,
            names_addresses: bound.names_addresses,
        })
    }
}

struct Lowering<'a> {
    binder: Binder<'a>,
    table: &'a Snapshot,
    change: &'a RowChange,
    target: Ident,
    items: Vec<Expr>,
    /// The clause that each run of values belongs to.
    owners: Vec<(Range<usize>, u32)>,
}

impl Lowering<'_> {
    fn push(&mut self, items: Vec<Expr>) -> Range<usize> {
        self.items.extend(items.iter().cloned());
        self.items.len() - items.len()..self.items.len()
    }

    fn source_name(&self) -> Option<&Ident> {
        self.change.source.first().and_then(|source| relation_name(&source.relation))
    }

    /// The target's columns that the condition says are equal to something.
    fn key_names(&self) -> Vec<String> {
        let sides = self.change.condition.iter().flat_map(conjuncts).flat_map(|condition| match condition {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } | Expr::IsNotDistinctFrom(left, right) => {
                vec![&**left, &**right]
            }
            _ => Vec::new(),
        });
        let mut names = Vec::new();
        for side in sides {
            let name = match side {
                Expr::Identifier(name) => name,
                Expr::CompoundIdentifier(parts)
                    if parts.len() == 2 && same_name(&parts[0].value, &self.target.value) =>
                {
                    &parts[1]
                }
                _ => continue,
            };
            names.extend(
                self.table
                    .column(&name.value)
                    .ok()
                    .map(|column| column.name().clone())
                    .filter(|name| !names.contains(name)),
            );
        }
        names.truncate(SHOWN_KEYS);
        names
    }

    /// Where only one side has a row, a name that both sides have means that side's.
    fn scoped(&self, mut expr: Expr, when: When) -> Expr {
        let side = match when {
            When::Matched => None,
            When::NotInTarget => self.source_name(),
            When::NotInSource => Some(&self.target),
        };
        if let Some(side) = side {
            let _ = expr.visit(&mut Qualifier { table: self.table, side, subqueries: 0 });
        }
        expr
    }

    fn effect(&mut self, clause: &Clause, number: u32) -> Result<Effect> {
        let from_source = || {
            let source = self
                .source_name()
                .ok_or_else(|| Error::invalid("* needs a source with a name: give it an alias"))?;
            Ok::<_, Error>(
                writable_names(self.table)
                    .into_iter()
                    .map(|name| (name.clone(), qualified(source, &name)))
                    .collect::<Vec<_>>(),
            )
        };
        let assignments = match &clause.action {
            Action::Delete => return Ok(Effect::Delete { once: self.change.operation == "MERGE" }),
            Action::Nothing => return Ok(Effect::Nothing),
            Action::Update(Some(assignments)) => assignments.clone(),
            // A key that the join found equal needs no new value, and setting a partition column would move the row.
            Action::Update(None) => {
                let (mut all, keys) = (from_source()?, self.equal_in_source());
                if all.len() > keys.len() {
                    all.retain(|(name, _)| !keys.contains(&name.to_lowercase()));
                }
                all
            }
            Action::Insert(None) => from_source()?,
            Action::Insert(Some((names, values))) => {
                let names = if names.is_empty() { writable_names(self.table) } else { names.clone() };
                if names.len() != values.len() {
                    return Err(Error::invalid(format!(
                        "INSERT gives {} values for {} columns",
                        values.len(),
                        names.len()
                    )));
                }
                names.into_iter().zip(values.clone()).collect()
            }
        };
        let (names, values): (Vec<_>, Vec<_>) = assignments.into_iter().unzip();
        let maker = RowMaker::new(&self.binder, self.table, &names, !self.change.strict)?;
        let mut items = Vec::new();
        for (column, value) in maker.columns.iter().zip(values) {
            items.push(match is_default(&value) {
                false => self.scoped(exact_literal(value, column.data_type()), clause.when),
                true => {
                    let name = format!("#default{}", self.items.len() + items.len());
                    let default =
                        datafusion::common::ScalarValue::try_from_array(&default_of(self.table, column)?, 0)
                            .or_error()?;
                    self.binder.parameters.insert(name.clone(), default);
                    Expr::Identifier(Ident::new(format!("@{name}")))
                }
            });
        }
        let columns = self.push(items);
        self.owners.push((columns.clone(), number));
        Ok(match clause.action {
            Action::Insert(_) => Effect::Insert(maker.for_insert(self.table, Vec::new())?, columns),
            _ => Effect::Update(maker, columns),
        })
    }

    /// The lower-case names of columns for which the condition holds `target.c = source.c`.
    fn equal_in_source(&self) -> Vec<String> {
        let parts = |expr: &Expr| match expr {
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
                Some((parts[0].value.to_lowercase(), parts[1].value.to_lowercase()))
            }
            _ => None,
        };
        let equal = self.change.condition.iter().flat_map(conjuncts).filter_map(|condition| {
            let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = condition else { return None };
            let (left, right) = parts(left).zip(parts(right))?;
            (left.0 != right.0 && left.1 == right.1).then_some(left.1)
        });
        equal.collect()
    }
}

/// Qualifies the bare names of the target's columns, outside subqueries.
struct Qualifier<'a> {
    table: &'a Snapshot,
    side: &'a Ident,
    subqueries: usize,
}

impl VisitorMut for Qualifier<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.subqueries)
            && self.table.column(&name.value).is_ok()
        {
            *expr = qualified(self.side, &name.value);
        }
        ControlFlow::Continue(())
    }
}

/// A clause for rows that only one side has cannot take a value from the other.
fn check_sides(
    plan: &LogicalPlan,
    owners: &[(Range<usize>, u32)],
    clauses: &[Clause],
    target: &str,
) -> Result<()> {
    let LogicalPlan::Projection(select) = plan else { return Ok(()) };
    for (columns, number) in owners {
        let (is_target_absent, clause) = match clauses[*number as usize].when {
            When::Matched => continue,
            When::NotInTarget => (true, "WHEN NOT MATCHED has no target row"),
            When::NotInSource => (false, "WHEN NOT MATCHED BY SOURCE has no source row"),
        };
        for column in select.expr[columns.clone()].iter().flat_map(logical::Expr::column_refs) {
            if column.relation.as_ref().is_some_and(|side| same_name(side.table(), target))
                == is_target_absent
            {
                return Err(Error::invalid(format!("{clause}, so it cannot use {:?}", column.flat_name())));
            }
        }
    }
    Ok(())
}

/// Chooses each row's clause first, and then computes only that clause's values. Another clause's
/// could fail on the row, as a division by zero does.
fn guard_values(
    plan: LogicalPlan,
    clause_column: usize,
    owners: &[(Range<usize>, u32)],
) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(Projection { mut expr, input, .. }) = plan else {
        return Err(Error::unsupported("this MERGE cannot be planned"));
    };
    let clause = logical::ident("#clause");
    let choice = logical::cast(
        std::mem::replace(&mut expr[clause_column], clause.clone()).unalias(),
        DataType::UInt32,
    )
    .alias("#clause");
    for (columns, number) in owners {
        for (index, value) in columns.clone().zip(&mut expr[columns.clone()]) {
            let plain = value.clone().unalias();
            if !matches!(plain, logical::Expr::Column(_) | logical::Expr::Literal(..)) {
                *value = logical::when(clause.clone().eq(logical::lit(*number)), plain)
                    .end()
                    .or_error()?
                    .alias(format!("#{index}"));
            }
        }
    }
    let columns = input.schema().columns().into_iter().map(logical::Expr::Column).chain([choice]).collect();
    let chosen = LogicalPlan::Projection(Projection::try_new(columns, input).or_error()?);
    Projection::try_new(expr, Arc::new(chosen)).map(LogicalPlan::Projection).or_error()
}
