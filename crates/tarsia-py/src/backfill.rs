//! Backfills by a Python function.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Fields};
use pyo3::prelude::*;
use tarsia::cast::check_extension;
use tarsia::{Backfill, Error};
use tarsia_sql::SqlTable;

use crate::call::{in_python, run};
use crate::export::Batches;
use crate::import::batches;

/// The arguments of `Table.backfill`.
#[derive(FromPyObject)]
pub(crate) struct Request<'py> {
    /// A batch without rows, whose columns are the outputs. One of the null type has no type yet.
    outputs: Bound<'py, PyAny>,
    inputs: Vec<String>,
    filter: Option<String>,
    recompute: bool,
    batch_size: Option<usize>,
    commit_rows: Option<usize>,
}

impl Request<'_> {
    /// The outputs, as the table has them if it does.
    pub fn columns(&self, py: Python<'_>, table: &SqlTable) -> PyResult<Fields> {
        let (outputs, _) = batches(&self.outputs)?;
        let snapshot = run(py, async { table.handle()?.snapshot().await })?;
        let column =
            |output: &FieldRef| snapshot.column(output.name()).map_or_else(|_| output.clone(), Into::into);
        Ok(outputs.fields.iter().map(column).collect())
    }

    pub fn bind(&self, py: Python<'_>, table: &SqlTable) -> PyResult<Backfill> {
        let (mut spec, (outputs, _)) = (Backfill::new(&[], &[]), batches(&self.outputs)?);
        let typed = outputs.fields.iter().map(|field| {
            (field.name().clone(), Some(field.data_type().clone()).filter(|given| !given.is_null()))
        });
        (spec.outputs, spec.inputs, spec.recompute) = (typed.collect(), self.inputs.clone(), self.recompute);
        spec.batch_rows = self.batch_size.unwrap_or(spec.batch_rows);
        spec.commit_rows = self.commit_rows.unwrap_or(spec.commit_rows);
        run(py, table.bind_backfill(spec, self.filter.as_deref()))
    }
}

/// A Python function that takes [`Batches`], and returns a batch of the outputs.
pub(crate) struct Function {
    function: Py<PyAny>,
    /// The engine sees only arrays, so their extension types are checked against these here.
    columns: Fields,
    /// The engine's errors cannot carry what the function raised.
    raised: Option<PyErr>,
}

impl Function {
    pub fn new(function: Py<PyAny>, columns: Fields) -> Self {
        Self { function, columns, raised: None }
    }

    pub fn call(&mut self, inputs: &RecordBatch) -> tarsia::Result<Vec<ArrayRef>> {
        match in_python(|py| batches(&self.function.bind(py).call1((Batches::from(inputs.clone()),))?)) {
            Some(Ok((schema, outputs))) => {
                schema
                    .fields
                    .iter()
                    .zip(&self.columns)
                    .try_for_each(|(given, column)| check_extension(given, column))?;
                Ok(outputs[0].columns().to_vec())
            }
            failed => {
                self.raised = failed.and_then(Result::err);
                Err(Error::invalid("the backfill's function failed"))
            }
        }
    }

    /// The outcome of work that called the function, with its own exception if it raised one.
    pub fn explain<T>(self, outcome: PyResult<T>) -> PyResult<T> {
        outcome.map_err(|error| self.raised.unwrap_or(error))
    }
}
