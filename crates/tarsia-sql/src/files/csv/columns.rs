//! Turning one column of a chunk's cells into an array.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray, StringBuilder,
    new_empty_array,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Float64Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};

use super::kinds::Kind;
use super::records::{Cell, Dialect};
use super::values::{self, Marks, is_missing};
use crate::files::json::decoded_as;
use crate::files::mixed::cast_parsed;

/// The error is the row of the first cell that does not fit.
type Parsed<T = ArrayRef> = Result<T, usize>;

pub(super) struct Column<'a> {
    pub text: &'a str,
    pub cells: &'a [Cell],
    pub dialect: Dialect,
    pub spaced: bool,
    pub null_texts: &'a [String],
    /// Whether a cell that a kind cannot read may mean that the kind is wrong.
    pub is_guess: bool,
}

impl<'a> Column<'a> {
    #[inline]
    fn is_null(&self, cell: &str) -> bool {
        cell.is_empty() || self.null_texts.iter().any(|null| null == cell)
    }

    /// The cell as a column that is not text sees it.
    #[inline]
    pub fn value(&self, cell: Cell) -> Option<&'a str> {
        Some(cell.raw(self.text).trim_ascii()).filter(|cell| !self.is_null(cell) && !is_missing(cell))
    }

    pub fn read(&self, kind: Kind, wanted: &DataType, is_typed: bool) -> Parsed {
        if wanted.is_string() && (is_typed || kind == Kind::Text) {
            return cast(self.strings(), wanted);
        } else if !is_typed {
            return self.parse(kind);
        }
        match kind {
            _ if wanted.is_nested() || wanted.is_binary() => self.json(wanted),
            Kind::Empty if self.is_guess => cast(self.parse(kind)?, wanted),
            Kind::Text | Kind::Empty => cast(self.trimmed(Marks::Plain)?, wanted),
            // A double would round the digits.
            Kind::Float(marks) if wanted.is_decimal() => cast(self.trimmed(marks)?, wanted),
            _ => match self.parse(kind) {
                Err(row) if kind.is_standard() && !self.is_guess => {
                    cast(self.trimmed(Marks::Plain)?, wanted).map_err(|other| other.max(row))
                }
                parsed => cast(parsed?, wanted),
            },
        }
    }

    fn parse(&self, kind: Kind) -> Parsed {
        Ok(match kind {
            Kind::Integer(Marks::Plain) => Arc::new(self.primitive::<Int64Type>(values::integer)?),
            Kind::Float(Marks::Plain) => Arc::new(self.primitive::<Float64Type>(values::float)?),
            Kind::Integer(marks) => {
                Arc::new(self.primitive::<Int64Type>(|cell| values::integer(&values::plain(cell, marks)?))?)
            }
            Kind::Float(marks) => {
                Arc::new(self.primitive::<Float64Type>(|cell| values::float(&values::plain(cell, marks)?))?)
            }
            Kind::Date(order) => Arc::new(self.primitive::<Date32Type>(|cell| values::date(cell, order))?),
            Kind::Timestamp(order) => {
                Arc::new(self.primitive::<TimestampMicrosecondType>(|cell| values::timestamp(cell, order))?)
            }
            Kind::Instant => {
                Arc::new(self.primitive::<TimestampMicrosecondType>(values::instant)?.with_timezone("UTC"))
            }
            Kind::Time => Arc::new(self.primitive::<Time64MicrosecondType>(values::time)?),
            Kind::Boolean => Arc::new(self.each(values::boolean).collect::<Parsed<BooleanArray>>()?),
            Kind::Text => self.strings(),
            Kind::Empty => match self.cells.iter().position(|&cell| self.value(cell).is_some()) {
                Some(row) => return Err(row),
                None => self.strings(),
            },
        })
    }

    fn each<T>(&self, parse: impl Fn(&'a str) -> Option<T>) -> impl Iterator<Item = Parsed<Option<T>>> {
        let cells = self.cells.iter().enumerate();
        cells.map(move |(row, &cell)| self.value(cell).map(|cell| parse(cell).ok_or(row)).transpose())
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Parsed<PrimitiveArray<T>> {
        let (mut values, mut nulls) =
            (Vec::with_capacity(self.cells.len()), NullBufferBuilder::new(self.cells.len()));
        for (row, cell) in self.cells.iter().enumerate() {
            let cell = cell.raw(self.text).trim_ascii();
            let value = match self.is_null(cell) {
                true => None,
                false => match parse(cell) {
                    None if !is_missing(cell) => return Err(row),
                    value => value,
                },
            };
            values.push(value.unwrap_or_default());
            nulls.append(value.is_some());
        }
        Ok(PrimitiveArray::new(values.into(), nulls.finish()))
    }

    /// Without quotes, an empty cell and `\N` are NULL.
    fn strings(&self) -> ArrayRef {
        let bytes = self.cells.iter().map(|cell| (cell.end - cell.start) as usize).sum();
        let mut strings = StringBuilder::with_capacity(self.cells.len(), bytes);
        for cell in self.cells {
            let text = cell.text(self.text, self.dialect);
            let text = if self.spaced && !cell.quoted { text.trim_start_matches(' ') } else { &text };
            if !cell.quoted && matches!(text, "" | "\\N") || self.null_texts.iter().any(|null| null == text) {
                strings.append_null();
            } else {
                strings.append_value(text);
            }
        }
        Arc::new(strings.finish())
    }

    fn trimmed(&self, marks: Marks) -> Parsed {
        let spell = |cell: &str| {
            if marks == Marks::Plain { Some(cell.to_owned()) } else { values::plain(cell, marks) }
        };
        Ok(Arc::new(self.each(spell).collect::<Parsed<StringArray>>()?))
    }

    /// Nested values are JSON and bytes are hexadecimal, as an export writes them.
    fn json(&self, wanted: &DataType) -> Parsed {
        let decoded = &decoded_as(&DataType::Utf8, wanted);
        let decode = |cells: &[Cell]| {
            let builder =
                arrow::json::ReaderBuilder::new_with_field(Field::new("cell", decoded.clone(), true))
                    .with_coerce_primitive(true);
            let mut decoder =
                builder.with_batch_size(cells.len() + 1).with_strict_mode(true).build_decoder().ok()?;
            for &cell in cells {
                let text = cell.text(self.text, self.dialect);
                let json = match self.value(cell) {
                    None if wanted.is_nested() || !cell.quoted => "null\n".into(),
                    _ if wanted.is_nested() => format!("{text}\n"),
                    _ => format!("\"{text}\"\n"),
                };
                decoder.decode(json.as_bytes()).ok()?;
            }
            let values = decoder
                .flush()
                .ok()?
                .map_or_else(|| new_empty_array(decoded), |batch| batch.column(0).clone());
            (values.len() == cells.len()).then_some(values)
        };
        let first_bad = || self.cells.chunks(1).position(|cell| decode(cell).is_none()).unwrap_or(0);
        cast(decode(self.cells).ok_or_else(first_bad)?, wanted)
    }
}

fn cast(values: ArrayRef, to: &DataType) -> Parsed {
    cast_parsed(&values, to).map_err(|_| {
        (0..values.len()).find(|&row| cast_parsed(&values.slice(row, 1), to).is_err()).unwrap_or(0)
    })
}
