//! The oracle: a table as a vector of rows. Every cell is a small number, whatever its column's type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use fastrand::Rng;
use tarsia::{Comparison, Filter, Value, col, computed};

use tarsia_tests::compiler::sum;

use crate::support::{batch, cast};

pub type Cell = Option<i64>;

/// The places of the two columns that every table has.
pub const ID: usize = 0;
pub const PART: usize = 1;

#[derive(Clone, Debug)]
pub struct Column {
    /// Stays through renames, and is never used again.
    pub identity: u64,
    pub name: String,
    pub data_type: DataType,
    pub default: Option<i64>,
    /// For a generated column, its number for [`sum`] and the identities of its inputs, which
    /// come before it.
    pub formula: Option<(i64, Vec<u64>)>,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// Stays until the row is deleted or moved.
    pub identity: u64,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, Default)]
pub struct Plain {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Whether the table's order is still that of insertion.
    pub ordered: bool,
    /// How often the table has been replaced.
    pub generation: u32,
}

impl Column {
    pub fn array(&self, cells: impl IntoIterator<Item = Cell>) -> ArrayRef {
        let cells = cells.into_iter();
        let array: ArrayRef = match self.data_type.is_numeric() {
            true => Arc::new(Int64Array::from_iter(cells)),
            // Padded, so that text sorts as the numbers do.
            false => Arc::new(StringArray::from_iter(cells.map(|cell| Some(format!("{:03}", cell?))))),
        };
        cast(&array, &self.data_type)
    }

    pub fn value(&self, cell: Cell) -> Value {
        Value(self.array([cell]))
    }
}

pub fn cells(array: &ArrayRef) -> Vec<Cell> {
    cast(array, &DataType::Int64).as_primitive::<Int64Type>().iter().collect()
}

pub fn rows_of(batches: &[RecordBatch]) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> = batch.columns().iter().map(cells).collect();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row]).collect()));
    }
    rows
}

pub fn random_cell(rng: &mut Rng, column: usize) -> Cell {
    (rng.u8(..6) > 0).then(|| rng.i64(0..if column == PART { 4 } else { 100 }))
}

impl Plain {
    pub fn place_of(&self, identity: u64) -> Option<usize> {
        self.columns.iter().position(|column| column.identity == identity)
    }

    /// Computes every generated cell anew.
    pub fn derive(&mut self) {
        for (index, column) in self.columns.iter().enumerate() {
            let Some((number, inputs)) = &column.formula else { continue };
            let inputs: Vec<_> = inputs.iter().map(|&input| self.place_of(input).unwrap()).collect();
            for row in &mut self.rows {
                row.cells[index] = sum(*number, inputs.iter().map(|&input| row.cells[input]));
            }
        }
    }

    /// The given columns of some rows.
    pub fn batch(&self, rows: &[Row], columns: &[usize]) -> RecordBatch {
        batch(columns.iter().map(|&index| {
            let column = &self.columns[index];
            (&column.name, column.array(rows.iter().map(|row| row.cells[index])))
        }))
    }
}

/// A condition that both the engine and the oracle can test.
#[derive(Clone, Debug)]
pub enum Condition {
    All,
    Compare(usize, Comparison, i64),
    In(usize, Vec<Cell>),
    Null(usize, bool),
    MultipleOf(usize, i64),
    And(Box<[Condition; 2]>),
    Or(Box<[Condition; 2]>),
}

impl Condition {
    pub fn random(rng: &mut Rng, plain: &Plain) -> Self {
        use Comparison::*;
        let column = rng.usize(..plain.columns.len());
        // Values that are there lie on the edges of bounds, where pruning goes wrong.
        let present = |rng: &mut Rng| rng.choice(&plain.rows).and_then(|row| row.cells[column]);
        let pair = |rng: &mut Rng| Box::new([Self::random(rng, plain), Self::random(rng, plain)]);
        match rng.u8(..12) {
            0 => Self::All,
            1 => Self::In(column, (0..rng.u8(..4)).map(|_| present(rng)).collect()),
            2 => Self::Null(column, rng.bool()),
            3 | 4 => Self::MultipleOf(column, rng.i64(2..12)),
            5 => Self::And(pair(rng)),
            6 => Self::Or(pair(rng)),
            _ => {
                let comparison = rng.choice([Eq, NotEq, Lt, LtEq, Gt, GtEq]).unwrap();
                Self::Compare(column, comparison, present(rng).unwrap_or(2))
            }
        }
    }

    pub fn partition(value: Cell) -> Self {
        value.map_or(Self::Null(PART, true), |value| Self::Compare(PART, Comparison::Eq, value))
    }

    pub fn holds(&self, row: &[Cell]) -> bool {
        match self {
            Self::All => true,
            Self::Compare(column, comparison, value) => row[*column].is_some_and(|cell| match comparison {
                Comparison::Eq => cell == *value,
                Comparison::NotEq => cell != *value,
                Comparison::Lt => cell < *value,
                Comparison::LtEq => cell <= *value,
                Comparison::Gt => cell > *value,
                Comparison::GtEq => cell >= *value,
            }),
            Self::In(column, values) => row[*column].is_some() && values.contains(&row[*column]),
            Self::Null(column, null) => row[*column].is_none() == *null,
            Self::MultipleOf(column, factor) => row[*column].is_some_and(|cell| cell % factor == 0),
            Self::And(both) => both.iter().all(|condition| condition.holds(row)),
            Self::Or(either) => either.iter().any(|condition| condition.holds(row)),
        }
    }

    pub fn filter(&self, plain: &Plain) -> Filter {
        let name = |column: usize| plain.columns[column].name.clone();
        match *self {
            Self::All => Filter::ALL,
            Self::Compare(column, comparison, value) => {
                Filter::Compare(name(column), comparison, plain.columns[column].value(Some(value)))
            }
            Self::In(column, ref values) => {
                col(name(column)).is_in(plain.columns[column].array(values.clone()))
            }
            Self::Null(column, true) => col(name(column)).is_null(),
            Self::Null(column, false) => col(name(column)).is_not_null(),
            Self::MultipleOf(column, factor) => {
                Filter::expression(computed(&[&name(column)], move |batch| {
                    let passed = cells(batch.column(0)).into_iter().map(|cell| Some(cell? % factor == 0));
                    Ok(Arc::new(BooleanArray::from_iter(passed)))
                }))
            }
            Self::And(ref both) => both[0].filter(plain).and(both[1].filter(plain)),
            Self::Or(ref either) => either[0].filter(plain).or(either[1].filter(plain)),
        }
    }
}
