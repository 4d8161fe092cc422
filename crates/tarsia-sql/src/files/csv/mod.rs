//! CSV. One thread cuts the files into chunks of whole records, and every core parses chunks.

mod columns;
mod header;
mod kinds;
mod records;
mod values;

use std::collections::HashMap;
use std::sync::Arc;
pub(super) use values::EXACT_IN_DOUBLE;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use columns::Column;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use header::Header;
use kinds::Evidence;
pub(super) use kinds::Kind;
use records::Cell;
use tarsia::{Error, Result};
pub(super) use values::Order;

use super::chunks::{CHUNK_BYTES, Chunk, Chunks, each_chunk};
use super::input::Input;
use super::options::{FileOptions, option};
use super::{Batches, parallel};
use crate::type_name;

/// A wide table needs larger chunks, or its batches would have few rows.
const CHUNK_BYTES_PER_COLUMN: usize = 8 << 10;
const LARGEST_CHUNK_BYTES: usize = 16 << 20;

#[derive(Clone)]
struct File {
    input: Input,
    header: Header,
    /// The column that each cell of a row goes in.
    places: Vec<Option<usize>>,
}

#[derive(Clone)]
pub(super) struct Files {
    files: Vec<File>,
    options: FileOptions,
    names: Vec<String>,
    /// The types that the caller or the table gave.
    given: Vec<Option<DataType>>,
    kinds: Vec<Kind>,
    schema: SchemaRef,
    misfits: Vec<String>,
    /// Whether only the first rows have been seen.
    pub is_guess: bool,
}

impl Files {
    pub async fn guess(inputs: Vec<Input>, options: FileOptions) -> Result<Arc<Self>> {
        let (files, evidence) = parallel::blocking(move || {
            let files = Self::new(inputs, options)?;
            let evidence = files.first_evidence().map_err(|error| files.files[0].input.blame(error))?;
            Ok((files, evidence))
        })
        .await?;
        // A column's neighbours may yet disagree, so only all the rows can speak for them.
        let kinds = evidence
            .iter()
            .map(|column| column.decide(files.delimiter(), &[]).filter(|_| !column.may_come_to_doubt()));
        match kinds.collect() {
            Some(kinds) => Ok(files.with_kinds(kinds, &evidence, true)),
            None => Arc::new(files).surveyed().await,
        }
    }

    fn new(inputs: Vec<Input>, options: FileOptions) -> Result<Self> {
        let (mut files, mut names, mut by_name) = (Vec::new(), Vec::new(), HashMap::new());
        for input in inputs {
            let header = Header::find(&input, &options).map_err(|error| input.blame(error))?;
            let own: Vec<_> = header.names.iter().flatten().cloned().collect();
            if files.is_empty() {
                by_name = own.iter().enumerate().map(|(place, name)| (name.to_lowercase(), place)).collect();
                names.clone_from(&own);
            }
            let place = |name: &Option<String>| by_name.get(&name.as_ref()?.to_lowercase()).copied();
            let places: Vec<_> = header.names.iter().map(place).collect();
            if own.len() != names.len() || places.iter().flatten().count() != names.len() {
                return Err(input.blame(Error::invalid(format!(
                    "line {}: its columns ({}) are not those of the first file ({})",
                    header.line,
                    own.join(", "),
                    names.join(", ")
                ))));
            }
            files.push(File { input, header, places });
        }
        let (given, schema) =
            (names.iter().map(|name| options.type_of(name)).collect(), Arc::new(Schema::empty()));
        Ok(Self {
            files,
            options,
            names,
            given,
            kinds: Vec::new(),
            misfits: Vec::new(),
            schema,
            is_guess: true,
        })
    }

