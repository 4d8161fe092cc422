//! Printing rows as a table, CSV or JSON.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::arguments::Format;
use crate::console::Outcome;

/// Text with its control characters made visible, so that data cannot drive a terminal.
pub(crate) fn escaped(text: &str) -> String {
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .flat_map(|letter| if is_unsafe(letter) { letter.escape_default().collect() } else { vec![letter] })
        .collect()
}

/// Prints the batches that `next` gives, until it gives `None`.
pub(crate) fn print(
    format: Format,
    schema: &SchemaRef,
    mut next: impl FnMut() -> Outcome<Option<RecordBatch>>,
) -> Outcome {
    let (mut out, on_terminal) = (BufWriter::new(io::stdout().lock()), io::stdout().is_terminal());
    // The first batch comes before any output, so that a query that fails at once prints nothing.
    let batches =
        std::iter::successors(next().transpose(), |last| last.as_ref().ok().and_then(|_| next().transpose()));
    let mut batches = batches.peekable();
    if let Some(Err(stop)) = batches.next_if(Result::is_err) {
        return Err(stop);
    }
    match format {
        Format::Table => print_table(&mut out, schema, batches)?,
        Format::Csv => print_csv(&mut out, schema, batches, on_terminal)?,
        Format::Json => print_json(&mut out, batches)?,
    }
    Ok(out.flush()?)
}

/// Prints one batch as a table.
pub(crate) fn print_batch(batch: RecordBatch) -> Outcome {
    let (schema, mut batch) = (batch.schema(), Some(batch));
    print(Format::Table, &schema, || Ok(batch.take()))
}

fn print_table(
    out: &mut impl Write,
    schema: &Schema,
    batches: impl Iterator<Item = Outcome<RecordBatch>>,
) -> Outcome {
    let fields = schema.fields.iter().map(|field| Field::new(escaped(field.name()), DataType::Utf8, false));
    let (schema, options) =
        (Arc::new(Schema::new(fields.collect::<Vec<_>>())), FormatOptions::new().with_null("NULL"));
    let as_text = |column: &ArrayRef| {
        let formatter = ArrayFormatter::try_new(column, &options)?;
        Ok(Arc::new(StringArray::from_iter_values(
            (0..column.len()).map(|row| escaped(&formatter.value(row).to_string())),
        )) as ArrayRef)
    };
    let texts = batches.map(|batch| {
        Ok(RecordBatch::try_new(
            schema.clone(),
            batch?.columns().iter().map(as_text).collect::<Outcome<_>>()?,
        )?)
    });
    let texts = texts.collect::<Outcome<Vec<_>>>()?;
    Ok(writeln!(out, "{}", arrow::util::pretty::pretty_format_batches_with_schema(schema, &texts)?)?)
}

/// NULL is an empty field, and the empty string is a quoted one.
fn print_csv(
    out: &mut impl Write,
    schema: &Schema,
    batches: impl Iterator<Item = Outcome<RecordBatch>>,
    on_terminal: bool,
) -> Outcome {
    let mut cell = |index: usize, text: Option<&str>| {
        out.write_all(if index > 0 { b"," } else { b"" })?;
        let shown = text.filter(|_| on_terminal).map(escaped);
        match shown.as_deref().or(text) {
            Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
                write!(out, "\"{}\"", text.replace('"', "\"\""))?
            }
            text => out.write_all(text.unwrap_or_default().as_bytes())?,
        }
        out.write_all(if index + 1 == schema.fields.len() { b"\n" } else { b"" })
    };
    schema.fields.iter().enumerate().try_for_each(|(index, field)| cell(index, Some(field.name())))?;
    let (options, mut text) = (FormatOptions::new(), String::new());
    for batch in batches {
        let batch = batch?;
        let columns = batch
            .columns()
            .iter()
            .map(|column| Ok((ArrayFormatter::try_new(column, &options)?, column.logical_nulls())));
        let columns = columns.collect::<Outcome<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            for (index, (formatter, nulls)) in columns.iter().enumerate() {
                text.clear();
                formatter.value(row).write(&mut text)?;
                cell(index, nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(&text))?;
            }
        }
    }
    Ok(())
}

/// An array of objects, one to a line.
fn print_json(out: &mut impl Write, batches: impl Iterator<Item = Outcome<RecordBatch>>) -> Outcome {
    let mut separator = "[\n";
    for batch in batches {
        let mut lines = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        lines.write(&batch?)?;
        for line in lines.into_inner().split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
            out.write_all(line)?;
        }
    }
    Ok(out.write_all(if separator == "[\n" { b"[]\n" } else { b"\n]\n" })?)
}
