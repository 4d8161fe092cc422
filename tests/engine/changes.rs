//! The change feed's rows, and what they cost.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, Float64Array, RecordBatch};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use tarsia::{ChangeFeed, Database, ErrorKind, Filter, Optimize, Options, Overwrite, Result, TableSpec, col};
use tarsia_tests::intercept::Call;

use crate::support::*;

/// Each change as its version, kind, columns, and old and new values.
async fn lines(feed: Result<ChangeFeed>) -> Vec<String> {
    let mut lines = Vec::new();
    for batch in feed.unwrap().stream().try_collect::<Vec<_>>().await.unwrap() {
        let columns = ["version", "change", "columns", "old", "new"].map(|name| shown(&batch[name]));
        lines.extend(
            (0..batch.num_rows()).map(|row| columns.each_ref().map(|column| &*column[row]).join(" ")),
        );
    }
    lines
}

fn pairs(ids: std::ops::Range<i64>) -> RecordBatch {
    batch([("id", ints(ids.clone())), ("v", ints(ids))])
}

#[tokio::test]
async fn the_feed_shows_writes_and_no_maintenance() {
    let table = Fixture::with(pairs(0..2), &[], Options::default()).await.table;
    table.update(&[("v", constant(7))], &col("id").eq(1)).await.unwrap();
    commit!(table, optimize(Optimize::Columns, &Filter::ALL, None)).unwrap();
    commit!(table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    table.delete(&col("id").eq(0)).await.unwrap();
    let expected = [
        "1 insert NULL NULL {id: 0, v: 0}",
        "1 insert NULL NULL {id: 1, v: 1}",
        "2 update [v] {id: 1, v: 1} {id: 1, v: 7}",
        "5 delete NULL {id: 0, v: 0} NULL",
    ];
    assert_eq!(lines(table.changes(None, None, None).await).await, expected);
    assert_eq!(
        lines(table.changes(Some(1), None, Some(&["id"])).await).await,
        ["5 delete NULL {id: 0} NULL"]
    );
    table.vacuum(Duration::ZERO).await.unwrap();
    assert_eq!(table.changes(None, None, None).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn the_feed_starts_where_the_present_table_was_created() {
    let db = Database::in_memory();
    let spec = TableSpec::new("t", &pairs(0..0).schema());
    let table = db.create_table(&spec).await.unwrap();
    table.append(pairs(0..2)).await.unwrap();
    commit!(table, overwrite(pairs(5..6), &Overwrite::Table(pairs(0..0).schema()))).unwrap();
    assert_eq!(lines(table.changes(None, None, None).await).await, ["2 insert NULL NULL {id: 5, v: 5}"]);
    db.drop_table("t").await.unwrap();
    db.create_table(&spec).await.unwrap().append(pairs(8..9)).await.unwrap();
    assert_eq!(lines(table.changes(None, None, None).await).await, ["5 insert NULL NULL {id: 8, v: 8}"]);
}

#[tokio::test]
async fn a_dropped_column_that_a_restore_brings_back_is_an_update() {
    let table = Fixture::with(pairs(4..5), &[], Options::default()).await.table;
    table.alter(|txn| txn.drop_column("v")).await.unwrap();
    commit!(table, restore(1)).unwrap();
    let expected = ["3 update [v] {id: 4, v: NULL} {id: 4, v: 4}"];
    assert_eq!(lines(table.changes(Some(2), None, None).await).await, expected);
}

#[tokio::test]
async fn a_value_too_wide_for_a_restored_type_is_an_error_that_blames_no_file() {
    let rows = batch([("v", cast(&ints([1]), &DataType::Int16))]);
    let table = Fixture::with(rows, &[], Options::default()).await.table;
    table.alter(|txn| txn.widen_column("v", &DataType::Int64)).await.unwrap();
    table.append(batch([("v", ints([1 << 40]))])).await.unwrap();
    commit!(table, restore(1)).unwrap();
    let feed = table.changes(Some(1), None, None).await.unwrap();
    let error = feed.stream().try_collect::<Vec<_>>().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}

#[tokio::test]
async fn a_value_is_never_rounded_to_a_restored_type() {
    for (narrow, value, fits) in
        [(DataType::Int16, 2.5, false), (DataType::Float32, 0.1, false), (DataType::Int16, 2.0, true)]
    {
        let rows = batch([("v", cast(&ints([1]), &narrow))]);
        let table = Fixture::with(rows, &[], Options::default()).await.table;
        table.alter(|txn| txn.widen_column("v", &DataType::Float64)).await.unwrap();
        table.append(batch([("v", Arc::new(Float64Array::from(vec![value])) as _)])).await.unwrap();
        commit!(table, restore(1)).unwrap();
        let feed = table.changes(Some(1), None, None).await;
        if fits {
            assert!(lines(feed).await[0].ends_with("{v: 2}"));
        } else {
            let error = feed.unwrap().stream().try_collect::<Vec<_>>().await.unwrap_err();
            assert!(error.to_string().contains(r#"column "v" in version 3"#), "{error}");
        }
    }
}

#[tokio::test]
async fn the_bytes_read_follow_the_size_of_the_change() {
    let mut rng = fastrand::Rng::with_seed(1);
    let rows = batch([("id", ints(0..200_000)), ("v", ints((0..200_000).map(|_| rng.i64(..))))]);
    let fixture = Fixture::with(rows, &[], cut(50_000, 2000)).await;
    let (table, mut costs) = (&fixture.table, Vec::new());
    for rows in [10, 100_000] {
        let version =
            table.update(&[("v", constant(0))], &col("id").gt_eq(200_000 - rows)).await.unwrap().version;
        fixture.calls.take();
        let feed = table.changes(Some(version - 1), None, None).await.unwrap();
        let batches: Vec<_> = feed.stream().try_collect().await.unwrap();
        assert_eq!(
            batches.iter().map(|batch| batch["new"].as_struct().column(0).len() as i64).sum::<i64>(),
            rows
        );
        let bytes = |(call, _): (Call, _)| if let Call::Read { bytes } = call { bytes } else { 0 };
        costs.push(fixture.data_calls().into_iter().map(bytes).sum::<u64>());
    }
    // The column has 1.6 MB.
    assert!(costs[0] < 100_000 && (800_000..1_200_000).contains(&costs[1]), "{costs:?}");
}
