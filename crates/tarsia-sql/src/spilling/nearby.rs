//! Putting the rows that a large join builds on near those with like keys.
//!
//! DataFusion finds dense integer keys in an array. Once that and the rows outgrow the processor's
//! cache, shuffled keys cost a trip to memory each, in the build and in every column that is taken.
//! Rows with equal keys keep their order, which is all that an inner join promises for this side.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray, RecordBatch, UInt32Array,
    downcast_primitive_array,
};
use arrow::compute::{cast, concat, max, min, take};
use arrow::datatypes::DataType;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::{StreamExt, TryStreamExt, stream};

use super::bucket::Size;
use super::in_parallel;
use crate::provider::Batches;

const LEAST_ROWS: usize = 1 << 20;
/// Copying a wider row costs more than fetching it from afar.
const MOST_ROW_BYTES: usize = 64;
const BANDS: usize = 1 << u8::BITS;
/// Keys that differ only in so many low bits, or more, go together. Their rows fit a core's own cache.
const LEAST_BAND_BITS: u32 = 14;
/// With more possible keys to a row, the join uses a hash table, which no order helps.
const MOST_SPREAD: u64 = 6;

/// The key to order by, if the join is of a kind and size that may gain.
pub(super) fn key(join: &HashJoinExec, size: Size) -> Option<PhysicalExprRef> {
    let ([(key, _)], schema) = (join.on(), join.left().schema()) else { return None };
    let is_flat = |kind: &DataType| kind.is_primitive() || matches!(kind, DataType::Boolean | DataType::Utf8);
    let may_gain = (join.mode, *join.join_type()) == (PartitionMode::CollectLeft, JoinType::Inner)
        && join.null_equality() == NullEquality::NullEqualsNothing
        && (LEAST_ROWS..u32::MAX as usize).contains(&size.rows)
        && size.row_bytes() <= MOST_ROW_BYTES
        && schema.fields.iter().all(|field| is_flat(field.data_type()))
        && key.data_type(&schema).is_ok_and(|kind| kind.is_integer());
    may_gain.then(|| key.clone())
}

/// The same `rows` rows. If the first batch's keys are dense and shuffled, they come band by band,
/// and in one batch, which the join need not copy again.
pub(super) async fn order(batches: Batches, key: PhysicalExprRef, rows: usize) -> Result<Batches> {
    let batches: Vec<_> = batches.try_collect().await?;
    let sample = batches.first().map(|first| keys(first, &key)).transpose()?;
    let spread = sample.and_then(|keys| Some(max(&keys)?.abs_diff(min(&keys)?))).unwrap_or(0);
    if !(rows as u64 / 4..rows as u64 * MOST_SPREAD).contains(&spread) {
        return Ok(stream::iter(batches).map(Ok).boxed());
    }
    let band_bits = (spread / BANDS as u64).bit_width().max(LEAST_BAND_BITS);
    let (schema, bands) = (batches[0].schema(), Arc::new(Bands::of(&batches, &key, rows, band_bits)?));
    let arrange = |column: usize| {
        let (bands, parts) =
            (bands.clone(), batches.iter().map(|batch| batch.column(column).clone()).collect());
        async move { bands.arrange(parts) }
    };
    let work: Vec<_> = (0..schema.fields.len()).map(arrange).collect();
    drop(batches);
    let ordered = RecordBatch::try_new(schema, in_parallel(work.into_iter()).await?)?;
    Ok(stream::iter([Ok(ordered)]).boxed())
}

fn keys(batch: &RecordBatch, key: &PhysicalExprRef) -> Result<Int64Array> {
    Ok(cast(&key.evaluate(batch)?.into_array(batch.num_rows())?, &DataType::Int64)?.as_primitive().clone())
}

/// Where each row goes.
struct Bands {
    of_rows: Vec<u8>,
    starts: [usize; BANDS],
}

