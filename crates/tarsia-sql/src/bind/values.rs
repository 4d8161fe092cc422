//! Expressions outside a query: constants, types, versions, and expressions over one table's rows.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, UnaryOperator, Value, visit_expressions_mut};
use tarsia::{Error, Filter, Result, Snapshot, Version};

use super::catalog::Catalog;
use super::{Binder, Bound, TARGET, Target};
use crate::error::OrError;
use crate::provider::to_filter;
use crate::semantics::has_subquery;
use crate::syntax::{AsOf, alone, quoted, select, table_factor};
use crate::types::unpacked;

/// The text of a number, for a decimal column. As a double, it could lose digits on the way.
pub(crate) fn exact_literal(expr: ast::Expr, to: &DataType) -> ast::Expr {
    let (sign, number) = match &expr {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        other => ("", other),
    };
    match number {
        ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. })
            if to.is_decimal() && !digits.contains(['e', 'E']) =>
        {
            ast::Expr::value(Value::SingleQuotedString(format!("{sign}{digits}")))
        }
        _ => expr,
    }
}

/// Values and a condition that each look at one row of one table.
pub(crate) struct RowWise {
    pub values: Vec<Expr>,
    pub filter: Filter,
    pub schema: DFSchemaRef,
}

/// Whether an expression's value follows from its row alone.
pub(super) fn is_immutable(expr: &Expr) -> bool {
    let varies = expr.exists(|expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) => {
                call.func.signature().volatility != datafusion::logical_expr::Volatility::Immutable
            }
            other => matches!(
                other,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_) | Expr::Placeholder(_)
            ),
        })
    });
    !varies.unwrap_or(true) && !has_subquery(expr)
}

