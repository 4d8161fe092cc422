//! Excel workbooks. What a cell could not hold exactly as a number or date is written as text.

use std::fs::File;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use rust_xlsxwriter::{Format, Workbook, XlsxError};
use tarsia::{Error, Result};

use super::text::Speller;
use crate::files::Batches;

const MOST_ROWS: usize = (1 << 20) - 1;
const MOST_COLUMNS: usize = 1 << 14;
/// What Excel keeps of a number.
const MOST_DIGITS: usize = 15;
/// Excel's number for 1970-01-01.
const EPOCH: f64 = 25_569.0;
/// From March 1900, before which Excel's calendar is wrong, to the end of 9999.
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;

struct Sheet {
    workbook: Workbook,
    out: File,
    rows: usize,
}

fn failed(error: XlsxError) -> Error {
    match error {
        XlsxError::IoError(error) => super::failed(error),
        other => Error::invalid(other.to_string()),
    }
}

pub(super) async fn write(out: File, schema: SchemaRef, batches: Batches) -> Result<u64> {
    if schema.fields.len() > MOST_COLUMNS {
        return Err(Error::invalid(format!(
            "a sheet holds {MOST_COLUMNS} columns: choose fewer, or another format"
        )));
    }
    let (mut workbook, bold) = (Workbook::new(), Format::new().set_bold());
    let sheet = workbook.add_worksheet_with_constant_memory().map_err(failed)?;
    sheet.set_freeze_panes(1, 0).map_err(failed)?;
    for (index, field) in (0..).zip(schema.fields()) {
        let least = if matches!(field.data_type(), DataType::Timestamp(..)) { 20 } else { 12 };
        sheet.set_column_width(index, (field.name().len() + 2).clamp(least, 40) as f64).map_err(failed)?;
        sheet.write_string_with_format(0, index, field.name(), &bold).map_err(failed)?;
    }
    let finish = |mut sheet: Sheet| sheet.workbook.save_to_writer(sheet.out).map_err(failed);
    super::feed(Sheet { workbook, out, rows: 0 }, batches, Sheet::append, finish).await
}

/// For dates and timestamps, Excel's numbers and their format. An instant is shown in UTC.
fn days(column: &ArrayRef) -> Result<Option<(Float64Array, Format)>> {
    let (format, zone) = match column.data_type() {
        DataType::Date32 | DataType::Date64 => ("yyyy-mm-dd", None),
        DataType::Timestamp(_, zone) => ("yyyy-mm-dd hh:mm:ss", zone.clone()),
        _ => return Ok(None),
    };
    let millis = cast(&cast(column, &DataType::Timestamp(TimeUnit::Millisecond, zone))?, &DataType::Int64)?;
    let days = millis.as_primitive::<Int64Type>().unary(|millis| millis as f64 / 86_400_000.0 + EPOCH);
    Ok(Some((days, Format::new().set_num_format(format))))
}

impl Sheet {
    fn append(&mut self, batch: RecordBatch) -> Result<usize> {
        if self.rows + batch.num_rows() > MOST_ROWS {
            return Err(Error::invalid(format!(
                "a sheet holds {MOST_ROWS} rows: choose fewer, or another format"
            )));
        }
        let sheet = self.workbook.worksheet_from_index(0).map_err(failed)?;
        let (mut spellers, mut text) = (Speller::all(&batch)?, String::new());
        let dates = batch.columns().iter().map(days).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let line = (self.rows + row + 1) as u32;
            for (index, speller) in
                spellers.iter_mut().enumerate().filter(|(_, speller)| !speller.is_null(row))
            {
                let (field, place) = (batch.schema_ref().field(index), index as u16);
                speller.spell(row, &mut text)?;
                let is_number = field.data_type().is_floating()
                    || field.data_type().is_numeric() && significant_digits(&text) <= MOST_DIGITS;
                let number = text.parse::<f64>().ok().filter(|number| is_number && number.is_finite());
                let written = match (&dates[index], number) {
                    (Some((days, format)), _) if days.is_valid(row) && DAYS.contains(&days.value(row)) => {
                        sheet.write_number_with_format(line, place, days.value(row), format)
                    }
                    (_, Some(number)) => sheet.write_number(line, place, number),
                    _ if *field.data_type() == DataType::Boolean => {
                        sheet.write_boolean(line, place, text == "true")
                    }
                    _ => sheet.write_string(line, place, &text),
                };
                written.map_err(|error| {
                    failed(error).context(format_args!("row {line}, column {:?}", field.name()))
                })?;
            }
        }
        self.rows += batch.num_rows();
        Ok(batch.num_rows())
    }
}

fn significant_digits(number: &str) -> usize {
    let number = if number.contains('.') { number.trim_end_matches('0') } else { number };
    number.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count()
}
