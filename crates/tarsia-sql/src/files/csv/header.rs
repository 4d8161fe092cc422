//! Finding a file's delimiter and header from its first lines.

use std::collections::HashMap;
use std::io::Read;

use tarsia::{Error, Result};

use super::kinds::Kind;
use super::records::{Cell, Dialect, after_line_end};
use crate::files::chunks::{Chunk, Chunks, not_text};
use crate::files::input::{Input, Reader, failed};
use crate::files::options::{FileOptions, option};

const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_RECORDS: usize = 200;
/// In rising order of preference.
const DELIMITERS: [u8; 4] = *b"|,;\t";

/// How one file is laid out.
#[derive(Clone)]
pub(super) struct Header {
    pub dialect: Dialect,
    /// One for each cell of a row. A column with neither a name nor values has none.
    pub names: Vec<Option<String>>,
    /// Whether a space follows each delimiter, and so is no part of a cell.
    pub spaced: bool,
    pub line: usize,
    pub note: Option<String>,
    /// The offset and line of the first row.
    body: (usize, usize),
}

struct Record {
    start: usize,
    end: usize,
    cells: Vec<Cell>,
    /// The number of cells, without the blank ones at the end.
    extent: usize,
}

/// The first records that are not blank.
fn sample(text: &str, mut start: usize, dialect: Dialect) -> Vec<Record> {
    let (mut records, mut cells) = (Vec::new(), Vec::new());
    while start < text.len() && records.len() < SAMPLE_RECORDS {
        let Ok(end) = dialect.record(text.as_bytes(), start, &mut cells) else { break };
        if let Some(last) = cells.iter().rposition(|cell| !cell.is_blank(text)) {
            records.push(Record { start, end, cells: cells.clone(), extent: last + 1 });
        }
        start = end;
    }
    records
}

/// How often the commonest value occurs, and that value.
fn commonest(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = HashMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().map(|(value, count)| (count, value)).max().unwrap_or_default()
}

/// The delimiter that splits the most records alike.
fn find_delimiter(text: &str, start: usize, quote: u8) -> Option<u8> {
    let score = |delimiter: u8| {
        let records = sample(text, start, Dialect { delimiter, quote });
        let widths = || records.iter().map(|record| record.cells.len());
        let ((count, width), first) = (commonest(widths().filter(|&width| width > 1)), widths().next()?);
        // One that splits neither the first line nor most others is only text.
        (first > 1 || count > 1 && 2 * count >= records.len())
            .then_some((count + usize::from(first == width), width))
    };
    let scores = DELIMITERS.iter().filter_map(|&delimiter| Some((score(delimiter)?, delimiter)));
    scores.max_by_key(|(score, _)| *score).map(|(_, delimiter)| delimiter)
}

fn has_values(record: &Record, text: &str) -> bool {
    record.cells.iter().any(|cell| Kind::is_value(cell.raw(text).trim()))
}

/// How many records are a title above the header. In doubt it is none, and a header that is too
/// short for its rows is then reported.
fn title_records(records: &[Record], text: &str) -> usize {
    let (_, extent) = commonest(records.iter().map(|record| record.extent));
    // Where the last columns are mostly empty, rows are no fuller than a title.
    let widest = records.iter().map(|record| record.extent).max().unwrap_or_default();
    let is_full = |record: &Record| record.extent >= extent.max(widest.min(2));
    let Some(found @ 1..) = records.iter().position(is_full) else { return 0 };
    let (title, header, rows) = (&records[..found], &records[found], &records[found + 1..]);
    let has_names = header.cells[..header.extent].iter().any(|cell| !Kind::is_value(cell.raw(text).trim()));
    let is_set_apart = title[found - 1].end < header.start;
    let (_, width) = commonest(records.iter().map(|record| record.cells.len()));
    let is_title = match has_values(header, text) {
        _ if width == 1 => false,
        true => has_names && title.iter().all(|record| record.extent == 1) && (is_set_apart || extent > 2),
        false => {
            is_set_apart
                || header.extent > 2 && title.iter().all(|record| record.extent == 1)
                || rows.iter().any(|row| has_values(row, text))
        }
    };
    if is_title { found } else { 0 }
}

fn whole_lines(text: &[u8]) -> usize {
    let enough =
        memchr::memchr2_iter(b'\n', b'\r', text).nth(16).is_some() || text.len() >= 64 * SAMPLE_BYTES;
    let last = memchr::memrchr2(b'\n', b'\r', &text[..text.len() - 1]).filter(|_| enough);
    last.map_or(0, |at| after_line_end(text, at))
}

