//! Writes to a table of four integer columns, each beside what it does to a vector of rows.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::kernels::numeric::add;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use async_trait::async_trait;
use futures::future::BoxFuture;
use tarsia::{
    Change, Commit, Filter, NewColumn, NewValue, Optimize, Overwrite, PartitionBy, ROW_ID, Result, Snapshot,
    Table, TableSpec, Transaction, col, computed,
};
use tarsia_tests::intercept::{Call, Fate, Hook};

use crate::memory::{Memory, database};

pub const NAMES: [&str; 4] = ["id", "p", "a", "b"];
pub const ID: usize = 0;
pub const P: usize = 1;
pub const A: usize = 2;
pub const B: usize = 3;

pub type Row = [i64; 4];

/// Rows that alternate between the partitions 0 and 1.
pub fn rows(ids: Range<i64>) -> Vec<Row> {
    ids.map(|id| [id, id % 2, id, 100 + id]).collect()
}

pub fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn batch(rows: &[Row]) -> RecordBatch {
    let column = |index: usize| (NAMES[index], integers(rows.iter().map(|row| row[index])));
    RecordBatch::try_from_iter((0..4).map(column)).unwrap()
}

pub fn spec(partitioned: bool) -> TableSpec {
    let mut spec = TableSpec::new("t", &batch(&[]).schema());
    spec.partition_by.extend(partitioned.then(|| PartitionBy::Value("p".into())));
    spec
}

/// A table with `rows(0..12)` at version 1.
pub async fn sample(partitioned: bool) -> (Memory, Table) {
    let memory = Memory::default();
    let table = database(memory.clone()).create_table(&spec(partitioned)).await.unwrap();
    table.append(batch(&rows(0..12))).await.unwrap();
    (memory, table)
}

/// The rows, sorted.
pub async fn read(snapshot: &Snapshot) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    for batch in snapshot.scan().columns(NAMES).collect().await? {
        let cell = |row, column| batch.column(column).as_primitive::<Int64Type>().value(row);
        rows.extend((0..batch.num_rows()).map(|row| [ID, P, A, B].map(|column| cell(row, column))));
    }
    rows.sort();
    Ok(rows)
}

pub async fn latest(table: &Table) -> Vec<Row> {
    read(&table.snapshot().await.unwrap()).await.unwrap()
}

/// The id and address of each row that passes.
pub async fn addresses(snapshot: &Snapshot, filter: Filter) -> Result<Vec<(i64, u64)>> {
    let mut found = Vec::new();
    for batch in snapshot.scan().columns(["id", ROW_ID]).filter(filter).collect().await? {
        let (ids, addresses) =
            (batch.column(0).as_primitive::<Int64Type>(), batch.column(1).as_primitive::<UInt64Type>());
        found.extend(ids.values().iter().copied().zip(addresses.values().iter().copied()));
    }
    Ok(found)
}

pub fn set_at(addresses: Vec<u64>, column: usize, value: i64) -> Change {
    let values = RecordBatch::try_from_iter([(NAMES[column], integers(vec![value; addresses.len()]))]);
    Change::update(addresses.into(), values.unwrap())
}

#[derive(Clone, Copy, Debug)]
pub enum Where {
    All,
    Is(usize, i64),
    Below(usize, i64),
}

impl Where {
    pub fn filter(self) -> Filter {
        match self {
            Self::All => Filter::ALL,
            Self::Is(column, value) => col(NAMES[column]).eq(value),
            Self::Below(column, value) => col(NAMES[column]).lt(value),
        }
    }

