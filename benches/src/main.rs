//! Times the engine beside the stock `parquet` reader and writer, on the same data.
//!
//! `cargo run --release --bin engine-bench -- [ROWS [JOB]]`, where JOB is a part of a job's name.
//! Every run opens the table anew, with checksums and fsync on. Scans keep all their batches.

mod data;
mod stock;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Float32Array, RecordBatch};
use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use data::TEN_COLUMNS;
use tarsia::{Database, Filter, NewColumn, NewValue, Scan, Table, TableSpec, col, computed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const RUNS: usize = 15;

/// What a job made: bytes that it wrote, or batches, which are freed outside the timing.
enum Made {
    Bytes(u64),
    Rows(Vec<RecordBatch>),
}

/// Prints the median time of a job, unless its name was not asked for.
async fn time(name: &str, runs: usize, mut job: impl AsyncFnMut(usize) -> Result<Made>) -> Result<()> {
    if std::env::args().nth(2).is_some_and(|wanted| !name.contains(&wanted)) {
        return Ok(());
    }
    let mut results = Vec::new();
    for run in 0..runs {
        let start = Instant::now();
        let made = job(run).await?;
        results.push((
            start.elapsed(),
            match made {
                Made::Bytes(bytes) => format!("{bytes} bytes"),
                Made::Rows(batches) => {
                    format!("{} rows", batches.iter().map(RecordBatch::num_rows).sum::<usize>())
                }
            },
        ));
    }
    results.sort();
    let (median, made) = &results[runs / 2];
    println!("| {name:<48} | {:>8.2} | {made:>18} |", median.as_secs_f64() * 1000.0);
    Ok(())
}

fn open(folder: &Path, name: &str) -> Result<Table> {
    Ok(Database::open(&folder.to_string_lossy())?.table_unchecked(name)?)
}

async fn load(folder: &Path, name: &str, rows: &RecordBatch) -> Result<u64> {
    let (database, spec) = (Database::open(&folder.to_string_lossy())?, TableSpec::new(name, &rows.schema()));
    let fill = |mut txn: tarsia::Transaction| async move { txn.append(rows.clone()).await.map(|()| txn) };
    Ok(database.create_table_with(&spec, fill).await?.bytes_written)
}

async fn scan(folder: &Path, name: &str, narrow: impl Fn(Scan) -> Scan) -> Result<Made> {
    Ok(Made::Rows(narrow(open(folder, name)?.snapshot().await?.scan()).collect().await?))
}

/// Doubles a column in 1% of the rows, which differ from one `round` to the next.
async fn sparse_update(table: &Table, column: &str, round: usize) -> Result<u64> {
    let doubled = computed(&[column], |batch| Ok(numeric::add_wrapping(batch.column(0), batch.column(0))?));
    let chosen = col("float9").gt_eq(round as f32 / 100.0).and(col("float9").lt((round + 1) as f32 / 100.0));
    Ok(table.update(&[(column, NewValue::Computed(doubled))], &chosen).await?.bytes_written)
}

#[tokio::main]
async fn main() -> Result<()> {
    let rows = data::table(std::env::args().nth(1).map_or(Ok(2_000_000), |rows| rows.parse())?)?;
    let scratch = tempfile::tempdir_in(".")?;
    let folder = scratch.path();
    println!("| {:<48} | {:>8} | {:>18} |\n|---|--:|--:|", "job", "ms", "result");
    time("load", 1, async |_| load(folder, "timed", &rows).await.map(Made::Bytes)).await?;
    time("load, stock writer", 1, async |_| stock::write(folder, &rows).map(Made::Bytes)).await?;
    load(folder, "t", &rows).await?;
    if !folder.join("0.parquet").exists() {
        stock::write(folder, &rows)?;
    }
    reads(folder, rows.num_rows()).await?;
    reads_after_updates(folder, &rows).await?;
    writes(folder, &rows).await
}

async fn reads(folder: &Path, rows: usize) -> Result<()> {
    for (what, columns, runs) in [
        ("10 columns", Some(&TEN_COLUMNS[..]), RUNS),
        ("the vector", Some(&["vector"][..]), 5),
        ("all columns", None, 5),
    ] {
        let narrow =
            |scan: Scan| columns.into_iter().fold(scan, |scan, names| scan.columns(names.iter().copied()));
        time(&format!("scan {what}"), runs, async |_| scan(folder, "t", narrow).await).await?;
        time(&format!("scan {what}, stock reader"), runs, async |_| {
            stock::scan(folder, columns).map(Made::Rows)
        })
        .await?;
    }
    let filtered = |scan: Scan| scan.columns(TEN_COLUMNS).filter(col("float9").lt(0.01f32));
    time("filter to 1%, return 10 columns", RUNS, async |_| scan(folder, "t", filtered).await).await?;
    let indices: Vec<_> = (0..1000).map(|_| fastrand::u64(..rows as u64)).collect();
    time("take 1,000 rows, 10 columns", RUNS, async |_| {
        Ok(Made::Rows(open(folder, "t")?.snapshot().await?.scan().columns(TEN_COLUMNS).take(&indices).await?))
    })
    .await
}

async fn reads_after_updates(folder: &Path, rows: &RecordBatch) -> Result<()> {
    let indices = TEN_COLUMNS.iter().chain(&["float9"]).map(|name| rows.schema().index_of(name));
    let rows = rows.project(&indices.collect::<Result<Vec<_>, _>>()?)?;
    for (name, updated) in [("none", &[][..]), ("one", &TEN_COLUMNS[1..2]), ("seven", &TEN_COLUMNS[1..8])] {
        load(folder, name, &rows).await?;
        for (round, column) in updated.iter().cycle().take(20).enumerate() {
            sparse_update(&open(folder, name)?, column, round).await?;
        }
    }
    load(folder, "thinned", &rows).await?;
    open(folder, "thinned")?.delete(&col("float9").lt(0.03f32)).await?;
    for (name, what) in [
        ("none", "no update"),
        ("one", "20 updates of one"),
        ("seven", "20 updates over seven"),
        ("thinned", "deleting 3%"),
    ] {
        time(&format!("scan 10 columns after {what}"), 4 * RUNS, async |_| {
            scan(folder, name, |scan| scan.columns(TEN_COLUMNS)).await
        })
        .await?;
    }
    Ok(())
}

async fn writes(folder: &Path, rows: &RecordBatch) -> Result<()> {
    time("add and backfill a column", RUNS, async |run| {
        let (name, mut txn) = (format!("new{run}"), open(folder, "t")?.begin().await?);
        let sum =
            computed(&["float0", "float1"], |batch| Ok(numeric::add(batch.column(0), batch.column(1))?));
        txn.add_columns(&[NewColumn::new(&name, DataType::Float32)])?;
        txn.update(&[(&name, NewValue::Computed(sum))], &Filter::ALL).await?;
        Ok(Made::Bytes(txn.commit().await?.bytes_written))
    })
    .await?;
    time("update a scattered 1%", RUNS, async |run| {
        sparse_update(&open(folder, "t")?, "float3", run).await.map(Made::Bytes)
    })
    .await?;
    time("update one row by key", RUNS, async |run| {
        let (value, key) = (
            Arc::new(Float32Array::from(vec![0.5])) as ArrayRef,
            col("id").eq((run * rows.num_rows() / RUNS) as i64),
        );
        Ok(Made::Bytes(
            open(folder, "t")?
                .update(&[("float4", NewValue::Constant(tarsia::Value(value)))], &key)
                .await?
                .bytes_written,
        ))
    })
    .await?;
    let small = rows.slice(0, rows.num_rows().min(100)).project(&(0..100).step_by(10).collect::<Vec<_>>())?;
    time("500 appends of 100 rows and 10 columns", 3, async |run| {
        let name = format!("small{run}");
        let mut bytes = load(folder, &name, &small).await?;
        let table = open(folder, &name)?;
        for _ in 0..500 {
            bytes += table.append(small.clone()).await?.bytes_written;
        }
        Ok(Made::Bytes(bytes))
    })
    .await
}
