//! JSON: an object for each row, one after another or in an array.

mod shape;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use shape::{Shape, shape_of};
use tarsia::{Error, Result};

use super::chunks::{CHUNK_BYTES, Chunk, Chunks, each_chunk};
use super::input::Input;
use super::mixed::cast_parsed;
use super::{Batches, FileOptions};

pub(super) struct Files {
    inputs: Vec<Input>,
    options: FileOptions,
    schema: SchemaRef,
    /// The types that values have before they are cast to the schema's.
    decoded: SchemaRef,
}

impl Files {
    pub async fn open(inputs: Vec<Input>, options: FileOptions) -> Result<Arc<Self>> {
        let unknown = Arc::new(Schema::empty());
        let files = Arc::new(Self { inputs, options, schema: unknown.clone(), decoded: unknown });
        let shapes = files.clone().each_chunk(|_, chunk| shape_of(chunk));
        let merge =
            |mut all: Shape, shape| async move { all.merge(shape).map(|()| all).map_err(Error::invalid) };
        let shape = shapes.try_fold(Shape::Null, merge).await?;
        let DataType::Struct(fields) = shape.data_type() else {
            return Err(files.inputs[0].blame(Error::invalid("the file has no object with a key")));
        };
        let typed = |field: &Arc<Field>| {
            let wanted = files.options.type_of(field.name()).unwrap_or_else(|| field.data_type().clone());
            let decoded = Field::new(field.name(), decoded_as(field.data_type(), &wanted), true);
            (Field::new(field.name(), wanted, true), decoded)
        };
        let (wanted, decoded): (Vec<_>, Vec<_>) = fields.iter().map(typed).unzip();
        let (schema, decoded) = (Arc::new(Schema::new(wanted)), Arc::new(Schema::new(decoded)));
        Ok(Arc::new(Self { inputs: files.inputs.clone(), options: files.options.clone(), schema, decoded }))
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn stream(self: Arc<Self>) -> Batches {
        self.each_chunk(|files, chunk| {
            let builder = arrow::json::ReaderBuilder::new(files.decoded.clone())
                .with_batch_size(chunk.bytes.len() / 2 + 1);
            let builder = builder.with_coerce_primitive(true).with_strict_mode(true).with_flatten(true);
            let mut decoder = builder.build_decoder()?;
            let decoded = decoder.decode(&chunk.bytes).and_then(|_| decoder.flush());
            let lines = || format!("lines {} to {}", chunk.line_at(0), chunk.line_at(chunk.bytes.len() - 1));
            let batch = decoded.map_err(|error| Error::from(error).context(lines()))?;
            let Some(batch) = batch else { return Ok(RecordBatch::new_empty(files.schema())) };
            let cast = |(values, column): (&ArrayRef, &Arc<Field>)| {
                cast_parsed(values, column.data_type())
                    .map_err(|error| error.context(format_args!("{}, column {:?}", lines(), column.name())))
            };
            let columns =
                batch.columns().iter().zip(&files.schema.fields).map(cast).collect::<Result<_>>()?;
            Ok(RecordBatch::try_new(files.schema(), columns)?)
        })
    }

    fn each_chunk<T: Send + 'static>(
        self: Arc<Self>,
        work: fn(&Self, &Chunk) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        let (files, progress) = (self.clone(), self.options.progress());
        let open = move |index: usize| {
            Ok(Chunks::new(files.inputs[index].text(&files.options)?, 1, CHUNK_BYTES, last_object_end))
        };
        each_chunk(self.inputs.as_slice().into(), &progress, open, move |_, chunk| work(&self, chunk))
    }
}

/// Only between two rows does a line that ends in `}` come before one that starts with `{`.
fn last_object_end(text: &[u8]) -> usize {
    let is_between = |&at: &usize| {
        text[..at].trim_ascii_end().ends_with(b"}") && text[at..].trim_ascii_start().starts_with(b"{")
    };
    memchr::memrchr_iter(b'\n', text).find(is_between).map_or(0, |at| at + 1)
}

/// What to decode values of the type `found` as, before a cast to `wanted` that checks them. The decoder
/// would cut a fraction off, take a number for a count of days, and make a large float infinite.
pub(super) fn decoded_as(found: &DataType, wanted: &DataType) -> DataType {
    use DataType as T;
    let within = |found: Option<&FieldRef>, field: &FieldRef| {
        let found = found.map_or(&T::Utf8, |found| found.data_type());
        Arc::new(field.as_ref().clone().with_data_type(decoded_as(found, field.data_type())))
    };
    match wanted {
        T::Dictionary(_, values) => decoded_as(found, values),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
            T::List(within(if let T::List(found) = found { Some(found) } else { None }, item))
        }
        T::Struct(fields) => {
            let own = |name| if let T::Struct(found) = found { found.find(name) } else { None };
            T::Struct(
                fields.iter().map(|field| within(own(field.name()).map(|(_, own)| own), field)).collect(),
            )
        }
        T::Map(entries, sorted) => T::Map(within(None, entries), *sorted),
        T::Float16 | T::Float32 => T::Float64,
        T::Duration(_) => T::Utf8,
        // It holds every integer, and 1.0 too.
        _ if wanted.is_integer() && *found == T::Utf8 => T::Decimal128(38, 18),
        _ if wanted.is_integer() && *found == T::Float64 => T::Float64,
        _ if wanted.is_temporal() && !found.is_null() => found.clone(),
        _ => wanted.clone(),
    }
}
