//! What operations read and write, as counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Float64Array, RecordBatch, UInt64Array, new_null_array};
use arrow::datatypes::DataType;
use fastrand::Rng;
use tarsia::{Change, Filter, NewColumn, NewValue, Optimize, Options, col, computed};
use tarsia_tests::intercept::Call;

use crate::support::*;

fn noise(rows: usize, rng: &mut Rng) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values((0..rows).map(|_| rng.f64())))
}

fn rows(count: i64) -> RecordBatch {
    batch([
        ("id", ints(0..count)),
        ("a", ints(0..count)),
        ("b", noise(count as usize, &mut Rng::with_seed(0))),
    ])
}

fn copy_of(name: &str) -> NewValue {
    NewValue::Computed(computed(&[name], |batch| Ok(batch.column(0).clone())))
}

/// Sets `b` in `count` rows that lie anywhere.
async fn scatter(fixture: &Fixture, all: &UInt64Array, count: usize, rng: &mut Rng) {
    let mut chosen = rng.choose_multiple(all.values().iter().copied(), count);
    rng.shuffle(&mut chosen);
    fixture
        .table
        .change_rows(&[Change::update(chosen.into(), batch([("b", noise(count, rng))]))])
        .await
        .unwrap();
}

/// The files that a write adds.
async fn added_by<T>(fixture: &Fixture, write: impl Future<Output = tarsia::Result<T>>) -> BTreeSet<String> {
    let before = fixture.files().await;
    write.await.unwrap();
    &fixture.files().await - &before
}

#[tokio::test]
async fn updates_leave_earlier_files_as_they_were() {
    let (fixture, mut rng) = (Fixture::with(rows(1000), &[], cut(300, 100)).await, Rng::with_seed(1));
    let (all, mut seen) = (addresses(fixture.scan().await).await, BTreeMap::new());
    for round in 0..24 {
        for path in fixture.files().await {
            let bytes = fixture.storage.get(&path).await.unwrap();
            seen.entry(path).or_insert(bytes);
        }
        match round % 12 {
            0 => drop(fixture.table.update(&[("b", copy_of("a"))], &Filter::ALL).await.unwrap()),
            1 => drop(fixture.table.update(&[("a", constant(round))], &col("id").lt(450)).await.unwrap()),
            _ => scatter(&fixture, &all, 20, &mut rng).await,
        }
        for (path, bytes) in &seen {
            assert_eq!(fixture.storage.get(path).await.unwrap(), *bytes, "{path}");
        }
    }
    assert_eq!(seen.keys().filter(|path| path.starts_with("t/base")).count(), 4);
}

#[tokio::test]
async fn a_scattered_update_writes_little_more_than_its_values() {
    let fixture = Fixture::with(rows(400_000), &[], cut(100_000, 1 << 16)).await;
    let all = addresses(fixture.scan().await).await;
    fixture.calls.take();
    scatter(&fixture, &all, 4000, &mut Rng::with_seed(2)).await;
    let mut written = 0;
    for (call, path) in fixture.calls.take() {
        assert!(!path.starts_with("t/base"), "a blind update made a {call:?} of {path}");
        if let Call::Write { bytes } | Call::Put { bytes, .. } = call {
            written += bytes;
        }
    }
    assert!((4000 * 8..=2 * 4000 * 8 + (16 << 10)).contains(&written), "{written} bytes");
}

