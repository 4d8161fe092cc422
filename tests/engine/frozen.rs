//! A table that format 1 wrote, which every later release must read. It is never written again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, BooleanArray, FixedSizeListArray, Float64Array, ListArray, RecordBatch, StringArray,
};
use arrow::datatypes::{DataType, Float32Type, Int32Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use tarsia::{
    Backfill, Change, Database, ErrorKind, Filter, NewColumn, NewValue, Optimize, PartitionBy, TableSpec,
    col, computed,
};
use tarsia_tests::compiler::{Sums, generation};

use crate::support::*;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("frozen/format-1")
}

fn open(folder: &Path) -> Database {
    Database::open(folder.to_str().unwrap()).unwrap().with_compiler(Arc::new(Sums))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The columns that no version changes. Their values call for every page encoding.
fn lasting(ids: &[i64]) -> Vec<(&'static str, ArrayRef)> {
    let ids = || ids.iter().copied();
    let text = |of: fn(i64) -> String| Arc::new(StringArray::from_iter_values(ids().map(of))) as ArrayRef;
    let lists = ids().map(|id| (id % 5 > 0).then(|| (0..id as i32 % 3).map(Some)));
    let scores = ids().map(|id| (id % 7 > 0).then(|| vec![Some(id as f32); id as usize % 4]));
    let vectors = ids().map(|id| Some([Some(id as f32), Some(0.5)]));
    vec![
        ("id", ints(ids())),
        ("p", ints(ids().map(|id| id % 2))),
        ("float", Arc::new(Float64Array::from_iter(ids().map(|id| (id != 7).then_some(id as f64 / 4.0))))),
        ("flag", Arc::new(BooleanArray::from_iter(ids().map(|id| Some(id % 3 == 0))))),
        ("name", text(|id| format!("n{id}"))),
        ("note", text(|id| format!("{id}{}", " again".repeat(16)))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("scores", Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(scores))),
        ("vector", Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 2))),
    ]
}

fn copy_of_input(batch: &RecordBatch) -> tarsia::Result<Vec<ArrayRef>> {
    Ok(vec![batch.column(0).clone()])
}

#[tokio::test]
#[ignore = "records how the table was made"]
async fn write_the_frozen_table() {
    assert!(!folder().exists(), "a frozen table is never written again");
    let mut columns = lasting(&Vec::from_iter(0..400));
    columns.extend([
        ("kind", texts(&["old"; 400])),
        ("x", ints([0; 400])),
        ("a", ints((0..400).map(|id| id % 10))),
    ]);
    let rows = batch(columns);
    let mut spec = TableSpec::new("t", &rows.schema());
    spec.columns.push(NewColumn::new("g", DataType::Int64));
    spec.generated.push(("g".into(), generation(1, &["a"])));
    spec.partition_by.push(PartitionBy::Value("p".into()));
    let table = open(&folder()).create_table(&spec).await.unwrap();
    table.append(rows).await.unwrap();
    table.alter(|txn| txn.create_tag("first", None)).await.unwrap();
    table.update(&[("a", constant(50))], &col("id").eq(2)).await.unwrap();
    table.vacuum(Duration::ZERO).await.unwrap();
    table.update(&[("kind", constant("new"))], &col("p").eq(1)).await.unwrap();
    let id = computed(&["id"], |batch| Ok(batch.column(0).clone()));
    table.update(&[("x", NewValue::Computed(id))], &Filter::ALL).await.unwrap();
    table.delete(&col("id").is_in(ints([4, 5]))).await.unwrap();
    let mut backfill = Backfill::new(&["b"], &["a"]);
    backfill.filter = col("id").lt(300);
    table.backfill(&backfill, copy_of_input).await.unwrap();
    commit!(table, optimize(Optimize::Full, &col("p").eq(0), None)).unwrap();
    assert_eq!(table.update(&[("a", constant(70))], &col("id").eq(3)).await.unwrap().version, 10);
}

