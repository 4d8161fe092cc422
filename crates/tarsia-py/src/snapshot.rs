//! Reading one version of a table.

use std::collections::BTreeMap;

use futures::StreamExt;
use pyo3::prelude::*;
use tarsia::Filter;
use tarsia_sql::SqlTable;

use crate::call::run;
use crate::error::OrRaise;
use crate::export::Batches;
use crate::import::parameters;
use crate::process::Owned;
use crate::reader::Reader;

/// One version of a table.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Snapshot(Owned<(SqlTable, tarsia::Snapshot)>);

impl Snapshot {
    pub fn new(table: SqlTable, snapshot: tarsia::Snapshot) -> Self {
        Self(Owned::new((table, snapshot)))
    }

    fn engine(&self) -> PyResult<&tarsia::Snapshot> {
        Ok(&self.0.get().or_raise()?.1)
    }
}

#[pymethods]
impl Snapshot {
    fn version(&self) -> PyResult<u64> {
        Ok(self.engine()?.version())
    }

    fn schema(&self) -> PyResult<Batches> {
        Ok(self.engine()?.schema().into())
    }

    fn tags(&self) -> PyResult<BTreeMap<String, u64>> {
        Ok(self.engine()?.tags().clone())
    }

    fn properties(&self) -> PyResult<BTreeMap<String, String>> {
        Ok(self.engine()?.properties().clone())
    }

    fn partition_by(&self) -> PyResult<Vec<String>> {
        Ok(self.engine()?.partition_by().iter().map(ToString::to_string).collect())
    }

    fn files(&self) -> PyResult<Batches> {
        SqlTable::files(self.engine()?).map(Into::into).or_raise()
    }

    fn pending_rows(&self, py: Python<'_>, column: &str) -> PyResult<Option<u64>> {
        run(py, self.engine()?.pending_rows(column))
    }

    fn describe(&self, py: Python<'_>, most_columns: Option<usize>) -> PyResult<String> {
        let (table, snapshot) = self.0.get().or_raise()?;
        run(py, tarsia_cli::describe(&table.handle().or_raise()?, snapshot, most_columns))
    }

    fn allows_full_scan(&self) -> PyResult<bool> {
        Ok(self.engine()?.check_required_filter(&Filter::ALL).is_ok())
    }

    fn with_full_scan(&self, allowed: bool) -> PyResult<Self> {
        let (table, snapshot) = self.0.get().or_raise()?.clone();
        Ok(Self::new(table, snapshot.allow_full_scan(allowed)))
    }

    fn scan(
        &self,
        py: Python<'_>,
        columns: Option<Vec<String>>,
        filter: Option<&str>,
        params: Option<Bound<'_, PyAny>>,
        batch_size: Option<usize>,
        limit: Option<usize>,
    ) -> PyResult<Scan> {
        let (table, snapshot) = self.0.get().or_raise()?;
        let mut scan = snapshot.scan();
        if let Some(columns) = columns {
            scan = scan.columns(columns);
            // A wrong name is reported by the call that gave it.
            scan.schema().or_raise()?;
        }
        if let Some(filter) = filter {
            scan = scan.filter(run(py, table.filter(snapshot, filter, &parameters(params)?))?);
        }
        if let Some(rows) = batch_size {
            scan = scan.batch_size(rows);
        }
        if let Some(rows) = limit {
            scan = scan.limit(rows);
        }
        Ok(Scan(Owned::new(scan)))
    }
}

/// A read that can run any number of times.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Scan(Owned<tarsia::Scan>);

#[pymethods]
impl Scan {
    fn schema(&self) -> PyResult<Batches> {
        self.0.get().and_then(tarsia::Scan::schema).map(Into::into).or_raise()
    }

    fn open(&self, py: Python<'_>) -> PyResult<Reader> {
        let batches = run(py, async { self.0.get()?.stream() })?;
        Ok(Reader::new(batches.schema().clone(), batches.boxed()))
    }

    fn mixed(&self, seed: Option<u64>, shard: Option<(usize, usize)>) -> PyResult<Self> {
        let scan = seed.into_iter().fold(self.0.get().or_raise()?.clone(), tarsia::Scan::shuffle);
        Ok(Self(Owned::new(shard.into_iter().fold(scan, |scan, (rank, count)| scan.shard(rank, count)))))
    }

    /// The most rows and stored bytes that it reads.
    fn estimate(&self) -> PyResult<(u64, u64)> {
        let estimate = self.0.get().and_then(tarsia::Scan::estimate).or_raise()?;
        Ok((estimate.rows, estimate.bytes))
    }

    /// Each part's first address, its end, the most rows in it, and whether that number is exact.
    fn splits(&self, count: usize, least_rows: u32) -> PyResult<Vec<(u64, u64, u64, bool)>> {
        let splits = self.0.get().and_then(|scan| scan.splits(count, least_rows)).or_raise()?;
        Ok(splits
            .iter()
            .map(|split| (split.addresses.start, split.addresses.end, split.rows, split.exact))
            .collect())
    }

    fn within(&self, start: u64, end: u64) -> PyResult<Self> {
        Ok(Self(Owned::new(self.0.get().or_raise()?.clone().within(&(start..end)).or_raise()?)))
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        run(py, self.0.get().or_raise()?.count())
    }

    fn take(&self, py: Python<'_>, indices: Vec<u64>) -> PyResult<Batches> {
        let batches = run(py, self.0.get().or_raise()?.take(&indices))?;
        Ok(Batches { schema: batches[0].schema(), batches })
    }
}
