//! Putting the rows that a large join builds on near those with like keys.
//!
//! DataFusion finds dense integer keys in an array. Once that and the rows outgrow the processor's
//! cache, shuffled keys cost a trip to memory each, in the build and in every column that is taken.
//! Rows with equal keys keep their order, which is all that an inner join promises for this side.

use arrow::array::{AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, max, min, take_record_batch};
use arrow::datatypes::DataType;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::{StreamExt, TryStreamExt, stream};

use super::bucket::Size;
use crate::provider::Batches;

const LEAST_ROWS: usize = 3 << 20;
/// Copying a wider row costs more than fetching it from afar.
const MOST_ROW_BYTES: usize = 64;
/// Keys that differ only in so many low bits go together.
const BAND_BITS: u32 = 18;
const BANDS: usize = 256;
/// With more possible keys to a row, the join uses a hash table, which no order helps.
const MOST_SPREAD: u64 = 6;

/// The key to order by, if the join is of a kind and size that may gain.
pub(super) fn key(join: &HashJoinExec, size: Size) -> Option<PhysicalExprRef> {
    let ([(key, _)], schema) = (join.on(), join.left().schema()) else { return None };
    let is_flat = |kind: &DataType| kind.is_primitive() || matches!(kind, DataType::Boolean | DataType::Utf8);
    let may_gain = (join.mode, *join.join_type()) == (PartitionMode::CollectLeft, JoinType::Inner)
        && join.null_equality() == NullEquality::NullEqualsNothing
        && size.rows >= LEAST_ROWS
        && size.row_bytes() <= MOST_ROW_BYTES
        && schema.fields.iter().all(|field| is_flat(field.data_type()))
        && key.data_type(&schema).is_ok_and(|kind| kind.is_integer());
    may_gain.then(|| key.clone())
}

/// The same `rows` rows, band by band if the first batch's keys are dense and shuffled.
pub(super) async fn order(batches: Batches, key: PhysicalExprRef, rows: usize) -> Result<Batches> {
    let batches: Vec<_> = batches.try_collect().await?;
    let sample = batches.first().map(|first| keys(first, &key)).transpose()?;
    let spread = sample.and_then(|keys| Some(max(&keys)?.abs_diff(min(&keys)?))).unwrap_or(0);
    if !(rows as u64 / 4..rows as u64 * MOST_SPREAD).contains(&spread) {
        return Ok(stream::iter(batches).map(Ok).boxed());
    }
    let mut cutting = stream::iter(batches)
        .map(|batch| {
            let key = key.clone();
            SpawnedTask::spawn(async move { cut(&batch, &key) }).join_unwind()
        })
        .buffered(2 * tarsia::task::cores());
    let mut bands = vec![Vec::new(); BANDS];
    while let Some(pieces) = cutting.next().await {
        for (band, piece) in pieces.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?? {
            bands[band].push(piece);
        }
    }
    Ok(stream::iter(bands.into_iter().flatten()).map(Ok).boxed())
}

fn keys(batch: &RecordBatch, key: &PhysicalExprRef) -> Result<Int64Array> {
    Ok(cast(&key.evaluate(batch)?.into_array(batch.num_rows())?, &DataType::Int64)?.as_primitive().clone())
}

/// The batch's rows of each band that has some. A NULL key matches nothing, and may go to any.
fn cut(batch: &RecordBatch, key: &PhysicalExprRef) -> Result<Vec<(usize, RecordBatch)>> {
    let (keys, mut ends) = (keys(batch, key)?, [0; BANDS]);
    let bands = || keys.values().iter().map(|key| (key >> BAND_BITS) as usize % BANDS);
    bands().for_each(|band| ends[band] += 1);
    let (counts, mut total, mut order) = (ends, 0, vec![0; keys.len()]);
    ends.iter_mut().for_each(|end| (*end, total) = (total, total + *end));
    for (band, row) in bands().zip(0..) {
        order[ends[band]] = row;
        ends[band] += 1;
    }
    let ordered = take_record_batch(batch, &UInt32Array::from(order))?;
    let filled = (0..BANDS).filter(|&band| counts[band] > 0);
    Ok(filled.map(|band| (band, ordered.slice(ends[band] - counts[band], counts[band]))).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::physical_expr::expressions::Column;
    use datafusion::physical_plan::joins::HashJoinExecBuilder;

    use super::*;
    use crate::provider::Supplied;

    #[test]
    fn a_join_whose_nulls_match_keeps_its_order() {
        let keys = Arc::new(Int64Array::from(vec![0; LEAST_ROWS]));
        let batch = RecordBatch::try_from_iter([("k", keys as _)]).unwrap();
        let side = || Supplied::once(batch.schema(), stream::empty().boxed());
        let column: PhysicalExprRef = Arc::new(Column::new("k", 0));
        for nulls in [NullEquality::NullEqualsNothing, NullEquality::NullEqualsNull] {
            let join = HashJoinExecBuilder::new(
                side(),
                side(),
                vec![(column.clone(), column.clone())],
                JoinType::Inner,
            );
            let join = join.with_partition_mode(PartitionMode::CollectLeft).with_null_equality(nulls).build();
            let is_reordered = key(&join.unwrap(), Size::of(&batch).unwrap()).is_some();
            assert_eq!(is_reordered, nulls == NullEquality::NullEqualsNothing);
        }
    }
}
