//! Spelling rows as CSV and as JSON Lines, so that reading them gives the same values.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, FieldRef, Float16Type, Float32Type, Float64Type, Schema,
};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tarsia::{Error, Result};

static JSON: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats))
});
const PLAIN: FormatOptions<'static> = FormatOptions::new();

/// JSON has no NaN or infinity, and Arrow would write `null`. These write them as strings.
#[derive(Debug)]
struct Floats;

struct FloatEncoder<'a, T: ArrowPrimitiveType>(&'a [T::Native]);

impl<T: ArrowPrimitiveType<Native: Into<f64>>> Encoder for FloatEncoder<'_, T> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0[row].into() {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            value if value.is_nan() => out.extend(b"\"NaN\""),
            _ => drop(write!(out, "{:?}", self.0[row])),
        }
    }
}

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float16 => {
                Box::new(FloatEncoder::<Float16Type>(array.as_primitive::<Float16Type>().values()))
            }
            DataType::Float32 => {
                Box::new(FloatEncoder::<Float32Type>(array.as_primitive::<Float32Type>().values()))
            }
            DataType::Float64 => {
                Box::new(FloatEncoder::<Float64Type>(array.as_primitive::<Float64Type>().values()))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// A JSON object on a line for each row.
pub fn json_lines(batch: &RecordBatch) -> Result<String> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let mut lines = builder.build::<_, LineDelimited>(Vec::new());
    lines.write(batch)?;
    String::from_utf8(lines.into_inner()).map_err(|error| Error::invalid(error.to_string()))
}

/// One column's values as text. Nested values are JSON, if their type can be.
pub(super) struct Speller<'a> {
    nulls: Option<NullBuffer>,
    json: Option<NullableEncoder<'a>>,
    plain: ArrayFormatter<'a>,
}

impl<'a> Speller<'a> {
    pub fn all(batch: &'a RecordBatch) -> Result<Vec<Self>> {
        let columns = batch.schema_ref().fields.iter().zip(batch.columns());
        let speller = |(field, column): (&'a FieldRef, &'a arrow::array::ArrayRef)| {
            let json = field
                .data_type()
                .is_nested()
                .then(|| make_encoder(field, column.as_ref(), &JSON).ok())
                .flatten();
            Ok(Self {
                nulls: column.logical_nulls(),
                json,
                plain: ArrayFormatter::try_new(column.as_ref(), &PLAIN)?,
            })
        };
        columns.map(speller).collect()
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn spell(&mut self, row: usize, text: &mut String) -> Result<()> {
        text.clear();
        let Some(json) = &mut self.json else { return Ok(self.plain.value(row).write(text)?) };
        let mut bytes = Vec::new();
        json.encode(row, &mut bytes);
        text.push_str(&String::from_utf8_lossy(&bytes));
        Ok(())
    }
}

/// With one column, no delimiter shows which the file uses, so any might be taken for it.
fn push_cell(out: &mut String, text: &str, delimiter: u8, is_alone: bool) {
    let is_special = |byte| {
        byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r') || is_alone && b",;\t|".contains(&byte)
    };
    if matches!(text, "" | "\\N") || text.trim_ascii().len() < text.len() || text.bytes().any(is_special) {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(text);
    }
}

/// The line of column names.
pub fn csv_header(schema: &Schema, delimiter: u8) -> String {
    let mut out = String::new();
    for (index, field) in schema.fields.iter().enumerate() {
        out.extend((index > 0).then_some(char::from(delimiter)));
        push_cell(&mut out, field.name(), delimiter, true);
    }
    out + "\n"
}

/// A line for each row. NULL is an empty cell, and the empty string is a quoted one.
///
/// An import skips blank rows. With `marks_null_rows`, a row of NULLs is not blank: it has `""` in a
/// column of numbers or dates, which any reader takes for NULL, or else `\N`.
pub fn csv_lines(batch: &RecordBatch, delimiter: u8, marks_null_rows: bool) -> Result<String> {
    let (mut columns, mut out, mut text) = (Speller::all(batch)?, String::new(), String::new());
    let is_typed = |column: &arrow::array::ArrayRef| {
        column.data_type().is_primitive() && column.null_count() < column.len()
    };
    let (marked, mark) =
        batch.columns().iter().position(is_typed).map_or((0, "\\N"), |index| (index, "\"\""));
    for row in 0..batch.num_rows() {
        let is_blank = marks_null_rows && columns.iter().all(|column| column.is_null(row));
        for (index, column) in columns.iter_mut().enumerate() {
            out.extend((index > 0).then_some(char::from(delimiter)));
            if !column.is_null(row) {
                column.spell(row, &mut text)?;
                push_cell(&mut out, &text, delimiter, batch.num_columns() == 1);
            } else if is_blank && index == marked {
                out.push_str(mark);
            }
        }
        out.push('\n');
    }
    Ok(out)
}
