//! Each feature of `benches/compare/breadth/features`, by the engine's own calls where it has them.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::kernels::{length::length, numeric::neg};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use tarsia::{
    Backfill, Change, Commit, Database, Filter, NewColumn, NewValue, Optimize, Overwrite, PartitionBy, Table,
    TableSpec, Transaction, col, computed,
};
use tarsia_sql::{FileOptions, ImportMode, Keyed, Layout, Session, Source};

use crate::{Inputs, Result};

const NARROW: [&str; 3] = ["id", "amount", "payload"];

/// What a feature gave. Batches are freed outside the timing.
pub enum Outcome {
    Rows(Vec<RecordBatch>),
    Count(u64),
    /// The caller looks at the table or the file.
    Written,
}

impl Outcome {
    pub fn answer(&self) -> Option<u64> {
        match self {
            Self::Rows(batches) => Some(batches.iter().map(|batch| batch.num_rows() as u64).sum()),
            Self::Count(count) => Some(*count),
            Self::Written => None,
        }
    }
}

pub async fn run(feature: &str, inputs: &Inputs) -> Result<Outcome> {
    let db = Database::open(&inputs.folder.join("work/db").to_string_lossy())?;
    let table = db.table_unchecked("t")?;
    if let Some(outcome) = read(feature, inputs, &db, &table).await? {
        return Ok(outcome);
    }
    write(feature, inputs, &db, &table).await.map(|()| Outcome::Written)
}

fn one_percent() -> Filter {
    col("bucket").eq(7)
}

async fn read(feature: &str, inputs: &Inputs, db: &Database, t: &Table) -> Result<Option<Outcome>> {
    use Outcome::{Count, Rows};
    let scan = async || t.snapshot().await.map(|snapshot| snapshot.scan());
    Ok(Some(match feature {
        "scan" => Rows(scan().await?.collect().await?),
        "scan 3 columns" | "scan 3 changed columns" | "scan 3 adopted columns" => {
            Rows(scan().await?.columns(NARROW).collect().await?)
        }
        "first 10 rows" => Rows(scan().await?.limit(10).collect().await?),
        "filter to 1%" => Rows(scan().await?.filter(one_percent()).collect().await?),
        "find by key" => Rows(scan().await?.filter(col("id").eq(500_i64)).collect().await?),
        "take 1,000" => Rows(scan().await?.take(&inputs.picks).await?),
        "count" => Count(scan().await?.count().await?),
        "count by text" => Count(scan().await?.filter(col("label").lt("f")).count().await?),
        "group" => {
            let query = "SELECT bucket, sum(amount), max(label) FROM t GROUP BY bucket";
            Rows(Session::new(db.clone()).sql(query).await?.collect().await?)
        }
        "scan a partition" => Rows(scan().await?.filter(col("part").eq(7)).collect().await?),
        "shuffled epoch" => Rows(scan().await?.shuffle(1).batch_size(1024).collect().await?),
        "time travel" => Rows(t.snapshot_at("before").await?.scan().columns(NARROW).collect().await?),
        "change feed" => Rows(t.changes(Some(0), None, None).await?.stream().try_collect().await?),
        "history" => Count(t.history().await?.len() as u64),
        "files" => Count(t.snapshot().await?.files()?.len() as u64),
        "info" => {
            t.byte_usage().await?;
            t.vacuum_dry_run(tarsia_sql::DEFAULT_RETENTION).await?;
            t.vacuum_dry_run(Duration::ZERO).await?;
            let columns = t.snapshot().await?.column_info().await?;
            Count(columns.iter().filter(|column| column.name == "payload").count() as u64)
        }
        "verify" => Count(t.verify().await?.problems.is_empty().into()),
        _ => return Ok(None),
    }))
}

