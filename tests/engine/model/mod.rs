//! Random operations on a table and on a vector of rows, which must agree at every version.
//!
//! `TARSIA_SEEDS=500` runs more seeds, and `TARSIA_FIRST_SEED` says where they start.

mod feed;
mod operations;
mod plain;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use fastrand::Rng;
use futures::StreamExt;
use operations::Driver;
use plain::{Column, Condition, Plain, rows_of};
use tarsia::store::{Disk, Storage};
use tarsia::{Database, Filter, Optimize, Options, Overwrite, PartitionBy, Snapshot, TableSpec, properties};

use tarsia_tests::compiler::Sums;

use crate::support::*;

const VERSIONS: usize = 70;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_version_matches_the_model() {
    let first = setting("TARSIA_FIRST_SEED", 0);
    let check = |seed| async move { assert!(tokio::spawn(run(seed)).await.is_ok(), "seed {seed} failed") };
    let cores = std::thread::available_parallelism().unwrap().get();
    futures::stream::iter(first..first + setting("TARSIA_SEEDS", 8)).for_each_concurrent(cores, check).await;
}

async fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (partitioned, tiny, evolves) = (seed & 1 == 1, seed & 2 == 0, seed % 7 != 4 && seed % 7 != 5);
    let options = match tiny {
        true => Options {
            segment_rows: rng.u32(6..40),
            group_rows: rng.u32(2..12),
            write_buffer_bytes: rng.usize(1..2000),
        },
        false => Options::default(),
    };
    let folder = tempfile::tempdir().unwrap();
    let storage: Arc<dyn Storage> =
        if seed % 16 == 6 { Arc::new(Disk::new(folder.path()).unwrap()) } else { memory() };

    let types =
        [("id", DataType::Int64), ("p", DataType::Int32), ("a", DataType::Int16), ("b", DataType::Utf8)];
    let column = |((name, data_type), identity): ((&str, _), _)| Column {
        identity,
        name: name.into(),
        data_type,
        default: None,
        formula: None,
    };
    let columns = types.into_iter().zip(0..).map(column).collect();
    let plain = Plain { columns, ordered: !partitioned, ..Plain::default() };
    let mut spec = TableSpec::new("t", &schema_of(&plain));
    spec.partition_by.extend(partitioned.then(|| PartitionBy::Value("p".into())));
    spec.cluster_by.extend((seed % 5 == 3).then(|| "p".into()));
    spec.properties.insert(properties::DATA_EVOLUTION.into(), evolves.to_string());
    let table = Database::new(storage.clone())
        .with_options(options)
        .with_compiler(Arc::new(Sums))
        .create_table(&spec)
        .await
        .unwrap();

    let versions = BTreeMap::from([(0, plain.clone())]);
    let mut driver =
        Driver { rng: rng.fork(), plain, versions, partitioned, evolves, counter: 4, next_id: 0 };
    while driver.versions.len() < VERSIONS {
        let mut txn = table.begin().await.unwrap();
        let calls = if rng.u8(..4) == 0 { rng.u8(2..6) } else { 1 };
        for _ in 0..calls {
            let (savepoint, before) = (txn.savepoint(), driver.plain.clone());
            driver.step(&mut txn).await;
            if calls > 1 {
                compare(&txn.snapshot(), &driver.plain, &mut rng).await;
                if rng.u8(..6) == 0 {
                    txn.roll_back_to(savepoint);
                    driver.plain = before;
                }
            }
        }
        let version = txn.commit().await.unwrap().version;
        compare(&table.snapshot().await.unwrap(), &driver.plain, &mut rng).await;
        driver.versions.entry(version).or_insert_with(|| driver.plain.clone());
    }

    let reopened = Database::new(storage).table("t").await.unwrap();
    for (&version, plain) in &driver.versions {
        compare(&reopened.snapshot_at(version).await.unwrap(), plain, &mut rng).await;
    }
    feed::check(&reopened, &driver.versions, &mut rng).await;
    assert_eq!(reopened.verify().await.unwrap().problems, [""; 0]);
    table.vacuum(std::time::Duration::ZERO).await.unwrap();
    compare(&reopened.snapshot().await.unwrap(), &driver.plain, &mut rng).await;
}

fn schema_of(plain: &Plain) -> Schema {
    let field = |column: &Column| Field::new(&column.name, column.data_type.clone(), column.name != "id");
    Schema::new(plain.columns.iter().map(field).collect::<Vec<_>>())
}

async fn compare(snapshot: &Snapshot, plain: &Plain, rng: &mut Rng) {
    assert_eq!(*snapshot.schema(), schema_of(plain), "{snapshot:?}");
    let all = rows_of(&snapshot.scan().collect().await.unwrap());
    let mut expected: Vec<_> = plain.rows.iter().map(|row| row.cells.clone()).collect();
    let mut actual = all.clone();
    if !plain.ordered {
        expected.sort();
        actual.sort();
    }
    assert_eq!(actual, expected, "{snapshot:?}");
    assert_eq!(snapshot.scan().count().await.unwrap(), all.len() as u64);

    for condition in [Condition::All, Condition::random(rng, plain), Condition::random(rng, plain)] {
        let columns: Vec<_> = (0..rng.u8(1..4)).map(|_| rng.usize(..plain.columns.len())).collect();
        let project = |row: &Vec<_>| columns.iter().map(|&column| row[column]).collect::<Vec<_>>();
        let scan = snapshot.scan().columns(columns.iter().map(|&column| &plain.columns[column].name));
        let scan = scan.filter(condition.filter(plain));
        let expected: Vec<_> = all.iter().filter(|row| condition.holds(row)).map(project).collect();
        let about = format!("{snapshot:?}, {condition:?}");
        if matches!(condition, Condition::All) {
            let indices: Vec<_> = (0..all.len().min(6)).map(|_| rng.u64(..all.len() as u64)).collect();
            let taken: Vec<_> = indices.iter().map(|&index| project(&all[index as usize])).collect();
            assert_eq!(rows_of(&scan.take(&indices).await.unwrap()), taken, "{about}");
        } else if rng.bool() {
            assert_eq!(rows_of(&scan.collect().await.unwrap()), expected, "{about}");
            assert_eq!(scan.count().await.unwrap(), expected.len() as u64, "{about}");
            continue;
        }
        let limit = rng.usize(..=2 * expected.len());
        let first = scan.limit(limit).batch_size(rng.usize(1..50)).collect().await.unwrap();
        assert_eq!(rows_of(&first), expected[..limit.min(expected.len())], "{about}");
    }
}

#[tokio::test]
async fn a_column_restore_follows_a_rewrite_from_before_a_replace() {
    let rows = batch([("v", ints(0..3))]);
    let fixture = Fixture::with(rows.clone(), &[], Options::default()).await;
    let table = &fixture.table;
    commit!(table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    let rewritten = table.update(&[("v", constant(9))], &Filter::ALL).await.unwrap().version;
    commit!(table, overwrite(rows.clone(), &Overwrite::Table(rows.schema()))).unwrap();
    let original = commit!(table, restore(1)).unwrap().version;
    commit!(table, restore(rewritten)).unwrap();
    commit!(table, restore_columns(original, &["v"], &Filter::ALL)).unwrap();
    assert_eq!(column(fixture.scan().await, "v").await, ["0", "1", "2"]);
}
