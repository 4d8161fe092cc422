//! Giving a spilled join's rows the order of its probing side, as one in memory does.
//!
//! The plan may count on that order even where the columns that it follows are gone. So the
//! probing rows are numbered, and the result is sorted by those numbers.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, stream};

use super::pairs::plain;
use crate::provider::{Batches, Supplied};

const NUMBER: &str = "#probe";

pub(super) fn matters(join: &HashJoinExec) -> Result<bool> {
    let is_ordered = |node: &Arc<dyn ExecutionPlan>| Ok(node.properties().output_ordering().is_some());
    Ok(join.maintains_input_order()[1] && join.right().exists(is_ordered)?)
}

/// The same join, for a right side that [`number`] gives. Its last column is the number.
pub(super) fn numbered(join: &HashJoinExec) -> Result<HashJoinExec> {
    let (left, right) = (join.left().schema(), join.right().schema());
    let has_left = matches!(join.join_type(), JoinType::Inner | JoinType::Right);
    let place = right.fields.len() + if has_left { left.fields.len() } else { 0 };
    let columns =
        join.projection.as_deref().map_or_else(|| (0..join.schema().fields.len()).collect(), Vec::from);
    let columns = columns.into_iter().map(|index| index + usize::from(index >= place)).chain([place]);
    let fields = right.fields.iter().cloned().chain([Arc::new(Field::new(NUMBER, DataType::UInt64, false))]);
    let right = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let sides = [left, right].map(|schema| Supplied::once(schema, stream::empty().boxed()));
    plain(join, sides).with_projection(Some(columns.collect())).build()
}

pub(super) fn number(batches: Batches, schema: SchemaRef) -> Batches {
    let mut next = 0;
    let with_numbers = move |batch: Result<RecordBatch>| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(next..next + rows as u64)));
        next += rows as u64;
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    };
    batches.map(with_numbers).boxed()
}

/// Sorts what a [`numbered`] join gives, and leaves out the numbers.
pub(super) fn restore(batches: Batches, schema: SchemaRef, context: Arc<TaskContext>) -> Result<Batches> {
    let kept: Vec<_> = (0..schema.fields.len() - 1).collect();
    let key = PhysicalSortExpr::new_default(Arc::new(Column::new(NUMBER, kept.len())));
    let sorted = SortExec::new([key].into(), Supplied::once(schema, batches)).execute(0, context)?;
    Ok(sorted.map(move |batch| Ok(batch?.project(&kept)?)).boxed())
}
