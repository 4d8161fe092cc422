//! Choosing the unit of a file's INT96 columns, by the rule in [`tarsia::int96`].

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::ChunkReader;
use tarsia::{Result, int96};

use crate::names::same_name;

/// Reads as microseconds the columns that `wanted` has so or, without it, those that need it.
pub(super) fn without_overflow<R: ChunkReader + 'static>(
    mut metadata: ArrowReaderMetadata,
    wanted: Option<&Schema>,
    open: impl Fn() -> Result<R>,
) -> Result<ArrowReaderMetadata> {
    let (schema, stored) = (metadata.schema().clone(), metadata.parquet_schema().root_schema_ptr());
    for (index, (field, stored)) in schema.fields.iter().zip(stored.get_fields()).enumerate() {
        let in_unit = |unit| int96::in_unit(field.data_type(), stored, unit);
        let Some((in_micros, in_seconds)) = in_unit(TimeUnit::Microsecond).zip(in_unit(TimeUnit::Second))
        else {
            continue;
        };
        let needs_micros = match wanted {
            Some(wanted) => wanted.fields.iter().any(|column| {
                same_name(column.name(), field.name()) && column.data_type().equals_datatype(&in_micros)
            }),
            None => overflows(retyped(&metadata, index, in_seconds)?, index, open()?)?,
        };
        if needs_micros {
            metadata = retyped(&metadata, index, in_micros)?;
        }
    }
    Ok(metadata)
}

fn retyped(metadata: &ArrowReaderMetadata, index: usize, data_type: DataType) -> Result<ArrowReaderMetadata> {
    let mut fields = metadata.schema().fields.to_vec();
    Arc::make_mut(&mut fields[index]).set_data_type(data_type);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    Ok(ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)?)
}

fn overflows(
    in_seconds: ArrowReaderMetadata,
    index: usize,
    file: impl ChunkReader + 'static,
) -> Result<bool> {
    let column = ProjectionMask::roots(in_seconds.parquet_schema(), [index]);
    for batch in ParquetRecordBatchReaderBuilder::new_with_metadata(file, in_seconds)
        .with_projection(column)
        .build()?
    {
        if int96::overflows(batch?.column(0)) {
            return Ok(true);
        }
    }
    Ok(false)
}
