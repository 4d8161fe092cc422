//! Running a subquery for every distinct value of its outer columns at once.
//!
//! Those values are its domain. They are joined to its lowest tables, and every operator above
//! carries them along and works on each by itself (Neumann and Kemper, "Unnesting Arbitrary Queries").

use std::sync::Arc;

use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Distinct, Expr, ExprFunctionExt, ExprSchemable, FetchType, Filter, Join, Limit,
    LogicalPlan, LogicalPlanBuilder, ScalarUDF, SkipType, Union, Volatility, Window, WindowFrame, create_udf,
    ident, lit, when,
};

use super::order::{follows_order, is_sorted, with_keys};
use super::references::References;
use super::refuse;
use crate::semantics::rewrite::{columns, project, rewrite_node};

/// The same join of other inputs, with one more condition.
pub(super) fn rejoin(
    join: &Join,
    left: LogicalPlan,
    right: LogicalPlan,
    also: Option<Expr>,
) -> Result<LogicalPlan> {
    let filter = also.into_iter().chain(join.filter.clone()).reduce(Expr::and);
    let Join { join_type, join_constraint, null_equality, null_aware, .. } = *join;
    Join::try_new(
        left.into(),
        right.into(),
        join.on.clone(),
        filter,
        join_type,
        join_constraint,
        null_equality,
        null_aware,
    )
    .map(LogicalPlan::Join)
}

fn other_name(name: &str) -> String {
    format!("{name}'")
}

/// A function that makes one key of some values. Unlike them, it is never NULL, and joins by plain equality.
fn key_function(types: Vec<DataType>) -> ScalarUDF {
    let encode = |values: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(values)?;
        let fields = values.iter().map(|value| SortField::new(value.data_type().clone())).collect();
        let keys = RowConverter::new(fields)?.convert_columns(&values)?.try_into_binary()?;
        Ok(ColumnarValue::Array(Arc::new(keys)))
    };
    create_udf("outer_key", types, DataType::Binary, Volatility::Immutable, Arc::new(encode))
}

pub(super) struct Domain<'a> {
    references: &'a References,
    key_function: ScalarUDF,
    /// Of its columns: the key, and then the outer ones.
    names: Vec<String>,
    rows: Arc<LogicalPlan>,
}

impl<'a> Domain<'a> {
    pub fn new(references: &'a References, outer: &LogicalPlan) -> Result<Self> {
        let values: Vec<_> = references.columns().cloned().map(Expr::Column).collect();
        let types = values.iter().map(|value| value.get_type(outer.schema()));
        let key_function = key_function(types.collect::<Result<_>>()?);
        let mut names = vec![references.name("key")];
        names.extend((0..values.len()).map(|place| references.name(place)));
        let values = [key_function.call(values.clone())].into_iter().chain(values);
        let all =
            project(outer.clone(), values.zip(&names).map(|(value, name)| value.alias(name)).collect())?;
        Ok(Self {
            references,
            key_function,
            names,
            rows: LogicalPlan::Distinct(Distinct::All(all.into())).into(),
        })
    }

    /// Whether a row is one for these values of the outer columns.
    pub fn is_for(&self, values: Vec<Expr>) -> Expr {
        self.key().eq(self.key_function.call(values))
    }

    fn key(&self) -> Expr {
        ident(&self.names[0])
    }

    fn carried(&self) -> impl Iterator<Item = Expr> {
        self.names.iter().map(ident)
    }

    fn named(&self, values: impl Iterator<Item = Expr>) -> impl Iterator<Item = Expr> {
        values.zip(&self.names).map(|(value, name)| value.alias(name))
    }

    /// Gives the domain's columns other names, for a join with rows that have them too.
    fn as_other(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let mut results = columns(&rows);
        results.truncate(results.len() - self.names.len());
        results.extend(self.names.iter().map(|name| ident(name).alias(other_name(name))));
        project(rows, results)
    }

    fn others(&self) -> impl Iterator<Item = Expr> {
        self.names.iter().map(|name| ident(other_name(name)))
    }

    fn keys(&self) -> (Expr, Expr) {
        (self.key(), ident(other_name(&self.names[0])))
    }

