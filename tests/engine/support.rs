//! What the tests share.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tarsia::object_store::memory::InMemory;
use tarsia::store::{Objects, Storage};
use tarsia::{Database, NewValue, Options, PartitionBy, ROW_ID, Scan, Table, TableSpec, Value};
use tarsia_tests::compiler::Sums;
use tarsia_tests::intercept::{Call, Intercepted, Recorder};

const DATA_FOLDERS: [&str; 4] = ["t/base", "t/layers", "t/deletes", "t/moves"];

/// Makes a transaction of one asynchronous call, and commits it.
macro_rules! commit {
    ($table:expr, $($call:tt)*) => {
        async {
            let mut txn = $table.begin().await?;
            match txn.$($call)*.await {
                Ok(()) => txn.commit().await,
                Err(error) => {
                    txn.abort().await;
                    Err(error)
                }
            }
        }
        .await
    };
}
pub(crate) use commit;

pub fn memory() -> Arc<dyn Storage> {
    Arc::new(Objects::new(Arc::new(InMemory::new()), Default::default()))
}

pub fn cut(segment_rows: u32, group_rows: u32) -> Options {
    Options { segment_rows, group_rows, ..Options::default() }
}

/// The table `t` in memory, with its requests recorded.
pub struct Fixture {
    pub table: Table,
    pub storage: Arc<dyn Storage>,
    pub calls: Arc<Recorder>,
}

impl Fixture {
    pub async fn create(spec: &TableSpec, options: Options) -> Self {
        let (storage, calls) = (memory(), Arc::new(Recorder::default()));
        let db = Database::new(Arc::new(Intercepted { inner: storage.clone(), hook: calls.clone() }));
        Self {
            table: db.with_options(options).with_compiler(Arc::new(Sums)).create_table(spec).await.unwrap(),
            storage,
            calls,
        }
    }

    pub async fn with(rows: RecordBatch, partition_by: &[&str], options: Options) -> Self {
        let mut spec = TableSpec::new("t", &rows.schema());
        spec.partition_by = partition_by.iter().map(|&name| PartitionBy::Value(name.into())).collect();
        let fixture = Self::create(&spec, options).await;
        fixture.table.append(rows).await.unwrap();
        fixture
    }

    pub async fn scan(&self) -> Scan {
        self.table.snapshot().await.unwrap().scan()
    }

    /// A scan that knows only what is stored.
    pub async fn reopened(&self) -> Scan {
        Database::new(self.storage.clone()).table("t").await.unwrap().snapshot().await.unwrap().scan()
    }

    /// The data files in the store, needed or not.
    pub async fn files(&self) -> BTreeSet<String> {
        let mut files = BTreeSet::new();
        for folder in DATA_FOLDERS {
            let names = self.storage.list(folder).await.unwrap();
            files.extend(names.into_iter().map(|(name, _)| format!("{folder}/{name}")));
        }
        files
    }

    /// The requests for data files since the last time.
    pub fn data_calls(&self) -> Vec<(Call, String)> {
        let mut calls = self.calls.take();
        calls.retain(|(_, path)| DATA_FOLDERS.iter().any(|folder| path.starts_with(folder)));
        calls
    }

    /// How many rows a scan yields, and which data files it touches.
    pub async fn run(&self, scan: Scan) -> (usize, BTreeSet<String>) {
        self.calls.take();
        let rows = scan.collect().await.unwrap().iter().map(RecordBatch::num_rows).sum();
        (rows, self.data_calls().into_iter().map(|(_, path)| path).collect())
    }
}

/// A batch whose columns are all nullable.
pub fn batch<Name: Into<String>>(columns: impl IntoIterator<Item = (Name, ArrayRef)>) -> RecordBatch {
    let field = |(name, array): (Name, ArrayRef)| (Field::new(name, array.data_type().clone(), true), array);
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().map(field).unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(arrow::array::StringArray::from(values.to_vec()))
}

pub fn cast(array: &ArrayRef, to: &DataType) -> ArrayRef {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).unwrap()
}

pub fn constant(value: impl Into<Value>) -> NewValue {
    NewValue::Constant(value.into())
}

pub fn shown(array: &ArrayRef) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let formatter = ArrayFormatter::try_new(array, &options).unwrap();
    (0..array.len()).map(|row| formatter.value(row).try_to_string().unwrap()).collect()
}

/// One column of a scan, as text.
pub async fn column(scan: Scan, name: &str) -> Vec<String> {
    let batches = scan.columns([name]).collect().await.unwrap();
    batches.iter().flat_map(|batch| shown(batch.column(0))).collect()
}

/// One column of a scan, which has no NULL.
pub async fn numbers(scan: Scan, name: &str) -> Vec<i64> {
    column(scan, name).await.iter().map(|text| text.parse().unwrap()).collect()
}

pub async fn addresses(scan: Scan) -> UInt64Array {
    let batches = scan.columns([ROW_ID]).collect().await.unwrap();
    batches.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>()).collect()
}
