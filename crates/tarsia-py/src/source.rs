//! Rows that statements can read again and again.

use pyo3::prelude::*;
use tarsia::Error;

use crate::error::{OrRaise, exception};
use crate::import::batches;

/// Rows for a keyed write, or to register.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Source(pub tarsia_sql::Source);

#[pymethods]
impl Source {
    #[new]
    fn new(rows: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (schema, batches) = batches(rows)?;
        tarsia_sql::Source::new(schema, batches).map(Self).or_raise()
    }
}

/// A stream on its way to being a [`Source`].
#[pyclass(module = "tarsia._native")]
pub(crate) struct Spool(pub Option<tarsia_sql::Spool>);

fn finished() -> PyErr {
    exception(Error::invalid("the stream has ended"))
}

#[pymethods]
impl Spool {
    fn push(&mut self, py: Python<'_>, rows: &Bound<'_, PyAny>) -> PyResult<()> {
        let (spool, (_, batches)) = (self.0.as_mut().ok_or_else(finished)?, batches(rows)?);
        py.detach(|| batches.into_iter().try_for_each(|batch| spool.push(batch))).or_raise()
    }

    /// The rows are cast to the schema of `like`.
    fn finish(&mut self, like: &Bound<'_, PyAny>) -> PyResult<Source> {
        self.0.take().ok_or_else(finished)?.finish(batches(like)?.0).map(Source).or_raise()
    }
}