    /// The plan's rows for each value of the domain. Their columns are the plan's, and then the domain's.
    pub fn spread(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        use LogicalPlan as P;
        let mut results = columns(&plan);
        if !self.references.are_in(&plan) {
            let rows = LogicalPlanBuilder::from(self.rows.clone()).cross_join(plan)?.build()?;
            return project(rows, results.into_iter().chain(self.carried()).collect());
        }
        if let P::Projection(own) = plan {
            // Binding checks its expressions against its input, which therefore comes first.
            let results = own.expr.into_iter().chain(self.carried()).collect();
            return self.bound(project(self.spread_shared(own.input)?, results)?);
        }
        let rows = match self.bound(plan)? {
            P::Filter(own) => {
                P::Filter(Filter::try_new(own.predicate, self.spread_shared(own.input)?.into())?)
            }
            // Whatever depends on the order deals with it.
            P::Sort(own) if own.fetch.is_none() => return self.spread_shared(own.input),
            P::Limit(own) => self.limit(&own)?,
            P::SubqueryAlias(own) => {
                let rows =
                    LogicalPlanBuilder::from(self.spread_shared(own.input)?).alias(own.alias)?.build()?;
                let carried = columns(&rows).split_off(results.len());
                results.extend(self.named(carried.into_iter()));
                return project(rows, results);
            }
            P::Distinct(Distinct::All(input)) => {
                P::Distinct(Distinct::All(self.spread_shared(input)?.into()))
            }
            P::Union(own) => {
                let inputs = own.inputs.into_iter().map(|input| self.spread_shared(input).map(Arc::new));
                let rows = P::Union(Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?);
                let same = |(column, own): (Expr, Column)| column.alias_qualified(own.relation, own.name);
                results = columns(&rows).into_iter().zip(own.schema.columns()).map(same).collect();
                rows
            }
            P::Unnest(own) => {
                let input = self.spread_shared(own.input.clone())?;
                P::Unnest(own).with_new_exprs(Vec::new(), vec![input])?
            }
            P::Window(own) => self.window(own)?,
            P::Aggregate(own) => return self.aggregate(own, results),
            P::Join(own) => return self.join(own, results),
            // An UNNEST or LATERAL with no table on its left.
            P::Subquery(own) => return self.spread_shared(own.subquery),
            P::Distinct(_) => return refuse("DISTINCT ON"),
            P::Values(_) => return refuse("VALUES"),
            P::AsOfJoin(_) => return refuse("ASOF JOIN"),
            _ => return refuse("a recursive or materialized WITH"),
        };
        results.extend(self.carried());
        project(rows, results)
    }

    fn spread_shared(&self, plan: Arc<LogicalPlan>) -> Result<LogicalPlan> {
        self.spread(Arc::unwrap_or_clone(plan))
    }

    /// Has the top node read the domain's columns.
    fn bound(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let bound = rewrite_node(plan, |expr, _| match expr {
            Expr::OuterReferenceColumn(_, column) if self.references.is_renamed(&column) => {
                Ok(Transformed::yes(Expr::Column(column)))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(bound?.data)
    }

    fn limit(&self, limit: &Limit) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return refuse("a computed LIMIT or OFFSET");
        };
        let (rows, order) = with_keys(limit.input.clone(), self.references)?;
        let name = self.references.name("place");
        let place = row_number()
            .partition_by(vec![self.key()])
            .order_by(order)
            .window_frame(WindowFrame::new(Some(true)));
        let end = fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64);
        LogicalPlanBuilder::from(self.spread(rows)?)
            .window([place.build()?.alias(&name)])?
            .filter(ident(&name).gt(lit(skip as u64)).and(ident(&name).lt_eq(lit(end))))?
            .build()
    }

    fn window(&self, window: Window) -> Result<LogicalPlan> {
        let is_ordered = is_sorted(&window.input);
        let calls = rewrite_node(LogicalPlan::Window(window.clone()), |mut expr, _| {
            let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
            if is_ordered && call.params.order_by.is_empty() {
                return refuse("a window that takes its order from a subquery");
            }
            call.params.partition_by.insert(0, self.key());
            Ok(Transformed::yes(expr))
        })?;
        Window::try_new(calls.data.expressions(), self.spread_shared(window.input)?.into())
            .map(LogicalPlan::Window)
    }

