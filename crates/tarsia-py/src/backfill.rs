//! Backfills by a Python function.

use arrow::array::RecordBatch;
use pyo3::prelude::*;
use tarsia::{Backfill, Commit, Error};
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
    /// Takes [`Batches`], and returns a batch of the outputs.
    function: Py<PyAny>,
}

impl Request<'_> {
    pub fn run(self, py: Python<'_>, table: &SqlTable) -> PyResult<Commit> {
        let (mut spec, (outputs, _)) = (Backfill::new(&[], &[]), batches(&self.outputs)?);
        let typed = outputs.fields.iter().map(|field| {
            (field.name().clone(), Some(field.data_type().clone()).filter(|given| !given.is_null()))
        });
        (spec.outputs, spec.inputs, spec.recompute) = (typed.collect(), self.inputs, self.recompute);
        spec.batch_rows = self.batch_size.unwrap_or(spec.batch_rows);
        spec.commit_rows = self.commit_rows.unwrap_or(spec.commit_rows);

        // The engine's errors cannot carry what the function raised.
        let (function, mut raised) = (&self.function, None);
        let call = |inputs: &RecordBatch| {
            let returned =
                in_python(|py| batches(&function.bind(py).call1((Batches::from(inputs.clone()),))?));
            match returned {
                Some(Ok((_, outputs))) => Ok(outputs[0].columns().to_vec()),
                failed => {
                    raised = failed.and_then(Result::err);
                    Err(Error::invalid("the backfill's function failed"))
                }
            }
        };
        let outcome = run(py, table.backfill(spec, self.filter.as_deref(), call));
        outcome.map_err(|error| raised.unwrap_or(error))
    }
}