    /// The same files, with types that hold for every row.
    pub async fn surveyed(self: Arc<Self>) -> Result<Arc<Self>> {
        let (mut evidence, mut chunks) = (self.no_evidence(), self.clone().each_chunk(Self::survey));
        while let Some(chunk) = chunks.try_next().await? {
            evidence.iter_mut().zip(chunk).for_each(|(all, later)| all.merge(later));
        }
        let decide = |(column, name): (&Evidence, &String)| {
            column.decide(self.delimiter(), &evidence).ok_or_else(|| {
                let (cell, place) = column.doubt.clone().unwrap_or_default();
                Error::invalid(format!("{place}, column {name:?}: {cell:?} {}", column.question()))
            })
        };
        let kinds = evidence.iter().zip(&self.names).map(decide).collect::<Result<_>>()?;
        Ok(Arc::unwrap_or_clone(self).with_kinds(kinds, &evidence, false))
    }

    fn with_kinds(self, kinds: Vec<Kind>, evidence: &[Evidence], is_guess: bool) -> Arc<Self> {
        let fields = self.names.iter().zip(&self.given).zip(&kinds).map(|((name, given), kind)| {
            Field::new(name, given.clone().unwrap_or_else(|| kind.data_type()), true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let misfit = |(column, name): (&Evidence, &String)| {
            let (cell, place) = column.misfit.as_ref()?;
            Some(format!("{place}: column {name:?} is text because of {cell:?}"))
        };
        let misfits = evidence.iter().zip(&self.names).filter_map(misfit).collect();
        Arc::new(Self { kinds, schema, misfits, is_guess, ..self })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |file: &File| Some(format!("{}: {}", file.input.name, file.header.note.as_ref()?));
        self.files.iter().filter_map(note).chain(self.misfits.iter().cloned()).collect()
    }

    pub fn stream(self: Arc<Self>) -> Batches {
        self.each_chunk(Self::batch)
    }

    /// The delimiter that says how numbers are likely spelt.
    fn delimiter(&self) -> u8 {
        let mut delimiters = self.files.iter().map(|file| file.header.dialect.delimiter);
        delimiters.find(|&delimiter| delimiter != b',').unwrap_or(b',')
    }

    fn no_evidence(&self) -> Vec<Evidence> {
        let delimiter = self.delimiter();
        self.given.iter().map(|given| Evidence::new(given.as_ref(), delimiter, &self.options)).collect()
    }

    fn first_evidence(&self) -> Result<Vec<Evidence>> {
        match self.chunks(0)?.next() {
            Some(chunk) => self.survey(&self.files[0], &chunk?),
            None => Ok(self.no_evidence()),
        }
    }

    fn chunks(&self, index: usize) -> Result<impl Iterator<Item = Result<Chunk>> + use<>> {
        let File { input, header, .. } = &self.files[index];
        let (text, line) = header.rows(input, &self.options)?;
        let size = (self.names.len() * CHUNK_BYTES_PER_COLUMN).clamp(CHUNK_BYTES, LARGEST_CHUNK_BYTES);
        let dialect = header.dialect;
        Ok(Chunks::new(text, line, size, move |text: &[u8]| dialect.last_record_end(text)))
    }

    fn each_chunk<T: Send + 'static>(
        self: Arc<Self>,
        work: fn(&Self, &File, &Chunk) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        let inputs = self.files.iter().map(|file| file.input.clone()).collect();
        let (files, progress) = (self.clone(), self.options.progress());
        let work = move |index: usize, chunk: &Chunk| work(&self, &self.files[index], chunk);
        each_chunk(inputs, &progress, move |index| files.chunks(index), work)
    }

    /// Each column's cells. Rows with nothing in them are left out.
    fn split(&self, file: &File, chunk: &Chunk, text: &str) -> Result<Vec<Vec<Cell>>> {
        let most_rows =
            memchr::memchr_iter(b'\n', &chunk.bytes).count().min(text.len() / self.names.len()) + 1;
        let mut columns: Vec<_> = self.names.iter().map(|_| Vec::with_capacity(most_rows)).collect();
        let (mut at, mut cells, width) = (0, Vec::new(), file.places.len());
        let has_gaps = width > self.names.len();
        while at < text.len() {
            let record = file.header.dialect.record(&chunk.bytes, at, &mut cells);
            let start = std::mem::replace(&mut at, record.map_err(|quote| header::unclosed(chunk, quote))?);
            if cells.iter().all(|cell| !cell.quoted && cell.is_blank(text)) {
                continue;
            } else if cells.len() != width || has_gaps {
                self.check_width(file, &cells, text)
                    .map_err(|error| error.context(format_args!("line {}", chunk.line_at(start))))?;
                cells.resize(width, Cell::absent(start));
            }
            for (place, &cell) in file.places.iter().zip(&cells) {
                if let Some(place) = *place {
                    columns[place].push(cell);
                }
            }
        }
        Ok(columns)
    }

    fn check_width(&self, file: &File, cells: &[Cell], text: &str) -> Result<()> {
        let (width, ragged) = (file.places.len(), || option("ragged", "true"));
        let is_stray = |(index, cell): (usize, &Cell)| {
            file.places.get(index).is_none_or(Option::is_none) && !cell.is_blank(text)
        };
        match cells.iter().enumerate().position(is_stray) {
            _ if self.options.ragged => Ok(()),
            Some(stray) => Err(Error::invalid(format!(
                "column {} has a value, and no name in the header on line {}. Drop such cells with {}, name \
                 every column with --names, or pass over a title with --skip",
                stray + 1,
                file.header.line,
                ragged()
            ))),
            None if cells.len() < width => Err(Error::invalid(format!(
                "the row ends before column {:?}, with {} of {width} cells. Fill short rows with NULL with {}",
                file.header.names[cells.len()..].iter().flatten().next().map_or("", String::as_str),
                cells.len(),
                ragged()
            ))),
            None => Ok(()),
        }
    }

    fn column<'a>(&'a self, file: &File, text: &'a str, cells: &'a [Cell]) -> Column<'a> {
        let Header { dialect, spaced, .. } = file.header;
        Column { text, cells, dialect, spaced, null_texts: &self.options.null_texts, is_guess: self.is_guess }
    }

