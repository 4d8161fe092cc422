//! One value of any column type, as the log holds it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray, make_array,
    new_null_array,
};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use super::{Stats, types};
use crate::{Error, Result, arrays};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Literal {
    #[serde(rename = "type", with = "types")]
    data_type: DataType,
    /// Text as it is, anything else in base64. Absent for NULL.
    value: Option<Arc<str>>,
}

impl Literal {
    pub const NULL: Self = Self { data_type: DataType::Null, value: None };

    /// The first value of `array`.
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let array = arrays::convert(&array.slice(0, 1), &types::stored(array.data_type()))?;
        if array.logical_null_count() > 0 {
            return Ok(Self::NULL);
        }
        let data_type = array.data_type().clone();
        let value = match (&data_type, data_type.primitive_width()) {
            (DataType::Utf8, _) => array.as_string::<i32>().value(0).to_owned(),
            (DataType::Binary, _) => BASE64.encode(array.as_binary::<i32>().value(0)),
            (DataType::Boolean, _) => BASE64.encode([u8::from(array.as_boolean().value(0))]),
            (_, Some(width)) => BASE64.encode(&array.to_data().buffers()[0][..width]),
            _ => {
                let batch = RecordBatch::try_from_iter([("value", array)])?;
                let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                writer.write(&batch)?;
                BASE64.encode(writer.into_inner()?)
            }
        };
        Ok(Self { data_type, value: Some(value.into()) })
    }

    /// Roughly what the value adds to a log record.
    pub fn logged_bytes(&self) -> usize {
        self.value.as_ref().map_or(0, |value| value.len())
    }

    /// The value as a one-row array of `data_type`, which may be wider than its own.
    pub fn to_array(&self, data_type: &DataType) -> Result<ArrayRef> {
        match &self.value {
            None => Ok(new_null_array(data_type, 1)),
            Some(value) => arrays::convert(&self.decode(value)?, data_type),
        }
    }

    pub fn stats(&self) -> Stats {
        self.to_array(&self.data_type).map_or(Stats::UNKNOWN, |value| Stats::of(&value))
    }

    fn decode(&self, value: &str) -> Result<ArrayRef> {
        if self.data_type == DataType::Utf8 {
            return Ok(Arc::new(StringArray::from(vec![value])));
        }
        let damaged = || Error::corrupt(format!("the log holds a bad {} value", self.data_type));
        let bytes = BASE64.decode(value).map_err(|_| damaged())?;
        Ok(match (&self.data_type, self.data_type.primitive_width()) {
            (DataType::Binary, _) => Arc::new(BinaryArray::from(vec![bytes.as_slice()])),
            (DataType::Boolean, _) => Arc::new(BooleanArray::from(vec![bytes == [1]])),
            (data_type, Some(_)) => {
                let data = ArrayData::builder(data_type.clone()).len(1).align_buffers(true);
                make_array(data.add_buffer(Buffer::from_vec(bytes)).build().map_err(|_| damaged())?)
            }
            _ => {
                let batch = StreamReader::try_new(bytes.as_slice(), None)?.next().ok_or_else(damaged)??;
                batch.columns().first().filter(|value| value.len() == 1).ok_or_else(damaged)?.clone()
            }
        })
    }
}