#[tokio::test]
async fn a_scan_opens_only_files_that_supply_its_columns() {
    let fixture = Fixture::with(rows(100), &[], Options::default()).await;
    let (table, base) = (&fixture.table, fixture.files().await);
    let only = async |name: &str| fixture.run(fixture.scan().await.columns([name])).await.1;

    let patch = added_by(&fixture, table.update(&[("a", constant(0))], &col("id").lt(10))).await;
    assert_eq!(only("b").await, base);
    assert_eq!(only("a").await, &base | &patch);
    let dense = added_by(&fixture, table.update(&[("a", copy_of("id"))], &Filter::ALL)).await;
    assert_eq!((only("a").await, dense.len()), (dense, 1));
    assert!(added_by(&fixture, table.update(&[("a", constant(1))], &Filter::ALL)).await.is_empty());
    table.add_columns(&[NewColumn::new("c", DataType::Int32).with_default(5)]).await.unwrap();
    for name in ["a", "c", tarsia::ROW_ID] {
        assert!(only(name).await.is_empty(), "{name}");
    }

    table.delete(&col("id").eq(50)).await.unwrap();
    fixture.calls.take();
    assert_eq!(fixture.scan().await.count().await.unwrap(), 99);
    assert_eq!(fixture.data_calls(), []);
}

#[tokio::test]
async fn pruning_and_limits_skip_files_also_after_updates() {
    let fixture = Fixture::with(rows(1000), &[], cut(100, 25)).await;
    let cost = async |filter| {
        let (rows, files) = fixture.run(fixture.scan().await.filter(filter)).await;
        (rows, files.len())
    };
    assert_eq!(cost(col("a").eq(250)).await, (1, 1));
    assert_eq!(cost(col("a").gt(5000)).await, (0, 0));
    fixture.table.update(&[("a", constant(9000))], &col("id").eq(950)).await.unwrap();
    assert_eq!(cost(col("a").eq(250)).await, (1, 1));
    assert_eq!(cost(col("a").gt(5000)).await, (1, 2));
    assert_eq!(cost(col("a").eq(950)).await.0, 0);
    fixture.table.update(&[("a", constant(-1))], &col("id").lt(100)).await.unwrap();
    assert_eq!(cost(col("a").eq(50)).await, (0, 0));

    for (limit, files) in [(0, 0), (100, 1), (101, 2)] {
        let (rows, opened) = fixture.run(fixture.scan().await.limit(limit)).await;
        assert_eq!((rows, opened.len()), (limit, files));
    }
    fixture.scan().await.take(&[555, 501]).await.unwrap();
    assert_eq!(fixture.data_calls().iter().filter(|(call, _)| *call == Call::Open).count(), 1);
}

#[tokio::test]
async fn altering_touches_no_data_file() {
    let fixture = Fixture::with(rows(100), &[], cut(30, 10)).await;
    let table = &fixture.table;
    table.update(&[("b", constant(0.5))], &col("id").lt(10)).await.unwrap();
    fixture.calls.take();
    table.add_columns(&[NewColumn::new("c", DataType::Utf8).with_default("new")]).await.unwrap();
    table.alter(|txn| txn.rename_column("a", "z")).await.unwrap();
    table.alter(|txn| txn.widen_column("z", &DataType::Decimal128(21, 1))).await.unwrap();
    table.alter(|txn| txn.drop_column("b")).await.unwrap();
    assert_eq!(fixture.data_calls(), []);
    assert_eq!(column(fixture.scan().await.limit(2), "z").await, ["0.0", "1.0"]);
}

#[tokio::test]
async fn stacks_stay_shallow_by_themselves() {
    let (fixture, mut rng) = (Fixture::with(rows(4000), &[], cut(2000, 500)).await, Rng::with_seed(3));
    let all = addresses(fixture.scan().await).await;
    for round in 0..100 {
        scatter(&fixture, &all, if round < 50 { 4 } else { 40 }, &mut rng).await;
        let depth = fixture.table.snapshot().await.unwrap().column_info().await.unwrap()[2].depth;
        assert!((1..=8).contains(&depth), "{depth} layers after {round} updates");
    }
}