async fn write(feature: &str, inputs: &Inputs, db: &Database, t: &Table) -> Result<()> {
    let sql_table = || Session::new(db.clone()).table("t");
    let negated = || NewValue::Computed(computed(&["amount"], |batch| Ok(neg(batch.column(0))?)));
    let negate = async |t: &Table, filter| t.update(&[("amount", negated())], &filter).await;
    let overwrite = async |rows: &[RecordBatch], what| {
        commit(t, async |txn| txn.overwrite(rows.to_vec(), &what).await).await
    };
    let optimize = async |how| commit(t, async |txn| txn.optimize(how, &Filter::ALL, None).await).await;
    let format = feature.rsplit(' ').next().unwrap_or_default();
    match feature {
        "load" => load(db, &inputs.whole, vec![]).await?,
        "load partitioned" => load(db, &inputs.whole, vec![PartitionBy::Value("part".into())]).await?,
        "append 1%" => t.append(inputs.extra.clone()).await?,
        "overwrite" => overwrite(&inputs.whole, Overwrite::All).await?,
        "overwrite 1%" => overwrite(&inputs.mixed, Overwrite::Where(one_percent())).await?,
        "update one row" => t.update(&[("bucket", constant(-1))], &col("id").eq(500_i64)).await?,
        "update 1%" => negate(t, one_percent()).await?,
        "update a column" => negate(t, Filter::ALL).await?,
        "update 1% by _rowid" => t.change_rows(&negations(t).await?).await?,
        "update 1% by key" => sql_table().update_from(by_id(&inputs.keyed, None)?).await?,
        "update a column by key" => sql_table().update_from(by_id(&inputs.shuffled, None)?).await?,
        "upsert 2%" => sql_table().upsert(by_id(&inputs.mixed, None)?).await?,
        "delete 1%" => t.delete(&one_percent()).await?,
        "transaction" => {
            commit(t, async |txn| {
                txn.delete(&one_percent()).await?;
                txn.append(inputs.mixed.clone()).await
            })
            .await?
        }
        "add a column" => t.add_columns(&[NewColumn::new("x", DataType::Int32).with_default(1)]).await?,
        "add a computed column" => {
            commit(t, async |txn| {
                txn.add_columns(&[NewColumn::new("x", DataType::Float64)])?;
                txn.update(&[("x", negated())], &Filter::ALL).await
            })
            .await?
        }
        "add a column by key" => sql_table().add_columns_from(by_id(&inputs.shuffled, Some("x"))?).await?,
        "add a generated column" => {
            sql_table().add_generated_columns(&[("x".into(), "-CAST(amount AS DOUBLE)".into())]).await?
        }
        "update 1% of its input" => negate(&sql_table().handle()?, one_percent()).await?,
        "backfill" => {
            t.backfill(&Backfill::new(&["x"], &["label"]), |batch| Ok(vec![length(batch.column(0))?])).await?
        }
        "drop a column" => t.alter(|txn| txn.drop_column("payload")).await?,
        "rename a column" => t.alter(|txn| txn.rename_column("amount", "x")).await?,
        "widen a column" => t.alter(|txn| txn.widen_column("bucket", &DataType::Int64)).await?,
        "overwrite a partition" => overwrite(&inputs.extra, Overwrite::WrittenPartitions).await?,
        "move 1% to a partition" => t.update(&[("part", constant(10))], &one_percent()).await?,
        "clone a partition" => {
            let (from, to) = ([("part", 7.into())], [("part", 10.into())]);
            commit(t, async |txn| txn.clone_partition(&from, &to, false).await).await?
        }
        "drop a partition" => commit(t, async |txn| txn.drop_partitions(&col("part").eq(7)).await).await?,
        "tag" => t.alter(|txn| txn.create_tag("x", None)).await?,
        "restore" => commit(t, async |txn| txn.restore(0).await).await?,
        "restore a column" => {
            commit(t, async |txn| txn.restore_columns(0, &["amount"], &Filter::ALL).await).await?
        }
        "optimize" => optimize(Optimize::Auto).await?,
        "optimize columns" => optimize(Optimize::Columns).await?,
        "optimize full" => optimize(Optimize::Full).await?,
        "cluster" => sql_table().optimize(Optimize::Full, None).await?,
        "vacuum" => return Ok(t.vacuum(Duration::ZERO).await.map(drop)?),
        "drop the table" => db.drop_table("t").await?,
        "adopt" => db.adopt("t", &inputs.folder.join("whole.parquet").to_string_lossy()).await?,
        _ if feature.starts_with("import") => {
            let stem = match feature.split(' ').nth(1) {
                Some("1%") => "extra",
                Some("10%") => "tenth",
                _ => "whole",
            };
            let paths = [inputs.folder.join(format!("{stem}.{format}"))];
            let (options, layout) = (FileOptions::default(), Layout::default());
            sql_table().import(&paths, options, ImportMode::Create, &layout).await?.commit
        }
        _ if feature.starts_with("export") => {
            let batches = t.snapshot().await?.scan().stream()?;
            let (schema, path) =
                (Arc::clone(batches.schema()), inputs.folder.join(format!("work/out.{format}")));
            return Ok(tarsia_sql::export(db, schema, batches, &path, None).await.map(drop)?);
        }
        _ => return Err(format!("no feature is called {feature:?}").into()),
    };
    Ok(())
}

async fn commit(
    table: &Table,
    work: impl AsyncFnOnce(&mut Transaction) -> tarsia::Result<()>,
) -> tarsia::Result<Commit> {
    let mut txn = table.begin().await?;
    work(&mut txn).await?;
    txn.commit().await
}

async fn load(db: &Database, rows: &[RecordBatch], partition_by: Vec<PartitionBy>) -> tarsia::Result<Commit> {
    let mut spec = TableSpec::new("t", &rows[0].schema());
    spec.partition_by = partition_by;
    db.create_table_with(&spec, |mut txn| async move { txn.append(rows.to_vec()).await.map(|()| txn) }).await
}

fn constant(value: i32) -> NewValue {
    NewValue::Constant(value.into())
}

/// A source matched on `id`. With `amount_as`, it gives only its amounts, under that name.
fn by_id(rows: &[RecordBatch], amount_as: Option<&str>) -> Result<Keyed> {
    Ok(Keyed {
        rows: Source::new(rows[0].schema(), rows.to_vec())?,
        on: vec![("id".into(), "id".into())],
        columns: amount_as.map(|name| vec![(name.into(), "amount".into())]),
    })
}

async fn negations(table: &Table) -> Result<Vec<Change>> {
    let scan = table.snapshot().await?.scan().columns(["_rowid", "amount"]).filter(one_percent());
    let negation = |batch: &RecordBatch| {
        let values = RecordBatch::try_from_iter([("amount", neg(batch.column(1))?)])?;
        Ok(Change::update(batch.column(0).as_primitive().clone(), values))
    };
    scan.collect().await?.iter().map(negation).collect()
}
