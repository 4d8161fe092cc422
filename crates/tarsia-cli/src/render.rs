//! Printing rows as a table, CSV or JSON.

use std::collections::VecDeque;
use std::io::{self, BufWriter, IsTerminal, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use indicatif::HumanCount;
use tarsia_sql::{csv_header, csv_lines, json_lines, type_name};

use crate::arguments::Format;
use crate::grid::{Grid, terminal_width};
use crate::report::Outcome;
use crate::text::escaped;

/// Prints the batches that `next` gives, until it gives `None`, and says how many rows they had.
/// A table shows only its first and last rows if it has more than `most_rows`.
pub(crate) fn print(
    format: Format,
    most_rows: Option<usize>,
    schema: &Schema,
    mut next: impl FnMut() -> Outcome<Option<RecordBatch>>,
) -> Outcome<usize> {
    let (mut out, on_terminal) = (BufWriter::new(io::stdout().lock()), io::stdout().is_terminal());
    // The first batch comes before any output, so that a query that fails at once prints nothing.
    let (first, mut rows) = (next()?, 0);
    let rest = std::iter::from_fn(|| next().transpose()).take(if first.is_some() { usize::MAX } else { 0 });
    let batches = first.map(Ok).into_iter().chain(rest);
    let batches = batches.inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows));
    // A program gets the values as they are.
    let mut write = |text: &str| match on_terminal {
        true => out.write_all(text.split('\n').map(escaped).collect::<Vec<_>>().join("\n").as_bytes()),
        false => out.write_all(text.as_bytes()),
    };
    match format {
        Format::Table => write(&table(schema, most_rows.unwrap_or(usize::MAX), batches)?)?,
        Format::Csv | Format::ExportedCsv => {
            write(&csv_header(schema, b','))?;
            for batch in batches {
                write(&csv_lines(&batch?, b',', format == Format::ExportedCsv)?)?;
            }
        }
        Format::Jsonl => {
            for batch in batches {
                write(&json_lines(&batch?)?)?;
            }
        }
        Format::Json => {
            let mut separator = "[\n";
            for batch in batches {
                for line in json_lines(&batch?)?.lines() {
                    write(std::mem::replace(&mut separator, ",\n"))?;
                    write(line)?;
                }
            }
            write(if separator == "[\n" { "[]\n" } else { "\n]\n" })?;
        }
    }
    out.flush()?;
    Ok(rows)
}

fn texts(batch: &RecordBatch) -> Outcome<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
    Ok((0..batch.num_rows()).map(row).collect())
}

fn table(
    schema: &Schema,
    most_rows: usize,
    batches: impl Iterator<Item = Outcome<RecordBatch>>,
) -> Outcome<String> {
    let mut grid =
        Grid::new(schema.fields.iter().map(|field| (field.name().as_str(), field.data_type().is_numeric())));
    grid.push_header(schema.fields.iter().map(|field| type_name(field.data_type()).to_lowercase()));
    let (head_rows, tail_rows) = (most_rows.div_ceil(2), most_rows / 2);
    let (mut rows, mut tail, mut held) = (0, VecDeque::<RecordBatch>::new(), 0);
    for batch in batches {
        let batch = batch?;
        let head = head_rows.saturating_sub(rows).min(batch.num_rows());
        if head > 0 {
            texts(&batch.slice(0, head))?.into_iter().for_each(|row| grid.push(row));
        }
        (rows, held) = (rows + batch.num_rows(), held + batch.num_rows() - head);
        tail.push_back(batch.slice(head, batch.num_rows() - head));
        while let Some(oldest) =
            tail.pop_front_if(|oldest| held - oldest.num_rows() >= tail_rows || oldest.num_rows() == 0)
        {
            held -= oldest.num_rows();
        }
    }
    if rows > most_rows {
        grid.push_gap();
    }
    let mut extra = held.saturating_sub(tail_rows);
    for batch in tail {
        let skipped = std::mem::take(&mut extra);
        texts(&batch.slice(skipped, batch.num_rows() - skipped))?.into_iter().for_each(|row| grid.push(row));
    }
    let left_out =
        (rows > most_rows).then(|| format!("{most_rows} of {} rows shown\n", HumanCount(rows as u64)));
    Ok(grid.draw(terminal_width()) + &left_out.unwrap_or_default())
}
