//! DataFusion's physical expressions, in the forms that the engine takes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use tarsia::{Comparison, Expression, Filter, Value, col};

use super::table_column;
use super::text_equality;
use crate::error::OrError;
use crate::semantics::{CANONICAL, assign, with_unsigned_nans};

type Physical = Arc<dyn PhysicalExpr>;
/// The type that an assignment casts a result to, and the zone that it does so in.
type Assigned = (DataType, Arc<str>);

#[derive(Debug)]
struct Compiled {
    expr: Physical,
    inputs: Vec<String>,
    volatile: bool,
    assigned: Option<Assigned>,
}

impl Expression for Compiled {
    fn inputs(&self) -> &[String] {
        &self.inputs
    }

    fn evaluate(&self, batch: &RecordBatch) -> tarsia::Result<ArrayRef> {
        let values = with_unsigned_nans(batch)
            .and_then(|batch| self.expr.evaluate(&batch))
            .and_then(|values| values.into_array(batch.num_rows()));
        let values = values.or_error().map_err(|error| match self.inputs.as_slice() {
            [] => error,
            inputs => error.context(format_args!("in an expression on {}", inputs.join(", "))),
        })?;
        self.assigned
            .as_ref()
            .map_or(Ok(values.clone()), |(data_type, zone)| assign(&values, data_type, zone))
    }

    fn is_volatile(&self) -> bool {
        self.volatile
    }
}

/// The expression, reading a batch of just the columns that it names.
pub(crate) fn to_expression(expr: &Physical, assigned: Option<Assigned>) -> Result<Arc<dyn Expression>> {
    let mut inputs: Vec<String> = Vec::new();
    let renumbered = expr.clone().transform_up(|expr| {
        let Some(column) = expr.downcast_ref::<Column>() else {
            return Ok(text_equality::faster(&expr).map_or(Transformed::no(expr), Transformed::yes));
        };
        let name = table_column(column.name());
        let index = inputs.iter().position(|input| input == name).unwrap_or(inputs.len());
        inputs.extend((index == inputs.len()).then(|| name.to_owned()));
        Ok(Transformed::yes(Arc::new(Column::new(column.name(), index)) as Physical))
    })?;
    Ok(Arc::new(Compiled { expr: renumbered.data, inputs, volatile: is_volatile(expr), assigned }))
}

/// `by_partition` has parts of the condition tried on each partition's values.
pub(crate) fn to_filter(
    state: &dyn Session,
    condition: Expr,
    schema: &DFSchema,
    by_partition: bool,
) -> Result<Filter> {
    if let Expr::Literal(value, _) = &condition {
        return Ok(if *value == ScalarValue::from(true) { Filter::ALL } else { Filter::Or(Vec::new()) });
    }
    let expr = state.create_physical_expr(condition, schema)?;
    let implied = Implied { schema: schema.as_arrow(), by_partition }.by(&expr);
    Ok(Filter::Expression(to_expression(&expr, None)?, Box::new(implied)))
}

/// Finds a filter of the engine's that every row passes which passes a condition.
pub(super) struct Implied<'a> {
    pub schema: &'a Schema,
    pub by_partition: bool,
}

fn column_name(expr: &Physical) -> Option<&str> {
    // The engine takes both zeros for equal, and prunes nothing that has a NaN.
    if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
        let is_same = call.name() == CANONICAL && call.return_type().is_floating();
        return is_same.then(|| column_name(&call.args()[0]))?;
    }
    expr.downcast_ref::<Column>().map(|column| table_column(column.name()))
}

fn literal(expr: &Physical) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value).filter(|value| !value.data_type().is_nested())
}

/// The operands of a chain of one operator.
fn chain(expr: &Physical, op: Operator) -> Vec<&Physical> {
    let (mut operands, mut open) = (Vec::new(), vec![expr]);
    while let Some(next) = open.pop() {
        match next.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == op) {
            Some(binary) => open.extend([binary.right(), binary.left()]),
            None => operands.push(next),
        }
    }
    operands
}

