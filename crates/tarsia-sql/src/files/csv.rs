//! CSV: every cell is read as text, and a column gets a type only if all its cells have it.

use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::kernels::cast_utils::Parser;
use arrow::csv::ReaderBuilder;
use arrow::csv::reader::Format;
use arrow::datatypes::{DataType, Date32Type, Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use tarsia::{Error, Result};

use super::{BATCH_ROWS, Batches, FileOptions, open_file};

/// What stands for a missing value in a column that is not text.
const MISSING: [&str; 5] = ["NA", "N/A", "NULL", "null", "n/a"];
/// A double holds this many digits exactly.
const DOUBLE_DIGITS: usize = 15;

/// The narrowest type that holds some cells.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unknown,
    Boolean,
    Integer,
    /// An integer that a double would round.
    LongInteger,
    Float,
    Date,
    Timestamp,
    Instant,
    Text,
}

impl Kind {
    fn of(cell: &str) -> Self {
        let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
        let has_leading_zero = matches!(digits, [b'0', b'0'..=b'9', ..]);
        if MISSING.contains(&cell) {
            Self::Unknown
        } else if digits.iter().all(u8::is_ascii_digit) {
            match cell.parse::<i64>() {
                Ok(_) if !has_leading_zero => {
                    if digits.len() > DOUBLE_DIGITS {
                        Self::LongInteger
                    } else {
                        Self::Integer
                    }
                }
                _ => Self::Text,
            }
        } else if cell.parse::<f64>().is_ok() && !has_leading_zero && !cell.starts_with('+') {
            Self::Float
        } else if cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false") {
            Self::Boolean
        } else if cell.len() == 10 && Date32Type::parse(cell).is_some() {
            Self::Date
        } else if cell.len() > 10 && TimestampMicrosecondType::parse(cell).is_some() {
            if cell.as_bytes()[11..].iter().any(|byte| b"Zz+-".contains(byte)) {
                Self::Instant
            } else {
                Self::Timestamp
            }
        } else {
            Self::Text
        }
    }

    fn with(self, other: Self) -> Self {
        use Kind::*;
        match (self, other) {
            _ if self == other => self,
            (Unknown, kind) | (kind, Unknown) => kind,
            (Integer, kind @ (LongInteger | Float)) | (kind @ (LongInteger | Float), Integer) => kind,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => Text,
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Unknown | Self::Text => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Integer | Self::LongInteger => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }
}

/// A file's cells as text, in which an empty cell is NULL.
fn cells(
    path: &Path,
    options: &FileOptions,
) -> Result<(Vec<String>, impl Iterator<Item = Result<RecordBatch>> + use<>)> {
    let failed = |error: std::io::Error| Error::invalid(error.to_string());
    let (mut file, mut header) = (BufReader::new(open_file(path)?), String::new());
    file.read_line(&mut header).and_then(|_| file.rewind()).map_err(failed)?;
    let commonest = [b'\t', b';', b',']
        .into_iter()
        .max_by_key(|delimiter| header.bytes().filter(|byte| byte == delimiter).count());
    let format =
        Format::default().with_header(true).with_delimiter(options.delimiter.or(commonest).unwrap_or(b','));
    let (named, _) = format.infer_schema(&mut file, Some(0))?;
    file.rewind().map_err(failed)?;
    let names: Vec<_> = named.fields.iter().map(|field| field.name().trim().to_owned()).collect();
    if names.is_empty() {
        return Err(Error::invalid("the file is empty"));
    }
    let text =
        Schema::new(names.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>());
    let reader = ReaderBuilder::new(Arc::new(text))
        .with_format(format)
        .with_batch_size(BATCH_ROWS)
        .build_buffered(file)?;
    Ok((names, reader.map(|batch| Ok(batch?))))
}

/// Where each of `wanted` is among `names`, which must be the same set.
fn places(names: &[String], wanted: &[String]) -> Result<Vec<usize>> {
    let place = |wanted: &String| names.iter().position(|name| name.to_lowercase() == wanted.to_lowercase());
    let places: Option<Vec<_>> =
        if names == wanted { Some((0..names.len()).collect()) } else { wanted.iter().map(place).collect() };
    let differ = || {
        Error::invalid(format!(
            "its columns ({}) are not the first file's ({})",
            names.join(", "),
            wanted.join(", ")
        ))
    };
    places.filter(|places| places.len() == names.len()).ok_or_else(differ)
}

pub(super) fn infer(paths: &[PathBuf], options: &FileOptions) -> Result<SchemaRef> {
    let (mut columns, mut kinds) = (Vec::new(), Vec::new());
    for path in paths {
        let mut scan = || {
            let (names, batches) = cells(path, options)?;
            if columns.is_empty() {
                (columns, kinds) = (names.clone(), vec![Kind::Unknown; names.len()]);
            }
            let places = places(&names, &columns)?;
            for batch in batches {
                let batch = batch?;
                for (kind, &place) in kinds.iter_mut().zip(&places) {
                    for cell in batch.column(place).as_string::<i32>().iter().flatten().map(str::trim) {
                        if *kind == Kind::Text {
                            break;
                        } else if !cell.is_empty() && Some(cell) != options.null_text.as_deref() {
                            *kind = kind.with(Kind::of(cell));
                        }
                    }
                }
            }
            Ok(())
        };
        scan().map_err(|error: Error| error.context(path.display()))?;
    }
    Ok(Arc::new(Schema::new(
        columns
            .iter()
            .zip(kinds)
            .map(|(name, kind)| Field::new(name, kind.data_type(), true))
            .collect::<Vec<_>>(),
    )))
}

pub(super) fn typed_like(schema: &SchemaRef, table: &SchemaRef) -> SchemaRef {
    let typed = schema.fields.iter().map(|field| {
        match table.fields.iter().find(|column| column.name().to_lowercase() == field.name().to_lowercase()) {
            Some(column) => Field::new(field.name(), column.data_type().clone(), true),
            None => field.as_ref().clone(),
        }
    });
    Arc::new(Schema::new(typed.collect::<Vec<_>>()))
}

pub(super) fn read(path: &Path, options: &FileOptions, schema: SchemaRef) -> Result<Batches> {
    let ((names, batches), null_text) = (cells(path, options)?, options.null_text.clone());
    let places = places(&names, &schema.fields.iter().map(|field| field.name().clone()).collect::<Vec<_>>())?;
    Ok(Box::new(batches.map(move |batch| {
        let batch = batch?;
        let columns = schema.fields.iter().zip(&places).map(|(field, &place)| {
            let typed = parse(batch.column(place).as_string(), field.data_type(), null_text.as_deref());
            typed.map_err(|error| error.context(format_args!("column {:?}", field.name())))
        });
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    })))
}

fn parse(cells: &StringArray, data_type: &DataType, null_text: Option<&str>) -> Result<ArrayRef> {
    let is_text =
        data_type.is_string() || matches!(data_type, DataType::Dictionary(_, values) if values.is_string());
    let text: ArrayRef = if is_text {
        arrow::compute::nullif(cells, &BooleanArray::from_unary(cells, |cell| Some(cell) == null_text))?
    } else {
        let is_value = |cell: &&str| !cell.is_empty() && !MISSING.contains(cell) && Some(*cell) != null_text;
        Arc::new(cells.iter().map(|cell| cell.map(str::trim).filter(is_value)).collect::<StringArray>())
    };
    tarsia::cast::assign(&text, data_type)
}
