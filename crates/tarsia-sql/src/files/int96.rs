//! The timestamps of Spark, Hive and Impala. They are read as nanoseconds, as other readers do,
//! unless a value such as 9999-12-31 would then wrap around to another year.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampSecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::file::reader::ChunkReader;
use tarsia::Result;

use super::options::same_name;

pub(super) const NANOS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);
pub(super) const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const MOST_SECONDS: u64 = i64::MAX as u64 / 1_000_000_000;

/// Reads as microseconds the columns that `wanted` has so or, without it, those that need it.
pub(super) fn without_overflow<R: ChunkReader + 'static>(
    mut metadata: ArrowReaderMetadata,
    wanted: Option<&Schema>,
    open: impl Fn() -> Result<R>,
) -> Result<ArrowReaderMetadata> {
    let (schema, stored) = (metadata.schema().clone(), metadata.parquet_schema().root_schema_ptr());
    for (index, (field, stored)) in schema.fields.iter().zip(stored.get_fields()).enumerate() {
        if *field.data_type() != NANOS || !stored.is_primitive() || stored.get_physical_type() != Type::INT96
        {
            continue;
        }
        let needs_micros = match wanted {
            Some(wanted) => wanted
                .fields
                .iter()
                .any(|column| same_name(column.name(), field.name()) && *column.data_type() == MICROS),
            None => overflows(&metadata, index, open()?)?,
        };
        if needs_micros {
            metadata = retyped(&metadata, index, MICROS)?;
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

fn overflows(metadata: &ArrowReaderMetadata, index: usize, file: impl ChunkReader + 'static) -> Result<bool> {
    let in_seconds = retyped(metadata, index, DataType::Timestamp(TimeUnit::Second, None))?;
    let column = ProjectionMask::roots(metadata.parquet_schema(), [index]);
    for batch in ParquetRecordBatchReaderBuilder::new_with_metadata(file, in_seconds)
        .with_projection(column)
        .build()?
    {
        let batch = batch?;
        let seconds = batch.column(0).as_primitive::<TimestampSecondType>();
        if seconds.iter().flatten().any(|seconds| seconds.unsigned_abs() >= MOST_SECONDS) {
            return Ok(true);
        }
    }
    Ok(false)
}
