//! Parquet and Arrow IPC, whose files say their own types.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Cursor};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::ChunkReader;

use tarsia::{Error, Result};

use super::input::{Input, Place, failed};
use super::mixed::{cast_exactly, shared_type};
use super::options::Format;
use super::parallel::{self, Items};
use super::{Batches, int96};

const BATCH_ROWS: i64 = 1 << 16;
const BATCH_BYTES: i64 = 32 << 20;

/// Every column that any file has, with a type that suits them all.
pub(super) fn open(format: Format, inputs: &[Input]) -> Result<(SchemaRef, Vec<Input>)> {
    let (mut columns, mut places, mut opened) = (Vec::<(Field, usize)>::new(), HashMap::new(), Vec::new());
    for input in inputs {
        let input = input.seekable().map_err(|error| input.blame(error))?;
        let (schema, _) = read(format, &input, None).map_err(|error| input.blame(error))?;
        let mut seen = std::collections::HashSet::new();
        for field in schema.fields() {
            let place = *places.entry(field.name().to_lowercase()).or_insert(columns.len());
            if !seen.insert(place) {
                return Err(input.blame(Error::invalid(format!("two columns are named {:?}", field.name()))));
            } else if place == columns.len() {
                columns.push((field.as_ref().clone(), 0));
            }
            let (column, required_in) = &mut columns[place];
            *required_in += usize::from(!field.is_nullable());
            column.set_data_type(shared_type(column.data_type(), field.data_type()));
        }
        opened.push(input);
    }
    let fields =
        columns.into_iter().map(|(field, required_in)| field.with_nullable(required_in < inputs.len()));
    Ok((Arc::new(Schema::new(fields.collect::<Vec<_>>())), opened))
}

pub(super) fn stream(format: Format, inputs: Vec<Input>, schema: SchemaRef) -> Batches {
    let open = move |input: Input| {
        let ((_, batches), schema) =
            (read(format, &input, Some(&schema)).map_err(|error| input.blame(error))?, schema.clone());
        Ok(batches.map(move |batch| {
            batch.and_then(|batch| fit(&batch, &schema)).map_err(|error| input.blame(error))
        }))
    };
    parallel::produce(move || Ok(parallel::chained(inputs, open)))
}

fn fit(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let names = batch.schema_ref().fields.iter().map(|field| field.name().to_lowercase());
    let given: HashMap<_, _> = names.zip(batch.columns()).collect();
    let column = |field: &Arc<Field>| match given.get(&field.name().to_lowercase()) {
        Some(column) => cast_exactly(column, field.data_type())
            .map_err(|error| error.context(format_args!("column {:?}", field.name()))),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    };
    Ok(RecordBatch::try_new(schema.clone(), schema.fields.iter().map(column).collect::<Result<_>>()?)?)
}

/// `wanted` is the schema of all the files, once that is known.
fn read(format: Format, input: &Input, wanted: Option<&Schema>) -> Result<(SchemaRef, Items<RecordBatch>)> {
    fn parts(reader: impl RecordBatchReader + 'static) -> (SchemaRef, Items<RecordBatch>) {
        (reader.schema(), Box::new(reader.map(|batch| Ok(batch?))))
    }
    let is_stream = format == Format::Arrow && !input.start()?.starts_with(b"ARROW1");
    match (format, &input.place) {
        _ if is_stream => Ok(parts(StreamReader::try_new(BufReader::new(input.bytes()?), None)?)),
        (Format::Arrow, Place::Path(path)) => {
            Ok(parts(FileReader::try_new_buffered(File::open(path).map_err(failed)?, None)?))
        }
        (Format::Arrow, Place::Spooled(bytes)) => {
            Ok(parts(FileReader::try_new(Cursor::new(bytes.clone()), None)?))
        }
        (_, Place::Path(path)) => read_parquet(wanted, || File::open(path).map_err(failed)),
        (_, Place::Spooled(bytes)) => read_parquet(wanted, || Ok(bytes.clone())),
    }
}

/// Each core decodes some of the columns. Unlike a row group for each, that needs little memory
/// however large row groups are.
fn read_parquet<R: ChunkReader + 'static>(
    wanted: Option<&Schema>,
    open: impl Fn() -> Result<R>,
) -> Result<(SchemaRef, Items<RecordBatch>)> {
    let metadata = ArrowReaderMetadata::load(&open()?, Default::default())?;
    // The reader caps its batches at the footer's row count, which some writers leave at zero.
    let is_uncounted = metadata.metadata().file_metadata().num_rows() == 0;
    let metadata = if is_uncounted { with_row_count(&metadata)? } else { metadata };
    let metadata = int96::without_overflow(metadata, wanted, &open)?;
    let (schema, groups) = (metadata.schema().clone(), metadata.metadata().row_groups());
    let row_bytes = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    let rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, BATCH_ROWS) as usize;
    let width = schema.fields.len();
    let shares = tarsia::task::cores().min(width);
    let reader = |share: usize| {
        let columns = ProjectionMask::roots(metadata.parquet_schema(), (share..width).step_by(shares));
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(open()?, metadata.clone());
        Ok(builder.with_projection(columns).with_batch_size(rows).build()?)
    };
    let mut readers = (0..shares).map(reader).collect::<Result<Vec<_>>>()?;
    let whole = schema.clone();
    Ok((schema, Box::new(std::iter::from_fn(move || next_batch(&mut readers, &whole).transpose()))))
}

fn with_row_count(metadata: &ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
    use parquet::file::metadata::{FileMetaData, ParquetMetaData};
    let (file, groups) = (metadata.metadata().file_metadata(), metadata.metadata().row_groups());
    let rows = groups.iter().fold(0i64, |rows, group| rows.saturating_add(group.num_rows()));
    let pairs = file.key_value_metadata().cloned();
    let file = FileMetaData::new(file.version(), rows, None, pairs, file.schema_descr_ptr(), None);
    Ok(ArrowReaderMetadata::try_new(
        Arc::new(ParquetMetaData::new(file, groups.to_vec())),
        Default::default(),
    )?)
}

fn next_batch(readers: &mut [ParquetRecordBatchReader], schema: &SchemaRef) -> Result<Option<RecordBatch>> {
    let shares = std::thread::scope(|scope| {
        let threads: Vec<_> =
            readers.iter_mut().map(|reader| scope.spawn(|| reader.next().transpose())).collect();
        threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>()
    });
    let shares = shares.into_iter().map(|share| Ok(share.map_err(|_| parallel::stopped())??));
    let shares = shares.collect::<Result<Vec<_>>>()?;
    if shares.iter().all(Option::is_none) {
        return Ok(None);
    }
    let column =
        |index: usize| Some(shares[index % shares.len()].as_ref()?.column(index / shares.len()).clone());
    let columns: Option<Vec<ArrayRef>> = (0..schema.fields.len()).map(column).collect();
    Ok(Some(RecordBatch::try_new(schema.clone(), columns.ok_or_else(parallel::stopped)?)?))
}
