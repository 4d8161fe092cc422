//! A SQL session, and what its statements give back.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use tarsia::{Commit, Database};
use tarsia_sql::{Output, Query, Session};

use crate::call::run;
use crate::error::OrRaise;
use crate::import::parameters;
use crate::process::Owned;
use crate::reader::Reader;
use crate::source::{Source, Spool};
use crate::table::{Table, Written, written};

/// A session.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Connection(Owned<Session>);

impl Connection {
    pub fn session(&self) -> PyResult<&Session> {
        self.0.get().or_raise()
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(
        location: &str,
        storage_options: HashMap<String, String>,
        memory_limit: Option<&str>,
    ) -> PyResult<Self> {
        let session = Session::new(Database::open_with(location, &storage_options).or_raise()?);
        if let Some(limit) = memory_limit {
            session.set("tarsia.memory_limit", limit).or_raise()?;
        }
        Ok(Self(Owned::new(session)))
    }

    fn sql(&self, py: Python<'_>, script: &str, params: Option<Bound<'_, PyAny>>) -> PyResult<Outcome> {
        let kind = match run(py, self.session()?.sql_with(script, &parameters(params)?))? {
            Output::Written(commit) => Kind::Written(commit),
            other => Kind::Rows(Box::new(Owned::new(other.into_query().or_raise()?))),
        };
        Ok(Outcome(kind))
    }

    fn table(
        &self,
        name: &str,
        request_id: Option<String>,
        params: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Table> {
        let table = self.session()?.table(name).with_request_id(request_id);
        Ok(Table::new(table.with_parameters(parameters(params)?)))
    }

    fn adopt(&self, py: Python<'_>, name: &str, location: &str) -> PyResult<()> {
        let session = self.session()?;
        if session.in_transaction() {
            return Err(tarsia::Error::invalid("files cannot be adopted inside a transaction")).or_raise();
        }
        run(py, session.database().adopt(name, location)).map(drop)
    }

    /// Returns the number of rows.
    fn write_file(
        &self,
        py: Python<'_>,
        rows: &Reader,
        path: PathBuf,
        format: Option<&str>,
    ) -> PyResult<u64> {
        let (database, (schema, batches)) = (self.session()?.database(), rows.drain()?);
        Ok(run(py, tarsia_sql::export(&database, schema, batches, &path, format))?.rows)
    }

    fn table_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        run(py, self.session()?.table_names())
    }

    fn register(&self, name: &str, rows: &Source) -> PyResult<()> {
        self.session()?.register(name, rows.0.clone()).or_raise()
    }

    fn spool(&self) -> PyResult<Spool> {
        Ok(Spool(Some(self.session()?.spool())))
    }

    fn unregister(&self, name: &str) -> PyResult<()> {
        self.session()?.unregister(name).or_raise()
    }

    fn allows_full_scan(&self) -> PyResult<bool> {
        Ok(self.session()?.allows_full_scan())
    }

    fn in_transaction(&self) -> PyResult<bool> {
        Ok(self.session()?.in_transaction())
    }

    fn commit(&self, py: Python<'_>, request_id: Option<String>) -> PyResult<Option<Written>> {
        Ok(run(py, self.session()?.commit(request_id))?.map(written))
    }
}

/// What the last statement of a script gave.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Outcome(Kind);

enum Kind {
    Rows(Box<Owned<Query>>),
    /// Few callers read a write's row, so it is made only then.
    Written(Commit),
}

#[pymethods]
impl Outcome {
    fn written(&self) -> Option<Written> {
        if let Kind::Written(commit) = &self.0 { Some(written(commit.clone())) } else { None }
    }

    fn open(&self, py: Python<'_>) -> PyResult<Reader> {
        let (schema, stream) = run(py, async {
            match &self.0 {
                Kind::Rows(query) => query.get()?.stream().await,
                Kind::Written(commit) => Output::Written(commit.clone()).into_query()?.stream().await,
            }
        })?;
        Ok(Reader::new(schema, stream))
    }
}