#[tokio::test]
async fn thin_values_fold_to_a_dense_layer_sooner_than_fat_ones() {
    let mut rng = Rng::with_seed(1);
    let fat =
        BinaryArray::from_iter_values((0..4000).map(|_| (0..200).map(|_| rng.u8(..)).collect::<Vec<_>>()));
    let rows = batch([("thin", ints(0..4000)), ("fat", Arc::new(fat) as ArrayRef)]);
    let fixture = Fixture::with(rows, &[], Options::default()).await;
    let chosen = addresses(fixture.scan().await).await.slice(0, 200);
    // The column's size counts, and not that of its patches.
    let values = batch([("thin", ints(0..200)), ("fat", new_null_array(&DataType::Binary, 200))]);
    fixture.table.change_rows(&[Change::update(chosen, values)]).await.unwrap();
    commit!(fixture.table, optimize(Optimize::Columns, &Filter::ALL, None)).unwrap();
    let columns = fixture.table.snapshot().await.unwrap().column_info().await.unwrap();
    let layers: Vec<_> = columns.iter().map(|column| (column.dense, column.patches)).collect();
    assert_eq!(layers, [(1, 0), (0, 1)]);
}

#[tokio::test]
async fn a_few_columns_of_thousands_cost_little() {
    let values = noise(1000, &mut Rng::with_seed(4));
    let wide = batch((0..5000).map(|index| (format!("c{index}"), values.clone())));
    let fixture = Fixture::with(wide, &[], Options::default()).await;
    let snapshot = fixture.table.snapshot().await.unwrap();
    fixture.calls.take();
    let batches = snapshot.scan().columns(["c0", "c17", "c2500", "c4000", "c4999"]).collect().await.unwrap();
    assert_eq!(batches[0].columns(), vec![values; 5]);
    let read = |(call, _)| if let Call::Read { bytes } = call { bytes } else { 0 };
    let (read, size): (u64, _) =
        (fixture.data_calls().into_iter().map(read).sum(), snapshot.files().unwrap()[0].bytes);
    assert!(read < size / 50, "read {read} of {size} bytes");
}

#[tokio::test]
async fn restoring_again_and_again_costs_the_same() {
    let fixture = Fixture::with(rows(10), &[], Options::default()).await;
    let table = &fixture.table;
    commit!(table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    let rewritten = addresses(fixture.scan().await).await;

    for round in 0..14 {
        commit!(table, restore(1)).unwrap();
        table.update(&[("a", constant(round))], &Filter::ALL).await.unwrap();
    }
    table.alter(|txn| txn.create_tag("first", Some(1))).await.unwrap();
    fixture.calls.take();
    // Vacuum writes a checkpoint, which holds all that the table remembers of its rewrites.
    table.vacuum(std::time::Duration::ZERO).await.unwrap();
    let put = |(call, _)| if let Call::Put { bytes, .. } = call { bytes } else { 0 };
    let largest = fixture.calls.take().into_iter().map(put).max().unwrap();
    assert!(largest < 4000, "a checkpoint of {largest} bytes");
    table.change_rows(&[Change::delete(rewritten.slice(1, 9))]).await.unwrap();
    assert_eq!(column(fixture.scan().await, "id").await, ["0"]);
}

#[tokio::test]
async fn columns_that_are_added_one_by_one_come_to_share_files() {
    let fixture = Fixture::with(batch([("id", ints(0..100))]), &[], Options::default()).await;
    for number in 0..100 {
        let (name, mut txn) = (format!("c{number}"), fixture.table.begin().await.unwrap());
        txn.add_columns(&[NewColumn::new(&name, DataType::Int64)]).unwrap();
        let shifted = computed(&["id"], move |batch| Ok(ints(number..number + batch.num_rows() as i64)));
        txn.update(&[(&name, NewValue::Computed(shifted))], &Filter::ALL).await.unwrap();
        txn.commit().await.unwrap();
    }
    let (rows, files) = fixture.run(fixture.scan().await).await;
    assert!(rows == 100 && files.len() <= 32, "{} files", files.len());
    assert_eq!(numbers(fixture.reopened().await, "c7").await, Vec::from_iter(7..107));
}