    fn aggregate(&self, own: Aggregate, mut results: Vec<Expr>) -> Result<LogicalPlan> {
        let is_grouped = !own.group_expr.is_empty();
        let mut of_no_rows = Vec::new();
        for (call, field) in
            own.aggr_expr.iter().zip(&own.schema.fields()[own.schema.fields().len() - own.aggr_expr.len()..])
        {
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
                return refuse("this aggregate");
            };
            let inputs: Vec<_> = call.params.args.iter().flat_map(Expr::column_refs).collect();
            if !inputs.is_empty() && inputs.iter().all(|column| self.references.is_renamed(column)) {
                // It would be an aggregate of the outer query's rows.
                return refuse("an aggregate of outer columns alone");
            }
            of_no_rows.push(call.func.default_value(field.data_type())?);
        }
        if own.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return refuse("ROLLUP, CUBE or GROUPING SETS");
        }
        let (rows, order) = match own.aggr_expr.iter().any(follows_order) {
            true => with_keys(own.input, self.references)?,
            false => (Arc::unwrap_or_clone(own.input), Vec::new()),
        };
        let in_order = |call: Expr| match call.clone().unalias_nested().data {
            Expr::AggregateFunction(mut ordered) if follows_order(&call) => {
                ordered.params.order_by = order.clone();
                Expr::AggregateFunction(ordered).alias(call.qualified_name().1)
            }
            _ => call,
        };
        let keys = own.group_expr.into_iter().chain(self.carried()).collect();
        let calls = own.aggr_expr.into_iter().map(in_order).collect();
        let groups = LogicalPlan::Aggregate(Aggregate::try_new(self.spread(rows)?.into(), keys, calls)?);
        let groups = project(groups, results.iter().cloned().chain(self.carried()).collect())?;
        if is_grouped {
            return Ok(groups);
        }
        // There is a row for each value of the domain, even for one that found none.
        for (result, default) in results.iter_mut().zip(of_no_rows).filter(|(_, default)| !default.is_null())
        {
            let (table, name) = result.qualified_name();
            *result = when(result.clone().is_null(), lit(default))
                .otherwise(result.clone())?
                .alias_qualified(table, name);
        }
        let all = LogicalPlanBuilder::from(self.rows.clone());
        let (key, other) = self.keys();
        let all = all.join_on(self.as_other(groups)?, JoinType::Left, [key.eq(other)])?.build()?;
        project(all, results.into_iter().chain(self.carried()).collect())
    }

    fn join(&self, mut join: Join, mut results: Vec<Expr>) -> Result<LogicalPlan> {
        use JoinType as J;
        let (left, right) = (LogicalPlan::clone(&join.left), LogicalPlan::clone(&join.right));
        let follows_left = matches!(join.join_type, J::Inner | J::Left | J::LeftSemi | J::LeftAnti);
        let follows_right = matches!(join.join_type, J::Inner | J::Right | J::RightSemi | J::RightAnti);
        // A LATERAL subquery finds the domain's columns on its left.
        let is_lateral = super::lateral(&right).is_some();
        let (rows, carried): (_, Vec<_>) = if is_lateral || follows_left && !self.references.are_in(&right) {
            (rejoin(&join, self.spread(left)?, right, None)?, self.carried().collect())
        } else if follows_right && !self.references.are_in(&left) {
            (rejoin(&join, left, self.spread(right)?, None)?, self.carried().collect())
        } else {
            let (left, right) = (self.spread(left)?, self.as_other(self.spread(right)?)?);
            let present = |(own, other): (Expr, Expr)| match join.join_type {
                J::Full => when(self.key().is_null(), other).otherwise(own),
                _ if follows_left => Ok(own),
                _ => Ok(other),
            };
            let values = self.carried().zip(self.others()).map(present).collect::<Result<Vec<_>>>()?;
            let carried = self.named(values.into_iter()).collect();
            // As a pair of keys, it also holds for INTERSECT and EXCEPT.
            join.on.push(self.keys());
            (rejoin(&join, left, right, None)?, carried)
        };
        results.extend(carried);
        project(rows, results)
    }
}
