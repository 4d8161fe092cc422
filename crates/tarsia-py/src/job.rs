//! Writes and backfills that many processes share. What passes between them is JSON, as bytes.

use arrow::datatypes::SchemaRef;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarsia::{Error, JobMode, JobSpec, Result, Staged};
use tarsia_sql::Layout;

use crate::backfill::{Function, Request};
use crate::call::run;
use crate::connection::Connection;
use crate::error::OrRaise;
use crate::export::Batches;
use crate::import::batches;
use crate::process::Owned;
use crate::table::{Table, Written, written};

fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(message).map_err(|error| Error::invalid(error.to_string()))
}

fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    serde_json::from_slice(message).map_err(|error| {
        Error::invalid(format!("a job's message cannot be read; do all workers run the same Tarsia? {error}"))
    })
}

fn decode_all(messages: &[PyBackedBytes]) -> Result<Vec<Staged>> {
    messages.iter().map(|message| decode(message)).collect()
}

/// The fields of `_distributed.Spec`.
#[derive(FromPyObject)]
struct Spec<'py> {
    mode: String,
    /// A batch without rows, as is `add_columns`.
    schema: Option<Bound<'py, PyAny>>,
    partition_by: Vec<String>,
    add_columns: Option<Bound<'py, PyAny>>,
    keys: Vec<String>,
    read_version: Option<u64>,
    request_id: Option<String>,
}

impl Spec<'_> {
    fn bind(self, table: &str) -> PyResult<JobSpec> {
        let schema = |batch: Option<Bound<'_, PyAny>>| -> PyResult<Option<SchemaRef>> {
            batch.map(|batch| Ok(batches(&batch)?.0)).transpose()
        };
        let mut spec = JobSpec::new(match self.mode.as_str() {
            "create" => JobMode::Create,
            "append" => JobMode::Append,
            "fill" => JobMode::Fill,
            "overwrite" => JobMode::Overwrite,
            "overwrite_partitions" => JobMode::OverwritePartitions,
            "replace" => JobMode::Replace,
            "update" => JobMode::Update,
            other => return Err(Error::invalid(format!("a job has no mode {other:?}"))).or_raise(),
        });
        let layout = Layout { partition_by: self.partition_by, ..Layout::default() };
        spec.table = schema(self.schema)?.map(|schema| layout.spec(table, &schema));
        for added in schema(self.add_columns)?.iter().flat_map(|schema| schema.fields()) {
            spec.add_columns.push(added.as_ref().clone().with_nullable(true).into());
        }
        (spec.keys, spec.read_version, spec.request_id) = (self.keys, self.read_version, self.request_id);
        Ok(spec)
    }
}

/// This process's part in a [`tarsia::Job`].
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Job {
    table: String,
    job: Owned<tarsia::Job>,
}

#[pymethods]
impl Job {
    /// Returns the plan.
    #[staticmethod]
    fn plan(py: Python<'_>, table: &Table, spec: Spec<'_>) -> PyResult<Vec<u8>> {
        let table = table.sql()?.handle().or_raise()?;
        let spec = spec.bind(table.name())?;
        encode(run(py, table.plan_job(&spec))?.plan()).or_raise()
    }

    #[new]
    fn new(table: &Table, plan: &[u8]) -> PyResult<Self> {
        let table = table.sql()?.handle().or_raise()?;
        Ok(Self { table: table.name().into(), job: Owned::new(table.join_job(decode(plan).or_raise()?)) })
    }

    fn schema(&self) -> PyResult<Batches> {
        Ok(self.job.get().or_raise()?.schema().into())
    }

    /// Makes the connection's writes a task, until [`Self::stage`].
    fn begin(&self, py: Python<'_>, connection: &Connection) -> PyResult<()> {
        let session = connection.session()?;
        run(py, async { session.lend(&self.table, self.job.get()?.begin().await?) })
    }

    fn stage(&self, py: Python<'_>, connection: &Connection) -> PyResult<Vec<u8>> {
        let session = connection.session()?;
        run(py, async { encode(&self.job.get()?.stage(session.take_back(&self.table)?)?) })
    }

    fn regroup(&self, py: Python<'_>, staged: Vec<PyBackedBytes>) -> PyResult<(Vec<u8>, Vec<Vec<u8>>)> {
        run(py, async {
            let (ready, merges) = self.job.get()?.regroup(decode_all(&staged)?).await?;
            Ok((encode(&ready)?, merges.iter().map(encode).collect::<Result<_>>()?))
        })
    }

    fn merge(&self, py: Python<'_>, part: &[u8]) -> PyResult<Vec<u8>> {
        run(py, async { encode(&self.job.get()?.merge(decode(part)?).await?) })
    }

    fn commit(&self, py: Python<'_>, staged: Vec<PyBackedBytes>) -> PyResult<Written> {
        run(py, async { self.job.get()?.commit(decode_all(&staged)?).await }).map(written)
    }
}

/// A [`tarsia::BackfillJob`].
#[pyclass(module = "tarsia._native")]
pub(crate) struct BackfillJob(Owned<tarsia::BackfillJob>);

#[pymethods]
impl BackfillJob {
    #[new]
    fn new(py: Python<'_>, table: &Table, request: Request<'_>, workers: usize) -> PyResult<Self> {
        let (spec, table) = (request.bind(py, table.sql()?)?, table.sql()?.handle().or_raise()?);
        Ok(Self(Owned::new(tarsia::BackfillJob::new(table, spec, workers).or_raise()?)))
    }

    fn is_done(&self) -> PyResult<bool> {
        Ok(self.0.get().or_raise()?.is_done())
    }

    fn total(&self) -> PyResult<Written> {
        Ok(written(self.0.get().or_raise()?.total().clone()))
    }

    fn tasks(&mut self, py: Python<'_>, idle: usize) -> PyResult<Vec<Vec<u8>>> {
        run(py, async { self.0.get_mut()?.tasks(idle).await?.iter().map(encode).collect() })
    }

    fn accept(&mut self, outcome: &[u8]) -> PyResult<()> {
        self.0.get_mut().and_then(|job| job.accept(decode(outcome)?)).or_raise()
    }

    fn commit_if_due(&mut self, py: Python<'_>) -> PyResult<()> {
        run(py, self.0.get_mut().or_raise()?.commit_if_due())
    }

    fn commit(&mut self, py: Python<'_>) -> PyResult<()> {
        run(py, self.0.get_mut().or_raise()?.commit())
    }
}

/// A [`tarsia::BackfillWorker`].
#[pyclass(module = "tarsia._native")]
pub(crate) struct BackfillWorker(Owned<tarsia::BackfillWorker>, arrow::datatypes::Fields);

#[pymethods]
impl BackfillWorker {
    #[new]
    fn new(py: Python<'_>, table: &Table, request: Request<'_>) -> PyResult<Self> {
        let (spec, handle) = (request.bind(py, table.sql()?)?, table.sql()?.handle().or_raise()?);
        Ok(Self(Owned::new(tarsia::BackfillWorker::new(handle, spec)), request.columns(py, table.sql()?)?))
    }

    fn run(&mut self, py: Python<'_>, task: &[u8], function: Py<PyAny>) -> PyResult<Vec<u8>> {
        let mut function = Function::new(function, self.1.clone());
        let outcome = run(py, async {
            encode(&self.0.get_mut()?.run(decode(task)?, |inputs| function.call(inputs)).await?)
        });
        function.explain(outcome)
    }
}
