//! Reading Parquet and CSV files, for imports and for queries on files.

mod csv;

use std::fs::File;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::stream::BoxStream;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tarsia::{Error, Result};

const BATCH_ROWS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Csv,
    Parquet,
}

/// How to read files.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    format: Option<Format>,
    null_text: Option<String>,
    delimiter: Option<u8>,
}

impl FileOptions {
    /// Sets `format`, `null_text` or `delimiter`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match (name.to_lowercase().as_str(), value.as_bytes()) {
            ("format", _) => {
                self.format = Some(
                    format_named(value)
                        .ok_or_else(|| Error::invalid(format!("{value:?} is not csv or parquet")))?,
                )
            }
            ("null_text", _) => self.null_text = Some(value.into()),
            ("delimiter", b"\\t") => self.delimiter = Some(b'\t'),
            ("delimiter", &[delimiter]) => self.delimiter = Some(delimiter),
            ("delimiter", _) => {
                return Err(Error::invalid(format!("a delimiter is one character, not {value:?}")));
            }
            _ => return Err(Error::invalid(format!("there is no file option {name:?}"))),
        }
        Ok(())
    }
}

fn format_named(name: &str) -> Option<Format> {
    match name.to_lowercase().as_str() {
        "csv" | "tsv" | "txt" => Some(Format::Csv),
        "parquet" | "pq" => Some(Format::Parquet),
        _ => None,
    }
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// Files of one format with the same columns, ready to be read any number of times.
#[derive(Clone, Debug)]
pub struct FileReader {
    paths: Vec<PathBuf>,
    format: Format,
    options: FileOptions,
    schema: SchemaRef,
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => Error::not_found("there is no such file"),
        _ => Error::storage(error.to_string()),
    })
}

impl FileReader {
    /// Finds the files' columns and types. For CSV that reads them through once.
    pub async fn open(paths: &[PathBuf], options: FileOptions) -> Result<Self> {
        let first = paths.first().ok_or_else(|| Error::invalid("there is no file to read"))?;
        let format = options.format.or_else(|| format_named(first.extension()?.to_str()?));
        let format = format.ok_or_else(|| {
            Error::invalid(format!(
                "{}: the name does not end in .csv or .parquet, so give the format",
                first.display()
            ))
        })?;
        let paths = paths.to_vec();
        let open = move || {
            let schema = match format {
                Format::Csv => csv::infer(&paths, &options)?,
                Format::Parquet => parquet_builder(&paths[0])
                    .map_err(|error| error.context(paths[0].display()))?
                    .schema()
                    .clone(),
            };
            Ok(Self { paths, format, options, schema })
        };
        tokio::task::spawn_blocking(open).await.map_err(|error| Error::invalid(error.to_string()))?
    }

    /// The columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Reads text as the types that these columns have, where it names the same ones.
    #[must_use]
    pub fn for_table(mut self, table: &SchemaRef) -> Self {
        if self.format == Format::Csv {
            self.schema = csv::typed_like(&self.schema, table);
        }
        self
    }

    /// Reads the files, on a thread of their own.
    pub fn stream(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let (reader, (sender, mut receiver)) = (self.clone(), tokio::sync::mpsc::channel(4));
        let reading = tokio::task::spawn_blocking(move || {
            for path in &reader.paths {
                for batch in reader.read(path).unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))) {
                    if sender.blocking_send(batch.map_err(|error| error.context(path.display()))).is_err() {
                        return;
                    }
                }
            }
        });
        let batches = futures::stream::poll_fn(move |cx| receiver.poll_recv(cx));
        // A reader that panics on a damaged file must not pass for one that reached the end.
        let ending = futures::stream::once(reading).filter_map(|ended| async {
            ended.err().map(|error| Err(Error::invalid(format!("a file could not be read: {error}"))))
        });
        batches.chain(ending).boxed()
    }

    fn read(&self, path: &Path) -> Result<Batches> {
        match self.format {
            Format::Csv => csv::read(path, &self.options, self.schema()),
            Format::Parquet => Ok(Box::new(
                parquet_builder(path)?.with_batch_size(BATCH_ROWS).build()?.map(|batch| Ok(batch?)),
            )),
        }
    }
}

fn parquet_builder(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    Ok(ParquetRecordBatchReaderBuilder::try_new(open_file(path)?)?)
}
