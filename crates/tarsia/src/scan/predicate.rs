//! A [`Filter`] bound to a table version: it tests rows, and it prunes by bounds and partitions.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;

use super::columns::{BoundExpression, Col, Columns};
use super::node::{Facts, Node};
use crate::format::{Bound, Literal, RowId, Segment, SegmentId, Shelf, State, Stats};
use crate::partition::Partitioning;
use crate::{Comparison, Error, Filter, Result};

#[derive(Debug)]
pub(crate) struct Predicate {
    pub columns: Columns,
    partitioning: Partitioning,
    root: Node,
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
        // The segments of a partition tend to stand together.
        let mut failed: Option<&[Literal]> = None;
        let passes = |segment: &'a Segment| {
            let partition = Some(segment.partition.as_slice());
            if partition != failed && !this.may_match_partition(&segment.partition) {
                failed = partition;
            }
            partition != failed && this.may_match_bounds(segment)
        };
        state.segments.choose(|shelf| this.may_match_shelf(shelf), passes)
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
        self.may_match_partition(&segment.partition) && self.may_match_bounds(segment)
    }

    fn may_match_bounds(&self, segment: &Segment) -> bool {
        self.may_match(&|column| match &self.columns[column] {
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
