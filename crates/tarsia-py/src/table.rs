//! Calls on a table. Each is one call of [`SqlTable`].

use std::collections::BTreeMap;
use std::time::Duration;

use pyo3::prelude::*;
use tarsia::{Commit, Error, Optimize, Version};
use tarsia_sql::{Keyed, Layout, SqlTable};

use crate::backfill::{Function, Request};
use crate::call::run;
use crate::error::{OrRaise, exception};
use crate::export::Batches;
use crate::import::Input;
use crate::process::Owned;
use crate::reader::Reader;
use crate::snapshot::Snapshot;
use crate::source::Source;

type Pairs = Vec<(String, String)>;
/// The fields of `WriteResult`.
pub(crate) type Written = (u64, u64, u64, u64, Vec<String>, u64);
/// The fields of `VacuumResult`.
type Vacuumed = (u64, u64, Vec<String>, u64);
/// The fields of `Verification`.
type Verified = (Vec<String>, Option<u64>, u64, usize, u64);

pub(crate) fn written(commit: Commit) -> Written {
    let Commit { version, rows_matched, rows_changed, rows_unmatched, columns, bytes_written, .. } = commit;
    (version, rows_matched, rows_changed, rows_unmatched, columns, bytes_written)
}

/// A version, as the wrappers name it.
#[derive(FromPyObject)]
enum At {
    Number(u64),
    Tag(String),
    Time { micros: i64 },
}

impl From<At> for Version {
    fn from(at: At) -> Self {
        match at {
            At::Number(number) => Self::Number(number),
            At::Tag(tag) => tag.as_str().into(),
            At::Time { micros } => Self::Time(micros),
        }
    }
}

/// A table's name in a session, with the request id and the parameters of one call.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Table(Owned<SqlTable>);

impl Table {
    pub fn new(table: SqlTable) -> Self {
        Self(Owned::new(table))
    }

    pub fn sql(&self) -> PyResult<&SqlTable> {
        self.0.get().or_raise()
    }
}

/// A change feed, which can be read any number of times.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Changes(Owned<tarsia::ChangeFeed>);

#[pymethods]
impl Changes {
    fn open(&self) -> PyResult<Reader> {
        let feed = self.0.get().or_raise()?;
        Ok(Reader::new(feed.schema().clone(), feed.stream()))
    }
}

fn keyed(source: &Source, on: Pairs, columns: Option<Pairs>) -> Keyed {
    Keyed { rows: source.0.clone(), on, columns }
}

#[pymethods]
impl Table {
    /// Unlike a snapshot, this is not a read of the open transaction.
    fn check_exists(&self, py: Python<'_>) -> PyResult<()> {
        run(py, self.sql()?.handle().or_raise()?.check_exists())
    }

    fn snapshot(&self, py: Python<'_>, version: Option<At>) -> PyResult<Snapshot> {
        let table = self.sql()?;
        Ok(Snapshot::new(table.clone(), run(py, table.snapshot(version.map(Into::into)))?))
    }

    fn history(&self, py: Python<'_>) -> PyResult<Batches> {
        run(py, self.sql()?.history()).map(Into::into)
    }

    fn create(
        &self,
        py: Python<'_>,
        rows: &Input,
        partition_by: Vec<String>,
        cluster_by: Vec<String>,
        properties: BTreeMap<String, String>,
        replace: bool,
    ) -> PyResult<Written> {
        let layout = Layout { partition_by, cluster_by, properties };
        rows.feed(py, self.sql()?.create(&rows.schema, rows.data.clone(), &layout, replace)).map(written)
    }

    fn check_partition_spec(&self, py: Python<'_>, parts: Vec<String>) -> PyResult<()> {
        run(py, self.sql()?.check_partition_spec(&parts))
    }

    fn append(&self, py: Python<'_>, rows: &Input) -> PyResult<Written> {
        rows.feed(py, self.sql()?.append(rows.data.clone())).map(written)
    }

    fn overwrite(
        &self,
        py: Python<'_>,
        rows: &Input,
        filter: Option<&str>,
        replace_schema: bool,
    ) -> PyResult<Written> {
        let schema = replace_schema.then(|| rows.schema.clone());
        rows.feed(py, self.sql()?.overwrite(rows.data.clone(), filter, schema)).map(written)
    }