impl Binder<'_> {
    /// Coerces types and evaluates what is constant.
    pub fn simplify(&self, expr: Expr, schema: &DFSchema) -> datafusion::common::Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(schema.clone()))
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        simplifier
            .simplify(simplifier.coerce(expr.transform_up(|expr| Ok(self.substitute(expr)))?.data, schema)?)
    }

    pub(super) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {}).or_error()
    }

    /// Plans an expression that names no column.
    fn standalone(&self, expr: &ast::Expr) -> Result<Expr> {
        self.expression_on(expr, &DFSchema::empty())
    }

    /// Plans an expression whose names are spelt exactly as in `schema`.
    pub(super) fn expression_on(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let mut expr = expr.clone();
        super::balance::disjunctions(&mut expr);
        if let ControlFlow::Break(error) =
            visit_expressions_mut(&mut expr, |expr| super::survey::flow(self.expand(expr)))
        {
            return Err(error);
        }
        let catalog = Catalog { binder: self, tables: HashMap::new(), relations: Vec::new() };
        let planned = catalog.planner().sql_to_expr(expr.clone(), schema, &mut PlannerContext::new());
        planned.map_err(|error| match crate::error::missing_column(&error) {
            Some(column) if !schema.fields().is_empty() => {
                Error::invalid(format!("there is no column {:?}", column.flat_name()))
            }
            Some(column) => Error::invalid(format!(
                "there is no column {:?} for {expr} to read. Text goes in single quotes",
                column.name
            )),
            None => crate::error::from_datafusion(&error),
        })
    }

    /// Evaluates an expression that names no column or table.
    pub fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        self.evaluate(self.standalone(expr)?)
    }

    pub(super) fn evaluate(&self, expr: Expr) -> Result<ScalarValue> {
        let planned = match expr {
            Expr::Literal(value, _) => return Ok(value),
            other => other.transform_up(|expr| Ok(self.substitute(expr))).or_error()?.data,
        };
        let plan = self.analyze(
            LogicalPlanBuilder::empty(true)
                .project([planned])
                .and_then(LogicalPlanBuilder::build)
                .or_error()?,
        )?;
        let evaluate = |expr| {
            let physical = self
                .state
                .create_physical_expr(self.simplify(expr, &DFSchema::empty())?, &DFSchema::empty())?;
            let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
            let row = arrow::array::RecordBatch::try_new_with_options(
                Arc::new(arrow::datatypes::Schema::empty()),
                Vec::new(),
                &options,
            )?;
            ScalarValue::try_from_array(&physical.evaluate(&row)?.into_array(1)?, 0)
        };
        evaluate(plan.expressions().remove(0)).or_error()
    }

    /// Whether an expression has the same value in every statement.
    pub fn is_fixed(&self, expr: &ast::Expr) -> Result<bool> {
        Ok(is_immutable(&self.standalone(expr)?))
    }

    /// The type that values for a column are cast to. The engine has no use for a dictionary, and
    /// a time without a zone is one in the session's.
    pub fn assigned_type(&self, column: &Field) -> DataType {
        match column.data_type() {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(self.zone())),
            other => unpacked(other).clone(),
        }
    }

    /// A constant, cast for a column, as an array of one row.
    pub fn assigned(&self, expr: &ast::Expr, column: &Field) -> Result<ArrayRef> {
        let value = self.constant(&exact_literal(expr.clone(), column.data_type()));
        let value = value
            .and_then(|value| {
                crate::semantics::assign(
                    &value.to_array().or_error()?,
                    &self.assigned_type(column),
                    &self.zone(),
                )
            })
            .and_then(|value| tarsia::cast::assign(&value, column.data_type()));
        value.map_err(|error| error.context(format_args!("column {:?}", column.name())))
    }

    pub fn data_type(&self, data_type: &ast::DataType) -> Result<DataType> {
        let null = Box::new(ast::Expr::value(Value::Null));
        let cast = ast::Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: null,
            data_type: data_type.clone(),
            format: None,
        };
        self.standalone(&cast)?.get_type(&DFSchema::empty()).or_error()
    }

    pub fn version(&self, as_of: &AsOf) -> Result<Version> {
        match as_of {
            AsOf::Version(ast::Expr::Identifier(tag)) if !tag.value.starts_with('@') => {
                Ok(tag.value.as_str().into())
            }
            AsOf::Version(value) => Ok(self.constant(value)?.to_string().as_str().into()),
            AsOf::Time(time) => match self.constant(time)? {
                value if value.data_type().is_numeric() => {
                    Err(Error::invalid(format!("{time} is a number, not a time")))
                }
                value => match value
                    .cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone())))
                    .or_error()?
                {
                    ScalarValue::TimestampMicrosecond(Some(micros), _) => Ok(Version::Time(micros)),
                    _ => Err(Error::invalid(format!("{time} is not a time"))),
                },
            },
        }
    }

    /// Takes apart `SELECT values FROM target WHERE condition`, unless a value or the condition
    /// looks beyond its row.
    pub fn row_wise(&self, plan: &LogicalPlan, table: &Snapshot) -> Result<Option<RowWise>> {
        let LogicalPlan::Projection(projection) = self.analyze(plan.clone())? else { return Ok(None) };
        let (condition, input) = match &*projection.input {
            LogicalPlan::Filter(filter) => (Some(&filter.predicate), &filter.input),
            _ => (None, &projection.input),
        };
        if !matches!(**input, LogicalPlan::SubqueryAlias(_))
            || projection.expr.iter().chain(condition).any(has_subquery)
        {
            return Ok(None);
        }
        let schema = input.schema().clone();
        let simplify = |expr: &Expr| self.simplify(expr.clone().unalias(), &schema).or_error();
        let filter = match condition {
            Some(condition) => {
                to_filter(&self.state, simplify(condition)?, &schema, !table.partition_by().is_empty())
                    .or_error()?
            }
            None => Filter::ALL,
        };
        Ok(Some(RowWise {
            values: projection.expr.iter().map(simplify).collect::<Result<_>>()?,
            filter,
            schema,
        }))
    }

    /// A condition on the rows of a table, as the engine takes it.
    pub async fn filter(&self, table: &Snapshot, condition: Option<&ast::Expr>) -> Result<Filter> {
        self.adapted_filter(table, condition, async |bound| Ok(bound.plan)).await
    }

    /// The same, from the plan that `adapt` makes of the condition's query.
    pub async fn adapted_filter<F: Future<Output = Result<LogicalPlan>>>(
        &self,
        table: &Snapshot,
        condition: Option<&ast::Expr>,
        adapt: impl FnOnce(Bound) -> F,
    ) -> Result<Filter> {
        let Some(condition) = condition else { return Ok(Filter::ALL) };
        let binder = Self {
            target: Some(Target { rows: table.clone(), whole: table.clone(), evolve: false }),
            ..self.clone()
        };
        let from = vec![alone(table_factor(TARGET, Some(quoted(table.name()))))];
        let plan = adapt(binder.bind(select(Vec::new(), from, Some(condition.clone()))?).await?).await?;
        let row_wise = binder.row_wise(&plan, table)?;
        row_wise
            .map(|row_wise| row_wise.filter)
            .ok_or_else(|| Error::unsupported(format!("a subquery cannot be used in the filter {condition}")))
    }
}
