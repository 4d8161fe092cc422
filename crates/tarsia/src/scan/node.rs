//! The tree of a bound filter: what each kind of condition makes of rows, and of bounds.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type,
};
use arrow::row::{RowConverter, SortField};
use foldhash::HashSet;

use super::columns::{BoundExpression, Col, Columns};
use crate::format::{Bound, State, Stats};
use crate::{Comparison, Error, Filter, Result, arrays, cast, text};

const MAX_DEPTH: usize = 256;

/// Columns are indices into the predicate's. Long text is known only to lie in a range.
#[derive(Debug)]
pub(super) enum Node {
    Compare { column: usize, comparison: Comparison, value: ArrayRef, range: Option<(Bound, Bound)> },
    In { column: usize, values: ArrayRef, ranges: Option<Vec<(Bound, Bound)>> },
    IsNull { column: usize, negated: bool },
    And(Vec<Node>),
    Or(Vec<Node>),
    Expression { expression: BoundExpression, implied: Box<Node> },
}

/// What is known about some rows.
pub(super) struct Facts<'a> {
    pub stats: &'a dyn Fn(usize) -> Stats,
    /// A column's one value, if all the rows share it.
    pub constant: &'a dyn Fn(usize) -> Option<ArrayRef>,
}

impl Node {
    pub fn bind(filter: &Filter, state: &State, columns: &mut Columns, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!("filters nest at most {MAX_DEPTH} deep")));
        }
        let mut operands = |name: &str, values: &ArrayRef| -> Result<(usize, ArrayRef)> {
            let col = Col::resolve(state, name)?;
            let values = cast::comparable(values, &col.stored_type());
            let values = values.map_err(|error| error.context(format_args!("filter on column {name:?}")))?;
            Ok((columns.add(col), without_negative_zero(&values)))
        };
        Ok(match filter {
            Filter::Compare(name, comparison, value) => {
                let (column, value) = operands(name, &value.single()?)?;
                Self::Compare { column, comparison: *comparison, range: Stats::of(&value).range, value }
            }
            Filter::In(name, values) => {
                let (column, values) = operands(name, values)?;
                let valid = (0..values.len()).filter(|&row| values.is_valid(row));
                let ranges = valid.map(|row| Stats::of(&values.slice(row, 1)).range).collect();
                Self::In { column, values, ranges }
            }
            Filter::IsNull(name) | Filter::IsNotNull(name) => Self::IsNull {
                column: columns.add(Col::resolve(state, name)?),
                negated: matches!(filter, Filter::IsNotNull(_)),
            },
            Filter::And(filters) | Filter::Or(filters) => {
                let nodes = filters
                    .iter()
                    .map(|filter| Self::bind(filter, state, columns, depth + 1))
                    .collect::<Result<_>>()?;
                if matches!(filter, Filter::And(_)) { Self::And(nodes) } else { Self::Or(nodes) }
            }
            Filter::Expression(expression, implied) => Self::Expression {
                expression: BoundExpression::new(expression, state, columns)?,
                implied: Box::new(Self::bind(implied, state, columns, depth + 1)?),
            },
        })
    }

    pub fn is_volatile(&self) -> bool {
        match self {
            Self::And(nodes) | Self::Or(nodes) => nodes.iter().any(Self::is_volatile),
            Self::Expression { expression, .. } => expression.expression.is_volatile(),
            _ => false,
        }
    }

    /// There is no NOT, so NULL can count as false at every level.
    pub fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let passed = match self {
            Self::Compare { column, comparison: Comparison::Eq, value, .. }
                if let (Some(text), Some(value)) =
                    (columns[*column].as_string_opt(), value.as_string_opt::<i32>())
                    && value.is_valid(0) =>
            {
                text::equals(text, value.value(0))
            }
            Self::Compare { column, comparison, value, range } => {
                let is_zero = matches!(range, Some((Bound::Float(zero), _)) if *zero == 0.0);
                let column =
                    if is_zero { without_negative_zero(&columns[*column]) } else { columns[*column].clone() };
                let kernel = match comparison {
                    Comparison::Eq => cmp::eq,
                    Comparison::NotEq => cmp::neq,
                    Comparison::Lt => cmp::lt,
                    Comparison::LtEq => cmp::lt_eq,
                    Comparison::Gt => cmp::gt,
                    Comparison::GtEq => cmp::gt_eq,
                };
                kernel(&column, &Scalar::new(value))?
            }
            Self::In { column, values, .. } => is_in(&without_negative_zero(&columns[*column]), values)?,
            Self::IsNull { column, negated: false } => arrow::compute::is_null(&columns[*column])?,
            Self::IsNull { column, negated: true } => arrow::compute::is_not_null(&columns[*column])?,
            Self::And(all) => {
                return all.iter().try_fold(BooleanBuffer::new_set(rows), |passed, node| {
                    Ok(&passed & &node.test(columns, rows)?)
                });
            }
            Self::Or(any) => {
                return any.iter().try_fold(BooleanBuffer::new_unset(rows), |passed, node| {
                    Ok(&passed | &node.test(columns, rows)?)
                });
            }
            Self::Expression { expression, .. } => {
                condition(&expression.evaluate(rows, |index| Ok(columns[index].clone()))?)?
            }
        };
        Ok(passed.nulls().map_or_else(|| passed.values().clone(), |nulls| passed.values() & nulls.inner()))
    }

    pub fn may_match(&self, facts: &Facts) -> bool {
        match self {
            Self::Compare { column, comparison, value, range } => {
                let stats = (facts.stats)(*column);
                let excluded =
                    |((min, max), (low, high)): (&(Bound, Bound), &(Bound, Bound))| match comparison {
                        Comparison::Eq => max < low || min > high,
                        Comparison::NotEq => min == max && low == high && min == low,
                        Comparison::Lt => min >= high,
                        Comparison::LtEq => min > high,
                        Comparison::Gt => max <= low,
                        Comparison::GtEq => max < low,
                    };
                stats.may_have_values
                    && value.is_valid(0)
                    && !stats.range.as_ref().zip(range.as_ref()).is_some_and(excluded)
            }
            Self::In { column, ranges, .. } => {
                let stats = (facts.stats)(*column);
                let excluded = |((min, max), ranges): (&(Bound, Bound), &Vec<(Bound, Bound)>)| {
                    ranges.iter().all(|(low, high)| max < low || min > high)
                };
                stats.may_have_values && !stats.range.as_ref().zip(ranges.as_ref()).is_some_and(excluded)
            }
            Self::IsNull { column, negated: false } => (facts.stats)(*column).may_have_nulls,
            Self::IsNull { column, negated: true } => (facts.stats)(*column).may_have_values,
            Self::And(all) => all.iter().all(|node| node.may_match(facts)),
            Self::Or(any) => any.iter().any(|node| node.may_match(facts)),
            Self::Expression { expression, implied } => {
                let known = |&index: &usize| (facts.constant)(index).is_some();
                let decidable = !expression.expression.is_volatile() && expression.inputs.iter().all(known);
                let constant = |index| (facts.constant)(index).ok_or_else(|| Error::invalid("not constant"));
                // If evaluating fails, the scan meets the same error on any row that is really there.
                let fails = || {
                    expression
                        .evaluate(1, constant)
                        .and_then(|value| condition(&value))
                        .is_ok_and(|value| value.true_count() == 0)
                };
                implied.may_match(facts) && !(decidable && fails())
            }
        }
    }
}

