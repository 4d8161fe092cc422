//! A [`Filter`] bound to a table version: it tests rows, and it prunes by bounds and partitions.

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
use crate::format::{Bound, Literal, RowId, Segment, SegmentId, Shelf, State, Stats};
use crate::partition::Partitioning;
use crate::{Comparison, Error, Filter, Result, arrays, cast};

const MAX_DEPTH: usize = 256;

#[derive(Debug)]
pub(crate) struct Predicate {
    pub columns: Columns,
    partitioning: Partitioning,
    root: Node,
}

/// Columns are indices into [`Predicate::columns`]. Long text is known only to lie in a range.
#[derive(Debug)]
enum Node {
    Compare { column: usize, comparison: Comparison, value: ArrayRef, range: Option<(Bound, Bound)> },
    In { column: usize, values: ArrayRef, ranges: Option<Vec<(Bound, Bound)>> },
    IsNull { column: usize, negated: bool },
    And(Vec<Node>),
    Or(Vec<Node>),
    Expression { expression: BoundExpression, implied: Box<Node> },
}

/// What is known about some rows.
struct Facts<'a> {
    stats: &'a dyn Fn(usize) -> Stats,
    /// A column's one value, if all the rows share it.
    constant: &'a dyn Fn(usize) -> Option<ArrayRef>,
}

impl Predicate {
    /// `None` if every row passes.
    pub fn bind(filter: &Filter, state: &State) -> Result<Option<Arc<Self>>> {
        if filter.is_all() {
            return Ok(None);
        }
        let mut columns = Columns::default();
        let root = Node::bind(filter, state, &mut columns, 0)?;
        Ok(Some(Arc::new(Self { columns, partitioning: Partitioning::new(&state.definition)?, root })))
    }

