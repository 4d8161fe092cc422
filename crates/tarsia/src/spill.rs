//! Batches set aside on local disk, for work that does not fit in memory.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::task::lock;
use crate::{Error, Result, arrays};

/// A file in the temporary directory. It has no name, so its space comes back when its last
/// [`Spilled`] is dropped, or the process dies.
#[derive(Clone, Debug, Default)]
pub struct Spill(Arc<Mutex<Option<File>>>);

/// One batch in a [`Spill`].
#[derive(Clone, Debug)]
pub struct Spilled {
    spill: Spill,
    offset: u64,
}

impl Spill {
    /// Writes a batch of any schema. The first creates the file.
    pub fn write(&self, batch: &RecordBatch) -> Result<Spilled> {
        let columns = batch.columns().iter().map(compact).collect::<Result<_>>()?;
        let batch = arrays::batch(batch.schema_ref(), columns, batch.num_rows())?;
        self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            let mut writer = StreamWriter::try_new_buffered(file, batch.schema_ref())?;
            writer.write(&batch)?;
            writer.finish()?;
            Ok(Spilled { spill: self.clone(), offset })
        })
    }

    pub(crate) fn write_columns(&self, columns: Vec<ArrayRef>) -> Result<Spilled> {
        self.write(&RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?)
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> Result<T, ArrowError>) -> Result<T> {
        let outcome = match &mut *lock(&self.0) {
            Some(file) => work(file),
            slot => tempfile::tempfile().map_err(Into::into).and_then(|file| work(slot.insert(file))),
        };
        outcome.map_err(|error| {
            Error::storage(format!(
                "work beyond the memory limit could not spill to {} (TMPDIR names another place): {error}",
                std::env::temp_dir().display()
            ))
        })
    }
}

impl Spilled {
    /// Reads the batch, as often as asked.
    pub fn read(&self) -> Result<RecordBatch> {
        self.spill.with_file(|file| {
            file.seek(SeekFrom::Start(self.offset))?;
            let batch = StreamReader::try_new_buffered(file, None)?.next();
            batch.unwrap_or_else(|| Err(ArrowError::IpcError("a batch is missing".into())))
        })
    }
}

/// About how many bytes a batch's values take, leaving out the rest of the buffers that it is a slice of.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    arrays::bytes_of_all(batch.columns(), 0..batch.num_rows())
}

/// A few rows picked from views or a dictionary still point to all the values of their source,
/// which would be written again with each batch.
fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    let data = match array.data_type() {
        DataType::Utf8View => return Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(array.as_binary_view().gc())),
        DataType::Dictionary(..) => {
            arrow_select::dictionary::garbage_collect_any_dictionary(array.as_any_dictionary())?.to_data()
        }
        nested if nested.is_nested() => array.to_data(),
        _ => return Ok(array.clone()),
    };
    let children = data.child_data().iter().map(|child| Ok(compact(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, StringViewArray, StructArray, UInt32Array};
    use arrow::datatypes::Int32Type;

    use super::*;

    #[test]
    fn picked_rows_leave_their_source_behind() {
        let texts: Vec<_> = (0..10_000).map(|row| format!("{row:0>100}")).collect();
        let views: ArrayRef = Arc::new(StringViewArray::from_iter_values(&texts));
        let keyed: DictionaryArray<Int32Type> = texts.iter().map(String::as_str).collect();
        let nested = StructArray::try_from(vec![("views", views.clone()), ("keyed", Arc::new(keyed))]);
        let all = RecordBatch::try_from_iter([("views", views), ("nested", Arc::new(nested.unwrap()))]);
        let picked = arrow::compute::take_record_batch(&all.unwrap(), &UInt32Array::from(vec![9_000, 7]));
        let (picked, spill) = (picked.unwrap(), Spill::default());

        let (first, second) = (spill.write(&picked).unwrap(), spill.write(&picked.slice(1, 1)).unwrap());
        assert!(second.offset < 5_000, "{}", second.offset);
        assert_eq!(second.read().unwrap(), picked.slice(1, 1));
        assert_eq!(first.read().unwrap(), picked);
    }
}
