//! Reading and writing files: the one reader behind imports and queries on files, and exports.

mod chunks;
mod columnar;
mod csv;
mod export;

mod input;
mod int96;
mod json;
mod mixed;
mod options;
mod parallel;
mod progress;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub use export::{Exported, csv_header, csv_lines, export, json_lines};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use input::Input;
pub use options::FileOptions;
use options::Format;
pub use progress::Progress;
use tarsia::{Error, Result};

use crate::names::same_name;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Files of one format, ready to be read any number of times.
#[derive(Clone)]
pub(crate) struct FileReader {
    schema: SchemaRef,
    files: Files,
}

#[derive(Clone)]
enum Files {
    Csv(Arc<csv::Files>),
    Json(Arc<json::Files>),
    Columnar(Format, Arc<[Input]>),
}

impl FileReader {
    /// Finds the columns and types of files, given by paths or patterns. `-` is standard input.
    /// Text files are read through once.
    pub async fn open(paths: &[PathBuf], options: FileOptions) -> Result<Self> {
        Self::guess(paths, options).await?.settled().await
    }

    /// As [`Self::open`], but the types of CSV are those of its first rows, where these leave no
    /// doubt. Reading then fails at a cell that shows them wrong.
    pub async fn guess(paths: &[PathBuf], options: FileOptions) -> Result<Self> {
        let (paths, given) = (paths.to_vec(), options.clone());
        let mut inputs = parallel::produce(move || Ok(Box::new(std::iter::once(find(&paths, &given)))));
        let (format, inputs) = inputs.try_next().await?.ok_or_else(parallel::stopped)?;
        options.check_apply_to(format)?;
        let typed = options.types.clone();
        let (schema, files) = match format {
            Format::Csv => {
                let files = csv::Files::guess(inputs, options).await?;
                (files.schema(), Files::Csv(files))
            }
            Format::Json => {
                let files = json::Files::open(inputs, options).await?;
                (files.schema(), Files::Json(files))
            }
            _ => {
                let (schema, inputs) = parallel::blocking(move || columnar::open(format, &inputs)).await?;
                (schema, Files::Columnar(format, inputs.into()))
            }
        };
        match typed
            .iter()
            .find(|given| !schema.fields.iter().any(|field| same_name(field.name(), given.name())))
        {
            Some(absent) => {
                Err(Error::invalid(format!("there is no column {:?} to give a type", absent.name())))
            }
            None => Ok(Self { schema, files }),
        }
    }

    pub fn is_guess(&self) -> bool {
        matches!(&self.files, Files::Csv(files) if files.is_guess)
    }

    /// The same files, with the types that all their rows call for.
    pub async fn settled(self) -> Result<Self> {
        match &self.files {
            Files::Csv(files) if files.is_guess => {
                let files = files.clone().surveyed().await?;
                Ok(Self { schema: files.schema(), files: Files::Csv(files) })
            }
            _ => Ok(self),
        }
    }

    /// The columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// What was assumed about the files that their owner may not expect.
    pub fn notes(&self) -> Vec<String> {
        if let Files::Csv(files) = &self.files { files.notes() } else { Vec::new() }
    }

    /// Reads the files on all cores, in order. Dropping the stream stops that.
    pub fn stream(&self) -> BoxStream<'static, Result<RecordBatch>> {
        match &self.files {
            Files::Csv(files) => files.clone().stream(),
            Files::Json(files) => files.clone().stream(),
            Files::Columnar(format, inputs) => columnar::stream(*format, inputs.to_vec(), self.schema()),
        }
    }
}

fn find(paths: &[PathBuf], options: &FileOptions) -> Result<(Format, Vec<Input>)> {
    let inputs = input::find(paths)?;
    let format_of = |input: &Input| input.format(options).map_err(|error| input.blame(error));
    let first = inputs.first().ok_or_else(|| Error::invalid("there is no file to read"))?;
    let format = format_of(first)?;
    for input in &inputs[1..] {
        if format_of(input)? != format {
            return Err(input.blame(Error::invalid(format!("its format is not that of {}", first.name))));
        }
    }
    Ok((format, inputs))
}