#[tokio::test]
async fn every_kept_version_of_the_frozen_table_reads_as_it_did() {
    let copy = tempfile::tempdir().unwrap();
    for path in files(&folder()) {
        let target = copy.path().join(path.strip_prefix(folder()).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(path, target).unwrap();
    }
    let table = open(copy.path()).table("t").await.unwrap();
    // The columns kind, x, a, g and b of the rows 2, 3 and 399.
    let versions = [
        (1, ["old 0 2 3", "old 0 3 4", "old 0 9 10"]),
        (4, ["old 0 50 51", "old 0 3 4", "old 0 9 10"]),
        (5, ["old 0 50 51", "new 0 3 4", "new 0 9 10"]),
        (6, ["old 2 50 51", "new 3 3 4", "new 399 9 10"]),
        (7, ["old 2 50 51", "new 3 3 4", "new 399 9 10"]),
        (8, ["old 2 50 51 50", "new 3 3 4 3", "new 399 9 10 NULL"]),
        (9, ["old 2 50 51 50", "new 3 3 4 3", "new 399 9 10 NULL"]),
        (10, ["old 2 50 51 50", "new 3 70 71 3", "new 399 9 10 NULL"]),
    ];
    for (version, expected) in versions {
        let scan = table.snapshot_at(version).await.unwrap().scan();
        for (id, expected) in [2, 3, 399].into_iter().zip(expected) {
            let row = &scan.clone().filter(col("id").eq(id)).collect().await.unwrap()[0];
            let cells: Vec<_> = row.columns()[9..].iter().flat_map(shown).collect();
            assert_eq!(cells.join(" "), expected, "row {id} of version {version}");
        }
        let mut ids = numbers(scan.clone(), "id").await;
        for (name, values) in lasting(&ids) {
            assert_eq!(column(scan.clone(), name).await, shown(&values), "{name} of version {version}");
        }
        ids.sort();
        assert_eq!(ids, Vec::from_iter((0..400).filter(|id| version < 7 || !(4..6).contains(id))));
    }
    for version in [0, 2, 3] {
        assert_eq!(table.snapshot_at(version).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(table.verify().await.unwrap().problems, [""; 0]);

    // An address from before the rewrite needs the row map.
    let first = table.snapshot_at("first").await.unwrap().scan().filter(col("id").eq(6));
    table.change_rows(&[Change::update(addresses(first).await, batch([("a", ints([80]))]))]).await.unwrap();
    assert_eq!(
        table.backfill(&Backfill::new(&["b"], &["a"]), copy_of_input).await.unwrap().rows_changed,
        102
    );
    let row = table.snapshot().await.unwrap().scan().filter(col("id").eq(6));
    assert_eq!([numbers(row.clone(), "g").await, numbers(row, "b").await], [[81], [80]]);
}

#[test]
fn the_frozen_table_has_every_encoding_and_kind_of_file() {
    let (mut found, mut log) = (BTreeSet::new(), String::new());
    for path in files(&folder()) {
        let name = path.to_str().unwrap();
        if name.contains(".json") {
            log += &std::fs::read_to_string(&path).unwrap();
            found.extend(name.ends_with(".checkpoint.jsonl").then(|| "checkpoint".to_owned()));
        } else if name.ends_with(".parquet") {
            let reader = SerializedFileReader::new(std::fs::File::open(&path).unwrap()).unwrap();
            for chunk in reader.metadata().row_groups().iter().flat_map(|group| group.columns()) {
                found.extend(chunk.encodings().map(|encoding| format!("{encoding} {}", chunk.compression())));
            }
        }
    }
    let encodings = ["PLAIN", "RLE_DICTIONARY", "DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY"];
    let others = ["DELTA_LENGTH_BYTE_ARRAY LZ4_RAW", "checkpoint"].map(String::from);
    for wanted in encodings.map(|encoding| format!("{encoding} UNCOMPRESSED")).iter().chain(&others) {
        assert!(found.contains(wanted), "{wanted} is not in {found:?}");
    }
    for key in ["dense", "patch", "constant", "delete", "rewrite", "track", "expired"] {
        assert!(log.contains(&format!("\"{key}\":")), "{key}");
    }
}