    fn delete(&self, py: Python<'_>, filter: &str) -> PyResult<Written> {
        run(py, self.sql()?.delete(filter)).map(written)
    }

    fn update(&self, py: Python<'_>, values: Pairs, filter: Option<&str>) -> PyResult<Written> {
        run(py, self.sql()?.update(&values, filter)).map(written)
    }

    fn add_columns(&self, py: Python<'_>, values: Pairs, generated: bool) -> PyResult<Written> {
        match generated {
            true => run(py, self.sql()?.add_generated_columns(&values)).map(written),
            false => run(py, self.sql()?.add_columns(&values)).map(written),
        }
    }

    fn backfill(&self, py: Python<'_>, request: Request<'_>, function: Py<PyAny>) -> PyResult<Written> {
        let spec = request.bind(py, self.sql()?)?;
        let mut function = Function::new(function, request.columns(py, self.sql()?)?);
        let table = self.sql()?.handle().or_raise()?;
        let outcome = run(py, table.backfill(&spec, |inputs| function.call(inputs)));
        function.explain(outcome).map(written)
    }

    fn changes(
        &self,
        py: Python<'_>,
        after: Option<u64>,
        to: Option<u64>,
        columns: Option<Vec<String>>,
    ) -> PyResult<Changes> {
        let names: Option<Vec<_>> = columns.as_ref().map(|names| names.iter().map(String::as_str).collect());
        Ok(Changes(Owned::new(run(
            py,
            self.sql()?.handle().or_raise()?.changes(after, to, names.as_deref()),
        )?)))
    }

    fn add_columns_from(
        &self,
        py: Python<'_>,
        rows: &Source,
        on: Pairs,
        columns: Option<Pairs>,
    ) -> PyResult<Written> {
        run(py, self.sql()?.add_columns_from(keyed(rows, on, columns))).map(written)
    }

    fn update_from(
        &self,
        py: Python<'_>,
        rows: &Source,
        on: Pairs,
        columns: Option<Pairs>,
    ) -> PyResult<Written> {
        run(py, self.sql()?.update_from(keyed(rows, on, columns))).map(written)
    }

    fn upsert(&self, py: Python<'_>, rows: &Source, on: Pairs, columns: Option<Pairs>) -> PyResult<Written> {
        run(py, self.sql()?.upsert(keyed(rows, on, columns))).map(written)
    }

    fn drop_columns(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Written> {
        run(py, self.sql()?.drop_columns(&names)).map(written)
    }

    fn rename_column(&self, py: Python<'_>, name: &str, new_name: &str) -> PyResult<Written> {
        run(py, self.sql()?.rename_column(name, new_name)).map(written)
    }

    fn create_tag(&self, py: Python<'_>, name: &str, version: Option<At>) -> PyResult<Written> {
        run(py, self.sql()?.create_tag(name, version.map(Into::into))).map(written)
    }

    fn drop_tag(&self, py: Python<'_>, name: &str) -> PyResult<Written> {
        run(py, self.sql()?.drop_tag(name)).map(written)
    }

    fn restore(
        &self,
        py: Python<'_>,
        version: At,
        columns: Vec<String>,
        filter: Option<&str>,
    ) -> PyResult<Written> {
        run(py, self.sql()?.restore(version.into(), &columns, filter)).map(written)
    }

    fn optimize(&self, py: Python<'_>, mode: &str, filter: Option<&str>) -> PyResult<Written> {
        let how = match mode {
            "auto" => Optimize::Auto,
            "columns" => Optimize::Columns,
            "full" => Optimize::Full,
            _ => {
                let message = format!(r#"the mode is "auto", "columns" or "full", not {mode:?}"#);
                return Err(exception(Error::invalid(message)));
            }
        };
        run(py, self.sql()?.optimize(how, filter)).map(written)
    }

    fn vacuum(&self, py: Python<'_>, retain: Duration, dry_run: bool) -> PyResult<Vacuumed> {
        let done = run(py, self.sql()?.vacuum(retain, dry_run))?;
        let bytes = done.bytes();
        Ok((done.version, done.oldest_version, done.files.into_iter().map(|(path, _)| path).collect(), bytes))
    }

    fn verify(&self, py: Python<'_>) -> PyResult<Verified> {
        let found = run(py, self.sql()?.handle().or_raise()?.verify())?;
        Ok((found.problems, found.last_good_version, found.versions, found.files, found.bytes))
    }
}