    fn holds(self, row: &Row) -> bool {
        match self {
            Self::All => true,
            Self::Is(column, value) => row[column] == value,
            Self::Below(column, value) => row[column] < value,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Append(Vec<Row>),
    /// Setting `P` in a partitioned table moves the rows.
    Set(usize, i64, Where),
    /// Sets the first column to the second plus 1.
    Bump(usize, usize, Where),
    Delete(Where),
    /// In partition `p`, sets `a` of the row `upsert` or inserts that row, and deletes the row `delete`.
    Merge {
        p: i64,
        upsert: i64,
        a: i64,
        delete: i64,
    },
    Overwrite(i64, Vec<Row>),
    Clone(i64, i64),
    AddColumn(&'static str),
    Optimize(Optimize),
    Restore(u64),
    Tag(String, u64),
    DropTag(String),
}

impl Op {
    pub async fn stage(&self, txn: &mut Transaction) -> Result<()> {
        match *self {
            Self::Append(ref rows) => txn.append(batch(rows)).await,
            Self::Set(column, value, rows) => {
                txn.update(&[(NAMES[column], NewValue::Constant(value.into()))], &rows.filter()).await
            }
            Self::Bump(column, from, rows) => {
                let next =
                    computed(&[NAMES[from]], |batch| Ok(add(batch.column(0), &Int64Array::new_scalar(1))?));
                txn.update(&[(NAMES[column], NewValue::Computed(next))], &rows.filter()).await
            }
            Self::Delete(rows) => txn.delete(&rows.filter()).await,
            Self::Merge { p, upsert, a, delete } => {
                let found = addresses(&txn.snapshot(), Where::Is(P, p).filter()).await?;
                let of = |id| found.iter().filter(|row| row.0 == id).map(|row| row.1).collect::<Vec<_>>();
                let first = match of(upsert) {
                    none if none.is_empty() => Change::Insert(batch(&[[upsert, p, a, 0]])),
                    matched => set_at(matched, A, a),
                };
                let changes = [first, Change::delete(UInt64Array::from(of(delete)))];
                txn.change_rows(futures::stream::iter(changes.map(Ok))).await
            }
            Self::Overwrite(p, ref rows) => {
                txn.overwrite(batch(rows), &Overwrite::Where(Where::Is(P, p).filter())).await
            }
            Self::Clone(from, to) => {
                txn.clone_partition(&[("p", from.into())], &[("p", to.into())], true).await
            }
            Self::AddColumn(name) => {
                txn.add_columns(&[NewColumn::new(name, DataType::Int64).with_default(7i64)])
            }
            Self::Optimize(how) => txn.optimize(how, &Filter::ALL, None).await,
            Self::Restore(version) => txn.restore(version).await,
            Self::Tag(ref name, version) => txn.create_tag(name, Some(version)),
            Self::DropTag(ref name) => txn.drop_tag(name),
        }
    }

    pub async fn run(&self, table: &Table) -> Result<Commit> {
        table.transact(|mut txn| async move { self.stage(&mut txn).await.map(|()| txn) }).await
    }

    /// What the write makes of `rows`. `versions` holds the rows of each earlier version.
    pub fn apply(&self, mut rows: Vec<Row>, versions: &[Vec<Row>]) -> Vec<Row> {
        match *self {
            Self::Append(ref new) => rows.extend(new),
            Self::Set(column, value, only) => {
                rows.iter_mut().filter(|row| only.holds(row)).for_each(|row| row[column] = value)
            }
            Self::Bump(column, from, only) => {
                rows.iter_mut().filter(|row| only.holds(row)).for_each(|row| row[column] = row[from] + 1)
            }
            Self::Delete(only) => rows.retain(|row| !only.holds(row)),
            Self::Merge { p, upsert, a, delete } => {
                rows.retain(|row| row[..2] != [delete, p]);
                if rows.iter_mut().filter(|row| row[..2] == [upsert, p]).map(|row| row[A] = a).count() == 0 {
                    rows.push([upsert, p, a, 0]);
                }
            }
            Self::Overwrite(p, ref new) => {
                rows.retain(|row| row[P] != p);
                rows.extend(new);
            }
            Self::Clone(from, to) => {
                rows.retain(|row| row[P] != to);
                let copies = rows.iter().filter(|row| row[P] == from).map(|&[id, _, a, b]| [id, to, a, b]);
                rows.extend(copies.collect::<Vec<_>>());
            }
            Self::Restore(version) => rows.clone_from(&versions[version as usize]),
            Self::AddColumn(_) | Self::Optimize(_) | Self::Tag(..) | Self::DropTag(_) => {}
        }
        rows.sort();
        rows
    }
}

/// A hook that lets a rival run to its end just before one call.
pub struct Interlude {
    is_cue: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    rival: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Interlude {
    pub fn new(
        is_cue: impl Fn(&Call) -> bool + Send + Sync + 'static,
        rival: impl Future<Output = ()> + Send + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { is_cue: Box::new(is_cue), rival: Mutex::new(Some(Box::pin(rival))) })
    }

    /// When the work is done, and its record is about to be put.
    pub fn before_commit(rival: impl Future<Output = ()> + Send + 'static) -> Arc<Self> {
        Self::new(|call| matches!(call, Call::Put { mode: tarsia::store::Put::IfAbsent, .. }), rival)
    }

    pub fn before_call(number: usize, rival: impl Future<Output = ()> + Send + 'static) -> Arc<Self> {
        let calls = std::sync::atomic::AtomicUsize::new(0);
        Self::new(move |_| calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == number, rival)
    }

    pub fn happened(&self) -> bool {
        self.rival.lock().unwrap().is_none()
    }

    pub fn table(self: &Arc<Self>, memory: &Memory) -> Table {
        memory.hooked(self.clone()).table_unchecked("t").unwrap()
    }
}

impl std::fmt::Debug for Interlude {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Interlude")
    }
}

#[async_trait]
impl Hook for Interlude {
    async fn before(&self, call: Call, _: &str) -> Fate {
        let rival = self.rival.lock().unwrap().take_if(|_| (self.is_cue)(&call));
        if let Some(rival) = rival {
            // In a task of its own, it ends even if the call is abandoned.
            tokio::spawn(rival).await.unwrap();
        }
        Fate::Proceed
    }
}

pub async fn assert_sound(table: &Table) {
    let (report, latest) = (table.verify().await.unwrap(), table.snapshot().await.unwrap());
    assert_eq!((report.problems, report.last_good_version), (vec![], Some(latest.version())));
}
