//! Taking Arrow data from Python, through the PyCapsule protocol and without copies.

use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::ffi_stream::RecordBatchStreamReader;
use futures::{StreamExt, TryStreamExt, stream};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator};
use tarsia::task::lock;
use tarsia::{Data, Error};
use tarsia_sql::Parameters;
use tarsia_sql::datafusion::common::ScalarValue;

use crate::call::{in_python, run};
use crate::error::{OrRaise, exception};

/// Rows for one write: a pyarrow table or batch, and perhaps an iterator of more.
#[pyclass(frozen, module = "tarsia._native")]
pub(crate) struct Input {
    pub schema: SchemaRef,
    pub data: Data,
    /// What the iterator raised. The engine's errors cannot carry it.
    raised: Arc<Mutex<Option<PyErr>>>,
}

#[pymethods]
impl Input {
    #[new]
    #[pyo3(signature = (first=None, rest=None))]
    fn new(first: Option<Bound<'_, PyAny>>, rest: Option<Py<PyIterator>>) -> PyResult<Self> {
        let nothing = || Ok((Arc::new(Schema::empty()), Vec::new()));
        let (schema, batches) = first.as_ref().map_or_else(nothing, batches)?;
        let raised = Arc::<Mutex<_>>::default();
        let data = match rest {
            None => batches.into(),
            Some(rest) => {
                let parts = stream::iter([Ok(batches)]).chain(pull(rest, raised.clone()));
                Data::stream(parts.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten())
            }
        };
        Ok(Self { schema, data, raised })
    }
}

impl Input {
    /// Runs a call that reads these rows.
    pub fn feed<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Future<Output = tarsia::Result<T>> + Send,
    ) -> PyResult<T> {
        run(py, call).map_err(|error| lock(&self.raised).take().unwrap_or(error))
    }
}

/// Advances the iterator where the write is polled, which is the caller's own thread: that is
/// where its cursors and context variables work, and where Ctrl-C arrives.
fn pull(
    iterator: Py<PyIterator>,
    raised: Arc<Mutex<Option<PyErr>>>,
) -> impl futures::Stream<Item = tarsia::Result<Vec<RecordBatch>>> + Send {
    stream::unfold((iterator, raised), async |(iterator, raised)| {
        let next = in_python(|py| {
            let item = iterator.bind(py).clone().next().transpose()?;
            py.check_signals()?;
            item.map(|item| Ok(batches(&item)?.1)).transpose()
        });
        // This lets progress show, and stands in for any wake-up that a Tarsia call inside the
        // iterator used up.
        tokio::task::yield_now().await;
        let batches = match next {
            Some(Ok(batches)) => Ok(batches?),
            failed => {
                *lock(&raised) = failed.and_then(Result::err);
                Err(Error::invalid("the input stream failed"))
            }
        };
        Some((batches, (iterator, raised)))
    })
    .fuse()
}

/// The rows of an object in memory. There is always a batch, so that its schema gets checked.
pub(crate) fn batches(data: &Bound<'_, PyAny>) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let capsule = data.call_method0(intern!(data.py(), "__arrow_c_stream__"))?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: by the protocol, a capsule of this name holds a valid stream that may be moved out.
    // The reader copies any buffer that is not aligned for its type.
    let reader = unsafe { RecordBatchStreamReader::from_raw(pointer.cast().as_ptr()) }.or_raise()?;
    let given = reader.schema();
    let schema = without_promises(&given);
    let relabel = |batch: RecordBatch| {
        if Arc::ptr_eq(&schema, &given) {
            return Ok(batch);
        }
        let (_, columns, rows) = batch.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema.clone(), columns, &options)
    };
    let mut batches = reader.map(|batch| relabel(batch?)).collect::<Result<Vec<_>, _>>().or_raise()?;
    if batches.is_empty() {
        batches.push(RecordBatch::new_empty(schema.clone()));
    }
    Ok((schema, batches))
}

/// A query would pass on pandas' metadata and the order of categories, after making them untrue.
fn without_promises(schema: &SchemaRef) -> SchemaRef {
    let is_ordered = |field: &FieldRef| field.dict_is_ordered() == Some(true);
    if schema.metadata.is_empty() && !schema.fields.iter().any(is_ordered) {
        return schema.clone();
    }
    let unordered = schema.fields.iter().map(|field| field.as_ref().clone().with_dict_is_ordered(false));
    Arc::new(Schema::new(unordered.collect::<Vec<_>>()))
}

/// Values for `@name` parameters, from a batch of one row.
pub(crate) fn parameters(row: Option<Bound<'_, PyAny>>) -> PyResult<Parameters> {
    let Some(row) = row else { return Ok(Parameters::new()) };
    let (schema, batches) = batches(&row)?;
    let value = |(field, column): (&FieldRef, _)| match ScalarValue::try_from_array(column, 0) {
        Ok(value) => Ok((field.name().clone(), value)),
        Err(error) => Err(exception(Error::invalid(format!("parameter {:?}: {error}", field.name())))),
    };
    schema.fields.iter().zip(batches[0].columns().iter().map(AsRef::as_ref)).map(value).collect()
}

/// The metadata of a serialized schema, in order and with repeated keys, which pyarrow's dictionary loses.
#[pyfunction]
pub(crate) fn metadata_pairs(message: &[u8]) -> Option<Vec<(&str, &str)>> {
    // A marker and a length come first.
    let schema = arrow::ipc::root_as_message(message.get(8..)?).ok()?.header_as_schema()?;
    schema.custom_metadata()?.iter().map(|pair| pair.key().zip(pair.value())).collect()
}