    /// Which of `rows` rows pass, given the values of [`Self::columns`].
    pub fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        self.root.test(columns, rows)
    }

    /// False only if no row within the bounds can pass.
    pub fn may_match(&self, stats: &dyn Fn(usize) -> Stats) -> bool {
        self.root.may_match(&Facts { stats, constant: &|_| None })
    }

    /// Decides on the partition's values alone, so the answer holds for rows yet to come.
    pub fn may_match_partition(&self, partition: &[Literal]) -> bool {
        let constant = |column: usize| self.partition_value(column, partition);
        let stats = |column: usize| self.partition_stats(column, partition);
        partition.is_empty() || self.root.may_match(&Facts { stats: &stats, constant: &constant })
    }

    /// The segments that may have a row that passes. It decides on what the log holds, and reads no file.
    pub fn segments<'a>(this: Option<&Self>, state: &'a State) -> Result<Vec<&'a Arc<Segment>>> {
        let Some(this) = this else { return state.segments.all() };
        state.segments.choose(|shelf| this.may_match_shelf(shelf), |segment| this.may_match_segment(segment))
    }

    fn may_match_shelf(&self, shelf: &Shelf) -> bool {
        let whole = |segment| address_stats(segment, &(0..u32::MAX));
        self.may_match(&|column| match &self.columns[column] {
            Col::RowId => whole(shelf.extent.first).union(whole(shelf.extent.last)),
            Col::Field(field) if !self.is_bounded(column) => shelf.logged_stats(field),
            _ => shelf
                .corners()
                .iter()
                .map(|corner| self.partition_stats(column, corner))
                .reduce(Stats::union)
                .unwrap_or(Stats::UNKNOWN),
        })
    }

    pub fn may_match_segment(&self, segment: &Segment) -> bool {
        self.may_match_partition(&segment.partition)
            && self.may_match(&|column| match &self.columns[column] {
                Col::Field(field) => segment.logged_stats(field),
                Col::RowId => address_stats(segment.id, &(0..segment.rows)),
                Col::PartitionTime | Col::PartitionDate => Stats::UNKNOWN,
            })
    }

    /// Whether some partition could fail the filter on its partition values alone.
    pub fn limits_partitions(&self) -> bool {
        self.limits(&self.root)
    }

    /// Whether the filter reads nothing but values that a whole partition shares.
    pub fn is_on_partition_values(&self) -> bool {
        !self.columns.is_empty()
            && !self.root.is_volatile()
            && (0..self.columns.len()).all(|column| self.is_constant(column))
    }

    /// Like [`Self::is_on_partition_values`], but the column of a time partition counts too.
    pub fn names_only_partition_columns(&self) -> bool {
        self.limits_partitions() && (0..self.columns.len()).all(|column| self.is_bounded(column))
    }

    /// Whether a partition's rows pass a filter that [`Self::is_on_partition_values`].
    pub fn test_partition(&self, partition: &[Literal]) -> Result<bool> {
        let values: Option<Vec<_>> =
            (0..self.columns.len()).map(|column| self.partition_value(column, partition)).collect();
        Ok(self
            .test(&values.ok_or_else(|| Error::corrupt("the log holds a bad partition value"))?, 1)?
            .value(0))
    }

    fn is_constant(&self, column: usize) -> bool {
        match &self.columns[column] {
            Col::Field(field) => self.partitioning.value_index(field.id).is_some(),
            other => *other != Col::RowId,
        }
    }

    fn is_bounded(&self, column: usize) -> bool {
        self.is_constant(column)
            || self.columns[column].field().is_some_and(|field| self.partitioning.is_time_source(field.id))
    }

    fn limits(&self, node: &Node) -> bool {
        match node {
            Node::Compare { column, comparison: Comparison::NotEq, .. } => self.is_constant(*column),
            Node::Compare { column, .. } | Node::In { column, .. } | Node::IsNull { column, .. } => {
                self.is_bounded(*column)
            }
            Node::And(all) => all.iter().any(|node| self.limits(node)),
            Node::Or(any) => any.iter().all(|node| self.limits(node)),
            Node::Expression { expression: BoundExpression { expression, inputs, .. }, implied } => {
                self.limits(implied)
                    || !inputs.is_empty()
                        && !expression.is_volatile()
                        && inputs.iter().all(|&column| self.is_constant(column))
            }
        }
    }

    fn partition_stats(&self, column: usize, partition: &[Literal]) -> Stats {
        match (self.partition_value(column, partition), &self.columns[column]) {
            (Some(value), _) => Stats::of(&value),
            (_, Col::Field(field)) if self.partitioning.is_time_source(field.id) => {
                self.partitioning.source_stats(partition, field.unpacked_type()).unwrap_or(Stats::UNKNOWN)
            }
            _ => Stats::UNKNOWN,
        }
    }

    fn partition_value(&self, column: usize, partition: &[Literal]) -> Option<ArrayRef> {
        match &self.columns[column] {
            Col::Field(field) => {
                partition.get(self.partitioning.value_index(field.id)?)?.to_array(&field.stored_type()).ok()
            }
            Col::PartitionTime => self.partitioning.time(partition).ok(),
            Col::PartitionDate => self.partitioning.date(partition).ok(),
            Col::RowId => None,
        }
    }
}

pub(super) fn address_stats(segment: SegmentId, positions: &std::ops::Range<u32>) -> Stats {
    let bound = |position| Bound::Number(RowId::new(segment, position).0.into(), 0);
    Stats {
        may_have_nulls: false,
        may_have_values: true,
        range: Some((bound(positions.start), bound(positions.end.saturating_sub(1)))),
    }
}

impl Node {
    fn bind(filter: &Filter, state: &State, columns: &mut Columns, depth: usize) -> Result<Self> {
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

    fn is_volatile(&self) -> bool {
        match self {
            Self::And(nodes) | Self::Or(nodes) => nodes.iter().any(Self::is_volatile),
            Self::Expression { expression, .. } => expression.expression.is_volatile(),
            _ => false,
        }
    }

    /// There is no NOT, so NULL can count as false at every level.
    fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let passed = match self {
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

    fn may_match(&self, facts: &Facts) -> bool {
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
