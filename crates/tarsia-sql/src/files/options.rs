//! How to read files, where their contents do not say.

use arrow::datatypes::{DataType, Field};
use encoding_rs::Encoding;
use tarsia::{Error, Result};

use super::Progress;
use crate::names::same_name;
use crate::types::unpacked;

/// A byte that no UTF-8 text holds.
const NO_QUOTE: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Csv,
    Json,
    Parquet,
    Arrow,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "csv" | "tsv" | "tab" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "arrows" | "ipc" | "feather" => Some(Self::Arrow),
            _ => None,
        }
    }
}

/// How to read files. What is not set is found from their contents.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    pub(super) format: Option<Format>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) null_texts: Vec<String>,
    pub(super) delimiter: Option<u8>,
    pub(super) quote: Option<u8>,
    pub(super) decimal_comma: Option<bool>,
    pub(super) day_first: Option<bool>,
    pub(super) skip: Option<usize>,
    pub(super) header: Option<bool>,
    pub(super) names: Vec<String>,
    pub(super) ragged: bool,
    /// Columns of text files whose type the caller gave.
    pub(super) types: Vec<Field>,
    /// The columns of the table that the rows go in.
    pub(crate) table: Vec<Field>,
    pub(super) progress: Progress,
}

impl FileOptions {
    /// Sets `format`, `encoding`, `null_text`, `delimiter`, `quote`, `decimal`, `date_order`, `skip`,
    /// `header`, `names`, `ragged` or `types`. Setting `null_text` or `types` again adds to it.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let wrong = |wanted: &str| Error::invalid(format!("the option {name} is {wanted}, not {value:?}"));
        let either = |yes: &str, no: &str| match value.to_lowercase() {
            given if given == yes || given == no => Ok(given == yes),
            _ => Err(wrong(&format!("'{yes}' or '{no}'"))),
        };
        let mark = || match value.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            &[mark] if !matches!(mark, b'\r' | b'\n') => Ok(mark),
            _ => Err(wrong("one ASCII character")),
        };
        match name.to_lowercase().as_str() {
            "format" => {
                self.format =
                    Some(Format::named(value).ok_or_else(|| wrong("csv, tsv, json, parquet or arrow"))?);
                self.delimiter = self.delimiter.or(value.eq_ignore_ascii_case("tsv").then_some(b'\t'));
            }
            "encoding" => {
                let known = Encoding::for_label_no_replacement(value.as_bytes());
                self.encoding =
                    Some(known.ok_or_else(|| wrong("a name such as windows-1252, shift_jis or utf-16le"))?);
            }
            "null_text" => self.null_texts.push(value.into()),
            "delimiter" => self.delimiter = Some(mark()?),
            "quote" => self.quote = Some(if matches!(value, "" | "none") { NO_QUOTE } else { mark()? }),
            "decimal" => self.decimal_comma = Some(either(",", ".")?),
            "date_order" => self.day_first = Some(either("dmy", "mdy")?),
            "skip" => self.skip = Some(value.parse().map_err(|_| wrong("a number of lines"))?),
            "header" => self.header = Some(either("true", "false")?),
            "names" => self.names = value.split(',').map(|name| name.trim().to_owned()).collect(),
            "ragged" => self.ragged = either("true", "false")?,
            "types" => {
                for pair in value.split(',') {
                    let (column, type_name) = pair.rsplit_once('=').ok_or_else(|| wrong("COLUMN=TYPE"))?;
                    self.types.push(Field::new(
                        column.trim(),
                        crate::type_named(type_name.trim())
                            .map_err(|error| error.context(format_args!("column {:?}", column.trim())))?,
                        true,
                    ));
                }
            }
            _ => {
                return Err(Error::invalid(format!(
                    "there is no file option {name:?}. There are format, encoding, null_text, delimiter, quote, \
                     decimal, date_order, skip, header, names, ragged and types"
                )));
            }
        }
        Ok(())
    }

    /// Refuses an option that files of this format would ignore.
    pub(super) fn check_apply_to(&self, format: Format) -> Result<()> {
        let for_text = [("types", !self.types.is_empty()), ("encoding", self.encoding.is_some())];
        let for_csv = [
            ("null_text", !self.null_texts.is_empty()),
            ("delimiter", self.delimiter.is_some()),
            ("quote", self.quote.is_some()),
            ("decimal", self.decimal_comma.is_some()),
            ("date_order", self.day_first.is_some()),
            ("skip", self.skip.is_some()),
            ("header", self.header.is_some()),
            ("names", !self.names.is_empty()),
            ("ragged", self.ragged),
        ];
        let refuse =
            |options: &[(&str, bool)], formats: &str| match options.iter().find(|(_, is_set)| *is_set) {
                Some((name, _)) => {
                    Err(Error::invalid(format!("the option {name} can be given only for {formats}")))
                }
                None => Ok(()),
            };
        match format {
            Format::Csv => Ok(()),
            Format::Json => refuse(&for_csv, "CSV"),
            Format::Parquet | Format::Arrow => refuse(&for_csv, "CSV").and(refuse(&for_text, "CSV and JSON")),
        }
    }

    /// A handle that follows reading with these options.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// The type that a column of a text file must have, if any.
    pub(super) fn type_of(&self, name: &str) -> Option<DataType> {
        let given = self.types.iter().chain(&self.table).find(|field| same_name(field.name(), name))?;
        Some(unpacked(given.data_type()).clone())
    }
}

/// An option in both its spellings, for a message.
pub(super) fn option(name: &str, value: &str) -> String {
    match value {
        "true" => format!("--{name} (in SQL, {name} => true)"),
        _ => format!("--{} {value} (in SQL, {name} => '{value}')", name.replace('_', "-")),
    }
}
