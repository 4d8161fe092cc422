//! Two relations that DataFusion does not plan: UNNEST of a column, and a change's numbered source.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::UInt64Array;
use arrow::datatypes::DataType;
use datafusion::common::{Column, NullHandling, Result, UnnestOptions, not_impl_err, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins,
};

use super::templates::plain_arguments;
use crate::syntax::{alias, alone, quoted, refuse};

/// The column that numbers a source's rows, and the alias that asks for it.
pub(crate) const SOURCE_ROW: &str = "#source";

fn cross_join(relation: TableFactor) -> Join {
    Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) }
}

pub(super) fn nested(from: TableWithJoins) -> TableFactor {
    if from.joins.is_empty() {
        from.relation
    } else {
        TableFactor::NestedJoin { table_with_joins: Box::new(from), alias: None }
    }
}

/// The relations of a FROM as one.
pub(super) fn joined(from: impl IntoIterator<Item = TableWithJoins>) -> Option<TableWithJoins> {
    from.into_iter().reduce(|mut left, right| {
        left.joins.push(cross_join(nested(right)));
        left
    })
}

/// The relations of a FROM as one, with the column [`SOURCE_ROW`].
pub(crate) fn numbered(from: Vec<TableWithJoins>) -> Option<TableFactor> {
    Some(TableFactor::NestedJoin {
        table_with_joins: Box::new(joined(from)?),
        alias: Some(alias(quoted(SOURCE_ROW))),
    })
}

/// Hive's `LATERAL VIEW [OUTER] explode(list) v AS item`, as a join with UNNEST.
pub(super) fn join_lateral_views(select: &mut ast::Select) -> tarsia::Result<()> {
    for view in std::mem::take(&mut select.lateral_views) {
        if let ast::Expr::Function(call) = &view.lateral_view
            && let Some([list]) = plain_arguments(call).as_deref()
            && call.to_string().eq_ignore_ascii_case(&format!("explode({list})"))
            && let [ast::ObjectNamePart::Identifier(name)] = view.lateral_view_name.0.as_slice()
            && let [item] = view.lateral_col_alias.as_slice()
            && let Some(mut from) = joined(std::mem::take(&mut select.from))
        {
            let columns = vec![ast::TableAliasColumnDef { name: item.clone(), data_type: None }];
            let mut join = cross_join(TableFactor::UNNEST {
                alias: Some(ast::TableAlias { columns, ..alias(name.clone()) }),
                array_exprs: vec![ast::Expr::Nested(Box::new(ast::Expr::clone(list)))],
                with_offset: false,
                with_offset_alias: None,
                with_ordinality: false,
            });
            if view.outer {
                join.join_operator = JoinOperator::Left(JoinConstraint::None);
            }
            from.joins.push(join);
            select.from.push(from);
        } else {
            return Err(refuse("LATERAL VIEW of anything but explode(list) v AS item"));
        }
    }
    Ok(())
}

/// Brackets each UNNEST together with all that is to its left, where [`Relations`] finds it.
pub(super) fn nest_unnests(from: &mut Vec<TableWithJoins>) {
    let is_unnest = |relation: &TableFactor| matches!(relation, TableFactor::UNNEST { .. });
    for TableWithJoins { mut relation, mut joins } in std::mem::take(from) {
        let mut current = match is_unnest(&relation).then(|| joined(std::mem::take(from))).flatten() {
            Some(left) => {
                joins.insert(0, cross_join(relation));
                left
            }
            None => {
                // On its own too, an alias without columns names the items.
                if let TableFactor::UNNEST { alias: Some(alias), array_exprs, .. } = &mut relation
                    && alias.columns.is_empty()
                    && array_exprs.len() == 1
                {
                    alias
                        .columns
                        .push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
                }
                alone(relation)
            }
        };
        for join in joins {
            let ends_group = is_unnest(&join.relation);
            current.joins.push(join);
            if ends_group {
                current = alone(nested(current));
            }
        }
        from.push(current);
    }
}

#[derive(Debug, Default)]
pub(super) struct Relations {
    /// The source of a change, before its rows were numbered.
    pub source: OnceLock<LogicalPlan>,
}