fn condition(values: &ArrayRef) -> Result<BooleanArray> {
    match values.data_type() {
        DataType::Boolean | DataType::Null => {
            Ok(arrays::convert(values, &DataType::Boolean)?.as_boolean().clone())
        }
        other => Err(Error::invalid(format!("a filter must be true or false, not {other}"))),
    }
}

/// Arrow's kernels order -0.0 below 0.0. Adding zero turns the one into the other.
fn without_negative_zero(array: &ArrayRef) -> ArrayRef {
    fn plus_zero<T: ArrowPrimitiveType>(array: &ArrayRef) -> ArrayRef {
        Arc::new(array.as_primitive::<T>().unary::<_, T>(|value| value.add_wrapping(T::Native::ZERO)))
    }
    match array.data_type() {
        DataType::Float16 => plus_zero::<Float16Type>(array),
        DataType::Float32 => plus_zero::<Float32Type>(array),
        DataType::Float64 => plus_zero::<Float64Type>(array),
        _ => array.clone(),
    }
}

fn is_in(column: &ArrayRef, values: &ArrayRef) -> Result<BooleanArray> {
    let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())])?;
    let (rows, values) = (
        converter.convert_columns(std::slice::from_ref(column))?,
        converter.convert_columns(std::slice::from_ref(values))?,
    );
    let values: HashSet<_> = values.iter().collect();
    Ok(BooleanArray::new(rows.iter().map(|row| values.contains(&row)).collect(), column.logical_nulls()))
}
