//! Embeds the engine, with no SQL: a program needs only the `tarsia` crate.
//!
//! Run it with `cargo run -p tarsia --example embed`.

use std::sync::Arc;

use tarsia::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use tarsia::arrow::compute::kernels::numeric::mul;
use tarsia::arrow::datatypes::DataType;
use tarsia::arrow::util::pretty::print_batches;
use tarsia::{Database, Filter, NewColumn, NewValue, Result, TableSpec, col, computed};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    Ok(tarsia::tokio::runtime::Runtime::new()?.block_on(run())?)
}

async fn run() -> Result<()> {
    // Database::open takes a path, or an s3://, gs:// or az:// URL.
    let db = Database::in_memory();
    let rows = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(0..100_000)) as ArrayRef),
        ("price", Arc::new(Float64Array::from_iter_values((0..100_000).map(|id| f64::from(id).sqrt())))),
    ])?;
    let items = db.create_table(&TableSpec::new("items", &rows.schema())).await?;
    println!("load:     {} bytes", items.append(rows).await?.bytes_written);

    items.add_columns(&[NewColumn::new("gross", DataType::Float64)]).await?;
    let with_tax = computed(&["price"], |batch| Ok(mul(batch.column(0), &Float64Array::new_scalar(1.25))?));
    let backfill = items.update(&[("gross", NewValue::Computed(with_tax))], &Filter::ALL).await?;
    println!("backfill: {} bytes", backfill.bytes_written);

    let update = items.update(&[("gross", NewValue::Constant(0.0.into()))], &col("id").eq(4)).await?;
    println!("one cell: {} bytes", update.bytes_written);

    for version in [backfill.version, update.version] {
        let scan = items.snapshot_at(version).await?.scan().filter(col("id").gt(2)).limit(3);
        println!("version {version}");
        print_batches(&scan.collect().await?)?;
    }
    Ok(())
}