pub(super) fn with_column(plan: LogicalPlan, value: Expr) -> Result<LogicalPlanBuilder> {
    let columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).chain([value]).collect();
    LogicalPlanBuilder::from(plan).project(columns)
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (plan, alias) = match relation {
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) }
                if alias.name.value == SOURCE_ROW =>
            {
                let source = context.plan(nested(*table_with_joins))?;
                let number = ScalarUDF::from(RowNumber::default()).call(Vec::new()).alias(SOURCE_ROW);
                (with_column(self.source.get_or_init(|| source).clone(), number)?.build()?, None)
            }
            TableFactor::NestedJoin { mut table_with_joins, alias } => {
                let Some(join) = table_with_joins.joins.pop_if(|join| is_lateral_unnest(join)) else {
                    return Ok(RelationPlanning::Original(Box::new(TableFactor::NestedJoin {
                        table_with_joins,
                        alias,
                    })));
                };
                (unnest(context.plan(nested(*table_with_joins))?, join, context)?, alias)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

/// UNNEST of a list that is written out needs nothing from its left.
fn is_lateral_unnest(join: &Join) -> bool {
    let has_alias_columns =
        |alias: &Option<ast::TableAlias>| alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
    let name = |expr: &ast::Expr| match expr {
        ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let is_written_out = |list: &ast::Expr| {
        matches!(list, ast::Expr::Array(_)) && ast::visit_expressions(list, name).is_continue()
    };
    matches!(&join.relation, TableFactor::UNNEST { array_exprs, alias, .. }
        if !(has_alias_columns(alias) && array_exprs.iter().all(is_written_out)))
}

fn unnest(left: LogicalPlan, join: Join, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let always = |on: &JoinConstraint| {
        *on == JoinConstraint::None
            || matches!(on, JoinConstraint::On(ast::Expr::Value(value)) if value.value == ast::Value::Boolean(true))
    };
    let nulls = match &join.join_operator {
        JoinOperator::CrossJoin(on) | JoinOperator::Join(on) | JoinOperator::Inner(on) if always(on) => {
            NullHandling::Drop
        }
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) if always(on) => {
            NullHandling::PreserveAndExpandEmpty
        }
        _ => return not_impl_err!("a join with UNNEST takes no condition: use WHERE"),
    };
    let TableFactor::UNNEST {
        alias: Some(alias),
        mut array_exprs,
        with_offset: false,
        with_ordinality: false,
        ..
    } = join.relation
    else {
        return not_impl_err!("UNNEST in FROM needs an alias, and has no offset or ordinality");
    };
    let (Some(list), true, 0..=1) = (array_exprs.pop(), array_exprs.is_empty(), alias.columns.len()) else {
        return not_impl_err!("UNNEST in FROM takes one list");
    };
    let column = match alias.columns.first() {
        Some(column) => {
            Column::new(Some(datafusion::common::TableReference::bare(alias.name.value)), &column.name.value)
        }
        None => Column::new_unqualified(alias.name.value),
    };
    let list = context.sql_to_expr(list, left.schema())?;
    if let Ok(other @ DataType::Map(..)) = list.get_type(left.schema()) {
        return plan_err!(
            "UNNEST and explode take a list, not a {}: use map_entries",
            crate::type_name(&other)
        );
    }
    let lists = with_column(left, list.alias("#items"))?;
    let items = lists.unnest_column_with_options(
        Column::new_unqualified("#items"),
        UnnestOptions::new().with_null_handling(nulls),
    )?;
    let named = items.schema().columns().into_iter().map(|found| match found.name.as_str() {
        "#items" => Expr::Column(found).alias_qualified(column.relation.clone(), &column.name),
        _ => Expr::Column(found),
    });
    items.project(named.collect::<Vec<_>>())?.build()
}

/// Gives each row that it sees a number of its own.
#[derive(Debug)]
struct RowNumber {
    next: AtomicU64,
    signature: Signature,
}

impl Default for RowNumber {
    fn default() -> Self {
        Self { next: AtomicU64::new(0), signature: Signature::nullary(Volatility::Volatile) }
    }
}

impl PartialEq for RowNumber {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for RowNumber {}

impl std::hash::Hash for RowNumber {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl ScalarUDFImpl for RowNumber {
    fn name(&self) -> &str {
        "source_row_number"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let first = self.next.fetch_add(args.number_rows as u64, Ordering::Relaxed);
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::from_iter_values(
            first..first + args.number_rows as u64,
        ))))
    }
}