impl Implied<'_> {
    pub fn by(&self, condition: &Physical) -> Filter {
        let each = |op| chain(condition, op).into_iter().map(|operand| self.by(operand)).collect();
        match condition.downcast_ref::<BinaryExpr>().map(BinaryExpr::op) {
            Some(Operator::And) => return Filter::And(each(Operator::And)),
            Some(Operator::Or) => return Filter::Or(each(Operator::Or)),
            _ => {}
        }
        let simple = self.simple(condition).unwrap_or(Filter::ALL);
        match to_expression(condition, None) {
            Ok(expression)
                if self.by_partition && !matches!(simple, Filter::In(..) | Filter::Compare(..)) =>
            {
                Filter::Expression(expression, Box::new(simple))
            }
            _ => simple,
        }
    }

    fn simple(&self, condition: &Physical) -> Option<Filter> {
        if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
            return match (literal(binary.left()), literal(binary.right())) {
                (_, Some(value)) => self.comparison(binary.left(), *binary.op(), value),
                (Some(value), _) => self.comparison(binary.right(), binary.op().swap()?, value),
                _ => None,
            };
        } else if let Some(list) = condition.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
            let values: Option<Vec<_>> = list.list().iter().map(|value| literal(value).cloned()).collect();
            let Some(name) = column_name(list.expr()) else {
                let each =
                    values?.into_iter().map(|value| self.comparison(list.expr(), Operator::Eq, &value));
                return each.collect::<Option<_>>().map(Filter::Or);
            };
            return Some(col(name).is_in(ScalarValue::iter_to_array(values?).ok()?));
        } else if let Some(like) =
            condition.downcast_ref::<LikeExpr>().filter(|like| !like.negated() && !like.case_insensitive())
        {
            let (name, pattern) = (column_name(like.expr())?, literal(like.pattern())?.try_as_str()??);
            let prefix = pattern.split(['%', '_', '\\']).next().filter(|prefix| prefix.is_ascii())?;
            let (head, last) = (&prefix[..prefix.len().checked_sub(1)?], prefix.bytes().last()?);
            return Some(
                col(name).gt_eq(prefix).and(col(name).lt(format!("{head}{}", char::from(last + 1)))),
            );
        } else if let Some(case) = condition.downcast_ref::<CaseExpr>() {
            let results = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
            return Some(Filter::Or(results.map(|result| self.by(result)).collect()));
        } else if let Some(test) = condition.downcast_ref::<IsNullExpr>() {
            return Some(col(column_name(test.arg())?).is_null());
        } else if let Some(test) = condition.downcast_ref::<IsNotNullExpr>() {
            return Some(col(column_name(test.arg())?).is_not_null());
        } else if let Some(not) = condition.downcast_ref::<NotExpr>() {
            return Some(col(column_name(not.arg())?).eq(false));
        } else if let Some(value) = literal(condition) {
            return (*value != ScalarValue::from(true)).then(|| Filter::Or(Vec::new()));
        }
        Some(col(column_name(condition)?).eq(true))
    }

    fn comparison(&self, subject: &Physical, op: Operator, value: &ScalarValue) -> Option<Filter> {
        let comparison = match op {
            Operator::Eq => Comparison::Eq,
            Operator::NotEq => Comparison::NotEq,
            Operator::Lt => Comparison::Lt,
            Operator::LtEq => Comparison::LtEq,
            Operator::Gt => Comparison::Gt,
            Operator::GtEq => Comparison::GtEq,
            _ => return None,
        };
        if let Some(name) = column_name(subject) {
            return Some(Filter::Compare(name.into(), comparison, Value(value.to_array().ok()?)));
        }
        let (inner, zone) = match subject.downcast_ref::<ScalarFunctionExpr>() {
            None => (subject.downcast_ref::<CastExpr>()?.expr(), None),
            Some(call) => match (call.name(), call.args()) {
                ("timezone", [zone, time]) => (time, Some(literal(zone)?.try_as_str()??)),
                ("to_local_time", [time]) => (time, None),
                _ => return None,
            },
        };
        let inner_type = inner.data_type(self.schema).ok()?;
        let bound = |op, value: &ScalarValue| self.comparison(inner, op, &value.cast_to(&inner_type).ok()?);
        let (at_least, at_most) = match (&inner_type, value) {
            (DataType::Timestamp(..), ScalarValue::Date32(Some(day))) => {
                let midnight =
                    |later: bool| day.checked_add(later.into()).map(|day| ScalarValue::Date32(Some(day)));
                (
                    bound(Operator::GtEq, &midnight(op == Operator::Gt)?)?,
                    bound(Operator::Lt, &midnight(op != Operator::Lt)?)?,
                )
            }
            // The cast fails for a local time that a change of the clocks skips or repeats.
            (DataType::Timestamp(unit, Some(own)), ScalarValue::TimestampMicrosecond(_, None))
                if !subject.is::<CastExpr>() =>
            {
                let zoned = DataType::Timestamp(*unit, Some(zone.map_or(own.clone(), Into::into)));
                let instant = value.cast_to(&zoned).ok().filter(|_| *unit >= TimeUnit::Microsecond)?;
                return bound(op, &instant);
            }
            _ if !subject.is::<CastExpr>() => return None,
            (DataType::Timestamp(unit, Some(_)), _) if matches!(value.data_type(), DataType::Timestamp(same, Some(_)) if same == *unit) =>
            {
                return bound(op, value);
            }
            // No value of the column lies between the literal and the literal rounded to its type.
            _ if is_exact_cast(&inner_type, value) => {
                (bound(Operator::GtEq, value)?, bound(Operator::LtEq, value)?)
            }
            _ => return None,
        };
        match comparison {
            Comparison::Eq => Some(at_least.and(at_most)),
            Comparison::Gt | Comparison::GtEq => Some(at_least),
            Comparison::Lt | Comparison::LtEq => Some(at_most),
            Comparison::NotEq => None,
        }
    }
}

/// Whether a cast to the type of `value` keeps the column's values, near `value`, as they are.
fn is_exact_cast(column: &DataType, value: &ScalarValue) -> bool {
    match (column, value, value.data_type()) {
        (DataType::Float32, ScalarValue::Float64(_), _) => true,
        (_, ScalarValue::Float64(Some(number)), _) => {
            column.is_integer() && number.abs() < (1u64 << 52) as f64
        }
        (DataType::Timestamp(unit, zone), _, DataType::Timestamp(finer, other)) => {
            finer >= *unit && zone.is_some() == other.is_some()
        }
        _ => false,
    }
}
