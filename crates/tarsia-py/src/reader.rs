//! A running scan or query.

use std::sync::Mutex;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tarsia::task::lock;
use tarsia::{Error, Result};

use crate::call::run;

use crate::error::OrRaise;
use crate::export::{Batches, stream_capsule};
use crate::process::{Owned, runtime};

type Stream = BoxStream<'static, Result<RecordBatch>>;

/// Batches that are read when asked for, once.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Reader {
    schema: SchemaRef,
    /// Empty while a call reads it, and once it is used up.
    stream: Mutex<Option<Owned<Stream>>>,
}

impl Reader {
    pub fn new(schema: SchemaRef, stream: Stream) -> Self {
        Self { schema, stream: Mutex::new(Some(Owned::new(stream.fuse().boxed()))) }
    }

    /// All that is left to read.
    pub fn drain(&self) -> PyResult<(SchemaRef, Stream)> {
        let batches = std::mem::replace(self.take()?.get_mut().or_raise()?, futures::stream::empty().boxed());
        Ok((self.schema.clone(), batches))
    }

    fn take(&self) -> PyResult<Owned<Stream>> {
        let stream = lock(&self.stream).take();
        stream
            .ok_or_else(|| Error::invalid("the reader has failed, or another thread is using it"))
            .or_raise()
    }
}

#[pymethods]
impl Reader {
    fn schema(&self) -> Batches {
        self.schema.clone().into()
    }

    fn read_next(&self, py: Python<'_>) -> PyResult<Option<Batches>> {
        let mut stream = self.take()?;
        let batch = run(py, stream.get_mut().or_raise()?.try_next())?;
        *lock(&self.stream) = Some(stream);
        Ok(batch.map(|batch| Batches { schema: self.schema.clone(), batches: vec![batch] }))
    }

    fn read_all(&self, py: Python<'_>) -> PyResult<Batches> {
        let mut stream = self.take()?;
        let batches = run(py, stream.get_mut().or_raise()?.try_collect())?;
        Ok(Batches { schema: self.schema.clone(), batches })
    }

    /// A stream that any thread can read without the GIL.
    fn export<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut stream = self.take()?;
        let mut next = move || {
            let (runtime, stream) = (runtime()?, stream.get_mut()?);
            // The consumer may itself be running on Tokio.
            tokio::task::block_in_place(|| runtime.block_on(stream.try_next()))
        };
        stream_capsule(py, self.schema.clone(), std::iter::from_fn(move || next().transpose()))
    }
}
