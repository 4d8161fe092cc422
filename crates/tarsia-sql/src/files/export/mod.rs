//! Writing rows to one file, which gets its name only when it is whole.

mod text;
mod xlsx;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tarsia::{Database, Error, Result};
use tempfile::TempPath;
pub use text::{csv_header, csv_lines, json_lines};

use super::parallel::{self, blocking};

const GROUP_BYTES: usize = 128 << 20;

/// What an export wrote.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Exported {
    /// The rows.
    pub rows: u64,
    /// The file's size.
    pub bytes: u64,
}

#[derive(Clone, Copy)]
enum Format {
    Parquet,
    Delimited(u8),
    Json,
    Xlsx,
}

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    None,
    Gzip,
    Zstd,
}

fn format_of(name: &str) -> Option<(Format, Packing)> {
    let name = name.to_lowercase();
    let mut ends = name.rsplit('.');
    let (packing, end) = match ends.next()? {
        "gz" => (Packing::Gzip, ends.next()?),
        "zst" => (Packing::Zstd, ends.next()?),
        end => (Packing::None, end),
    };
    let format = match end {
        "csv" => Format::Delimited(b','),
        "tsv" => Format::Delimited(b'\t'),
        "json" | "jsonl" | "ndjson" => Format::Json,
        "parquet" | "pq" if packing == Packing::None => Format::Parquet,
        "xlsx" if packing == Packing::None => Format::Xlsx,
        _ => return None,
    };
    Some((format, packing))
}

fn failed(error: io::Error) -> Error {
    Error::storage(error.to_string())
}

/// Writes batches, such as a scan's, to a local file, in place of any that has the name.
///
/// The format is `parquet`, `csv`, `tsv`, `jsonl` or `xlsx`, and text can add `.gz` or `.zst`. By
/// default it is the end of the name. If the export fails or is dropped, nothing is changed.
/// A file that a table of `database` has adopted is refused.
pub async fn export(
    database: &Database,
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    path: &Path,
    format: Option<&str>,
) -> Result<Exported> {
    let name = path.to_string_lossy();
    let (format, packing) = format_of(format.unwrap_or(&name)).ok_or_else(|| {
        Error::invalid(format!(
            "{}: the formats are parquet, csv, tsv, jsonl and xlsx. End the name in one, or give the format",
            format.unwrap_or(&name)
        ))
    })?;
    if name.contains("://") {
        return Err(Error::unsupported(format!("{name}: only local files can be written")));
    }
    let in_file = |error| failed(error).context(&name);
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    if is_parquet(path)
        && let Some(table) = database.adopter(&path.to_string_lossy()).await?
    {
        return Err(Error::invalid(format!(
            "{name}: table {table:?} has adopted this file, and would lose its rows. Export under another name"
        )));
    }
    let (file, temporary) = create(path).map_err(in_file)?;
    let (out, batches) = (file.try_clone().map_err(in_file)?, batches.boxed());
    let rows = match format {
        Format::Parquet => write_parquet(out, schema, batches).await?,
        Format::Xlsx => xlsx::write(out, schema, batches).await?,
        Format::Delimited(delimiter) => {
            let header = csv_header(&schema, delimiter);
            write_text(out, packing, header, batches, move |batch| csv_lines(batch, delimiter, true)).await?
        }
        Format::Json => write_text(out, packing, String::new(), batches, json_lines).await?,
    };
    let bytes = file.metadata().map_err(in_file)?.len();
    if let Some(temporary) = temporary {
        blocking(move || file.sync_all().map_err(failed)).await?;
        temporary.persist(path).map_err(|error| in_file(error.error))?;
    }
    Ok(Exported { rows, bytes })
}

/// Only such a file can have been adopted. A pipe is not opened.
fn is_parquet(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"PAR1"
}

/// A file beside `path` that goes away unless it is renamed. A pipe or device is written directly.
fn create(path: &Path) -> io::Result<(File, Option<TempPath>)> {
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        return Ok((File::options().write(true).open(path)?, None));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let staged = tempfile::Builder::new().prefix(".tarsia-").make_in(folder, |path| File::create_new(path));
    let (file, temporary) = staged?.into_parts();
    existing.into_iter().try_for_each(|old| file.set_permissions(old.permissions()))?;
    Ok((file, Some(temporary)))
}

/// Hands each item to a writer, off the runtime's workers. The step says how many rows it wrote.
async fn feed<W: Send + 'static, T: Send + 'static>(
    mut writer: W,
    mut items: BoxStream<'static, Result<T>>,
    step: fn(&mut W, T) -> Result<usize>,
    finish: fn(W) -> Result<()>,
) -> Result<u64> {
    let mut total = 0;
    while let Some(item) = items.try_next().await? {
        let rows;
        (rows, writer) = blocking(move || Ok((step(&mut writer, item)?, writer))).await?;
        total += rows as u64;
    }
    blocking(move || finish(writer)).await.map(|()| total)
}

async fn write_parquet(out: File, schema: SchemaRef, batches: super::Batches) -> Result<u64> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let step = |writer: &mut ArrowWriter<File>, batch: RecordBatch| {
        writer.write(&batch)?;
        if writer.in_progress_size() >= GROUP_BYTES {
            writer.flush()?;
        }
        Ok(batch.num_rows())
    };
    feed(ArrowWriter::try_new(out, schema, Some(properties))?, batches, step, |writer| {
        Ok(writer.close().map(drop)?)
    })
    .await
}

/// Batches are spelt and compressed on all cores. Both codecs allow one stream after another.
async fn write_text(
    mut out: File,
    packing: Packing,
    header: String,
    batches: super::Batches,
    spell: impl Fn(&RecordBatch) -> Result<String> + Send + Sync + 'static,
) -> Result<u64> {
    let pack = move |text: String| match packing {
        Packing::None => Ok(text.into_bytes()),
        Packing::Zstd => zstd::encode_all(text.as_bytes(), 0),
        Packing::Gzip => {
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            packed.write_all(text.as_bytes()).and_then(|()| packed.finish())
        }
    };
    pack(header).and_then(|header| out.write_all(&header)).map_err(failed)?;
    let parts =
        parallel::map(batches, move |batch| Ok((batch.num_rows(), pack(spell(&batch)?).map_err(failed)?)));
    let step = |out: &mut File, (rows, bytes): (usize, Vec<u8>)| {
        out.write_all(&bytes).map(|()| rows).map_err(failed)
    };
    feed(out, parts, step, |_| Ok(())).await
}