impl Bands {
    /// A NULL key matches nothing, and may go to any band.
    fn of(batches: &[RecordBatch], key: &PhysicalExprRef, rows: usize, band_bits: u32) -> Result<Self> {
        let (mut of_rows, mut starts, mut total) = (Vec::with_capacity(rows), [0; BANDS], 0);
        for batch in batches {
            of_rows.extend(keys(batch, key)?.values().iter().map(|key| (key >> band_bits) as u8));
        }
        of_rows.iter().for_each(|&band| starts[usize::from(band)] += 1);
        starts.iter_mut().for_each(|start| (*start, total) = (total, total + *start));
        Ok(Self { of_rows, starts })
    }

    /// One column, given in parts.
    fn arrange(&self, parts: Vec<ArrayRef>) -> Result<ArrayRef> {
        let (first, has_nulls) = (parts[0].as_ref(), parts.iter().any(|part| part.null_count() > 0));
        if !has_nulls {
            downcast_primitive_array!(first => return Ok(self.arrange_like(first, &parts)), _ => {})
        }
        let whole = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        drop(parts);
        Ok(take(&whole, &UInt32Array::from(self.scatter(std::iter::once(0..whole.len() as u32))), None)?)
    }

    fn arrange_like<T: ArrowPrimitiveType>(&self, first: &PrimitiveArray<T>, parts: &[ArrayRef]) -> ArrayRef {
        let values = self.scatter(parts.iter().map(|part| part.as_primitive::<T>().values().iter().copied()));
        Arc::new(PrimitiveArray::<T>::new(values.into(), None).with_data_type(first.data_type().clone()))
    }

    fn scatter<T: Copy + Default>(
        &self,
        parts: impl IntoIterator<Item: ExactSizeIterator<Item = T>>,
    ) -> Vec<T> {
        let (mut out, mut ends, mut done) = (vec![T::default(); self.of_rows.len()], self.starts, 0);
        for part in parts {
            let bands = &self.of_rows[done..][..part.len()];
            for (value, &band) in part.zip(bands) {
                out[ends[usize::from(band)]] = value;
                ends[usize::from(band)] += 1;
            }
            done += bands.len();
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, StringArray, TimestampSecondArray};
    use arrow::compute::take_record_batch;
    use datafusion::physical_expr::expressions::Column;
    use datafusion::physical_plan::joins::HashJoinExecBuilder;

    use super::*;
    use crate::provider::Supplied;

    #[tokio::test]
    async fn every_kind_of_column_follows_its_key_and_equal_keys_keep_their_order() {
        let (rows, band_of) = (1000, |row: u32| i64::from(row * 7 % 5) - 2);
        let of_rows = || 0..rows;
        let times = TimestampSecondArray::from_iter_values(of_rows().map(i64::from)).with_timezone("+02:00");
        let columns: [(_, ArrayRef); _] = [
            (
                "k",
                Arc::new(Int64Array::from_iter_values(of_rows().map(|row| band_of(row) << LEAST_BAND_BITS))),
            ),
            ("time", Arc::new(times)),
            ("some", Arc::new(UInt32Array::from_iter(of_rows().map(|row| (row != 700).then_some(row))))),
            ("flag", Arc::new(BooleanArray::from_iter(of_rows().map(|row| Some(row % 3 == 0))))),
            ("text", Arc::new(StringArray::from_iter_values(of_rows().map(|row| row.to_string())))),
        ];
        let all = RecordBatch::try_from_iter(columns).unwrap();
        let parts = [all.slice(0, 301), all.slice(301, 0), all.slice(301, 699)];
        let key = Arc::new(Column::new("k", 0));
        let ordered = order(stream::iter(parts).map(Ok).boxed(), key, 1 << 16).await.unwrap();
        let ordered: Vec<_> = ordered.try_collect().await.unwrap();

        let mut expected: Vec<_> = of_rows().collect();
        expected.sort_by_key(|&row| band_of(row) as u8);
        assert_eq!(ordered, [take_record_batch(&all, &UInt32Array::from(expected)).unwrap()]);
    }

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
