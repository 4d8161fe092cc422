//! Handing Arrow data to Python, through the PyCapsule protocol and without copies.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tarsia::{Error, Result};

use crate::error::OrRaise;

/// Rows in memory.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Batches {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }
}

impl From<SchemaRef> for Batches {
    fn from(schema: SchemaRef) -> Self {
        Self { schema, batches: Vec::new() }
    }
}

#[pymethods]
impl Batches {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(self.schema.as_ref()).or_raise()?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep its own schema.
        drop(requested_schema);
        stream_capsule(py, self.schema.clone(), self.batches.clone().into_iter().map(Ok))
    }
}

pub(crate) fn stream_capsule(
    py: Python<'_>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    let declared = schema.clone();
    let batches = batches.map(move |batch| {
        // The message becomes a C string.
        let printable =
            |error: Error| Error::new(error.kind(), error.to_string().replace('\0', "\\0")).into();
        batch.and_then(|batch| checked(&declared, batch)).map_err(printable)
    });
    let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema)));
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}

/// The consumer sees only the stream's schema, and would misread buffers of any other type.
fn checked(schema: &Arc<Schema>, batch: RecordBatch) -> Result<RecordBatch> {
    let same_types = || {
        let mut pairs = schema.fields.iter().zip(batch.columns());
        schema.fields.len() == batch.num_columns()
            && pairs.all(|(field, column)| field.data_type().equals_datatype(column.data_type()))
    };
    if Arc::ptr_eq(schema, batch.schema_ref()) || same_types() {
        return Ok(batch);
    }
    Err(Error::unsupported(format!("a batch has the columns {}, not {schema}", batch.schema_ref())))
}
