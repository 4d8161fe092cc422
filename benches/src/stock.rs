//! The `parquet` crate at its fastest: memory-mapped, on all cores, with no codec, no dictionary
//! on floats, and no checksums.

use std::fs::File;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;

use crate::Result;

/// Runs `work` for each core, with its number and the number of cores.
fn on_all_cores<T: Send>(work: impl Fn(usize, usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (cores, work) = (std::thread::available_parallelism()?.get(), &work);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|core| scope.spawn(move || work(core, cores))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?).collect()
    })
}

/// Writes and syncs one file for each core, and returns their total size.
pub fn write(folder: &Path, table: &RecordBatch) -> Result<u64> {
    let mut properties = WriterProperties::builder();
    for field in &table.schema().fields {
        let path = match field.data_type() {
            DataType::Float32 => ColumnPath::from(field.name().as_str()),
            DataType::FixedSizeList(item, _) => {
                ColumnPath::new(vec![field.name().clone(), "list".into(), item.name().clone()])
            }
            _ => continue,
        };
        properties = properties.set_column_dictionary_enabled(path, false);
    }
    let properties = properties.build();
    let sizes = on_all_cores(|core, cores| {
        let (start, end) = (table.num_rows() * core / cores, table.num_rows() * (core + 1) / cores);
        let file = File::create(folder.join(format!("{core}.parquet")))?;
        let mut writer = ArrowWriter::try_new(&file, table.schema(), Some(properties.clone()))?;
        writer.write(&table.slice(start, end - start))?;
        writer.close()?;
        file.sync_all()?;
        Ok(file.metadata()?.len())
    })?;
    Ok(sizes.iter().sum())
}

pub fn scan(folder: &Path, columns: Option<&[&str]>) -> Result<Vec<RecordBatch>> {
    let batches = on_all_cores(|core, _| {
        // SAFETY: nothing changes the file while the benchmark reads it.
        let bytes = Bytes::from_owner(unsafe {
            memmap2::Mmap::map(&File::open(folder.join(format!("{core}.parquet")))?)
        }?);
        let metadata = ArrowReaderMetadata::load(&bytes, Default::default())?;
        let mask = columns.map_or(ProjectionMask::all(), |names| {
            ProjectionMask::columns(metadata.parquet_schema(), names.iter().copied())
        });
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata).with_projection(mask);
        Ok(reader.with_batch_size(1 << 16).build()?.collect::<Result<Vec<_>, _>>()?)
    })?;
    Ok(batches.concat())
}