impl Header {
    pub fn find(input: &Input, options: &FileOptions) -> Result<Self> {
        let empty = || Error::invalid("the file is empty");
        let chunk =
            Chunks::new(input.text(options)?, 1, SAMPLE_BYTES, whole_lines).next().ok_or_else(empty)??;
        if chunk.bytes.iter().take(4).any(|&byte| byte == 0) {
            return Err(not_text(1));
        }
        let (text, quote) = (chunk.text()?, options.quote.unwrap_or(b'"'));
        let next_line = |at: usize| match memchr::memchr2(b'\n', b'\r', &chunk.bytes[at..]) {
            Some(found) => after_line_end(&chunk.bytes, at + found),
            None => text.len(),
        };
        // Excel's way to name the delimiter.
        let stated = match chunk.bytes[..] {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(delimiter),
            _ => None,
        };
        let skip = options.skip.unwrap_or(stated.is_some().into()).min(text.len());
        let start = (0..skip).fold(0, |at, _| next_line(at));
        let usual = if matches!(input.extension().as_str(), "tsv" | "tab") { b'\t' } else { b',' };
        let delimiter = options.delimiter.or(stated).or_else(|| find_delimiter(text, start, quote));
        let dialect = Dialect { delimiter: delimiter.unwrap_or(usual), quote };

        let records = sample(text, start, dialect);
        let is_named = options.header != Some(false);
        let title = if options.skip.is_none() && is_named { title_records(&records, text) } else { 0 };
        let Some((first, rows)) = records[title..].split_first() else {
            return Err(match dialect.record(&chunk.bytes, start, &mut Vec::new()) {
                Err(at) => unclosed(&chunk, at),
                Ok(_) => empty(),
            });
        };
        let (line, body) = (chunk.line_at(first.start), if is_named { first.end } else { first.start });
        let name = |(index, cell): (usize, &Cell)| match cell.text(text, dialect).trim() {
            name if is_named && !name.is_empty() => Some(name.to_owned()),
            _ => {
                let is_filled = |row: &Record| row.cells.get(index).is_some_and(|cell| !cell.is_blank(text));
                (!is_named || rows.iter().any(is_filled)).then(|| format!("column{}", index + 1))
            }
        };
        let mut names: Vec<_> = first.cells.iter().enumerate().map(name).collect();
        if !options.names.is_empty() {
            names = options.names.iter().cloned().map(Some).collect();
        }
        names.truncate(names.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        check_names(&names, line)?;

        let is_spaced = |cell: &Cell| cell.raw(text).starts_with(' ');
        let all_spaced = |record: &Record| {
            record.cells[1..record.extent]
                .iter()
                .all(|cell| cell.quoted || cell.is_blank(text) || is_spaced(cell))
        };
        let has_space = first.cells[1..].iter().any(|cell| !cell.quoted && is_spaced(cell));
        let spaced = has_space && all_spaced(first) && rows.iter().all(all_spaced);
        let note = if title > 0 {
            Some(format!("line {line} is taken as the header. For another, use {}", option("skip", "N")))
        } else {
            let is_row = first.cells.iter().all(|cell| Kind::is_value(cell.raw(text).trim()));
            (is_row && options.header.is_none())
                .then(|| format!("line {line} is taken as the header. If it is a row, use --no-header"))
        };
        Ok(Self { dialect, names, spaced, line, note, body: (body, chunk.line_at(body)) })
    }

    /// The text from the first row on, and the line that it starts at.
    pub fn rows(&self, input: &Input, options: &FileOptions) -> Result<(Reader, usize)> {
        let (mut text, (offset, line)) = (input.text(options)?, self.body);
        std::io::copy(&mut text.by_ref().take(offset as u64), &mut std::io::sink()).map_err(failed)?;
        Ok((text, line))
    }
}

fn check_names(names: &[Option<String>], line: usize) -> Result<()> {
    let mut seen = HashMap::new();
    for (index, name) in
        names.iter().enumerate().filter_map(|(index, name)| Some((index + 1, name.as_ref()?)))
    {
        if let Some(earlier) = seen.insert(name.to_lowercase(), index) {
            return Err(Error::invalid(format!(
                "line {line}: columns {earlier} and {index} are both named {name:?}. Name all the columns with {}",
                option("names", "a,b,c")
            )));
        }
    }
    Ok(())
}

pub(super) fn unclosed(chunk: &Chunk, at: usize) -> Error {
    Error::invalid(format!(
        "line {}: a quote is never closed. If quotes are plain text in this file, use {}",
        chunk.line_at(at),
        option("quote", "none")
    ))
}