    fn survey(&self, file: &File, chunk: &Chunk) -> Result<Vec<Evidence>> {
        let (text, mut columns) = (chunk.text()?, self.no_evidence());
        for (evidence, cells) in columns.iter_mut().zip(self.split(file, chunk, text)?) {
            let column = self.column(file, text, &cells);
            let values = || cells.iter().filter_map(|&cell| Some((cell.start, column.value(cell)?)));
            for (start, value) in values().take(if evidence.is_text() { 0 } else { usize::MAX }) {
                let place = || format!("{}: line {}", file.input.name, chunk.line_at(start as usize));
                evidence.add(value, place);
                if evidence.is_text() {
                    let first: Vec<_> = values().take(16).map(|(_, value)| Kind::is_value(value)).collect();
                    let is_odd = 2 * first.iter().filter(|&&is_value| is_value).count() > first.len();
                    let is_code = value.bytes().all(|byte| byte.is_ascii_digit());
                    evidence.misfit =
                        (is_odd && !is_code).then(|| (value.chars().take(80).collect(), place()));
                    break;
                }
            }
        }
        Ok(columns)
    }

    fn batch(&self, file: &File, chunk: &Chunk) -> Result<RecordBatch> {
        let text = chunk.text()?;
        let read = |(index, cells): (usize, Vec<Cell>)| {
            let (field, is_typed) = (self.schema.field(index), self.given[index].is_some());
            self.column(file, text, &cells).read(self.kinds[index], field.data_type(), is_typed).map_err(|row| {
                Error::invalid(format!(
                    "line {}, column {:?}: {:?} does not fit the type {}. If it stands for no value, name it with \
                     --null (in SQL, null_text)",
                    chunk.line_at(cells[row].start as usize),
                    field.name(),
                    cells[row].raw(text).chars().take(80).collect::<String>(),
                    type_name(field.data_type())
                ))
            })
        };
        let columns = self.split(file, chunk, text)?.into_iter().enumerate().map(read);
        Ok(RecordBatch::try_new(self.schema(), columns.collect::<Result<_>>()?)?)
    }
}
