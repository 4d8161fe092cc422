//! Partitioning by the time at which rows arrive, on a clock that the test sets.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use tarsia::{
    Filter, NewValue, Optimize, Overwrite, PARTITION_DATE, PARTITION_TIME, PartitionBy, Period, Table,
    TableSpec, Value, col, properties,
};

use crate::memory::{Memory, database};

const HOUR: i64 = 3_600_000_000;

fn row(v: i64) -> RecordBatch {
    RecordBatch::try_from_iter([("v", Arc::new(Int64Array::from(vec![v])) as ArrayRef)]).unwrap()
}

/// Each row's value, its day, and the instant at which that starts.
async fn listed(table: &Table) -> Vec<[i64; 3]> {
    let (scan, mut rows) = (table.snapshot().await.unwrap().scan(), Vec::new());
    for batch in scan.columns(["v", PARTITION_DATE, PARTITION_TIME]).collect().await.unwrap() {
        let columns = [0, 1, 2].map(|index| cast(batch.column(index), &DataType::Int64).unwrap());
        let cells = |row| columns.each_ref().map(|column| column.as_primitive::<Int64Type>().value(row));
        rows.extend((0..batch.num_rows()).map(cells));
    }
    rows.sort();
    rows
}

#[tokio::test]
async fn a_row_stays_in_the_day_of_its_arrival() {
    let (memory, mut spec) = (Memory::default(), TableSpec::new("t", &row(0).schema()));
    spec.partition_by.push(PartitionBy::Arrival(Period::Day));
    spec.properties.insert(properties::TIME_ZONE.into(), "+08:00".into());
    spec.properties.insert(properties::DATA_EVOLUTION.into(), "false".into());
    let table = database(memory.clone()).create_table(&spec).await.unwrap();
    for (v, hour) in [(1, 24), (2, 39), (3, 40), (4, 64)] {
        memory.lock().clock = hour * HOUR;
        table.append(row(v)).await.unwrap();
    }
    assert_eq!(
        listed(&table).await,
        [[1, 1, 16 * HOUR], [2, 1, 16 * HOUR], [3, 2, 40 * HOUR], [4, 3, 64 * HOUR]]
    );

    // This update deletes and inserts its row.
    table.update(&[("v", NewValue::Constant(5.into()))], &col("v").eq(1)).await.unwrap();
    let mut txn = table.begin().await.unwrap();
    txn.optimize(Optimize::Full, &Filter::ALL, None).await.unwrap();
    txn.overwrite(row(6), &Overwrite::WrittenPartitions).await.unwrap();
    txn.drop_partitions(&col(PARTITION_DATE).eq(Value(Arc::new(Date32Array::from(vec![2]))))).await.unwrap();
    txn.commit().await.unwrap();
    assert_eq!(listed(&memory.table()).await, [[2, 1, 16 * HOUR], [5, 1, 16 * HOUR], [6, 3, 64 * HOUR]]);
}
