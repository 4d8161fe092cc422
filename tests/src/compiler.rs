//! The smallest language for generated columns: an expression is a number to add to its inputs.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema};
use tarsia::{Compiler, Error, Expression, Generation, Result, computed};

/// Compiles a number to its [`sum`] with the inputs.
#[derive(Debug)]
pub struct Sums;

/// Modulo 100, and NULL if any input is.
pub fn sum(number: i64, inputs: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    Some((number + inputs.sum::<Option<i64>>()?) % 100)
}

pub fn generation(number: i64, columns: &[&str]) -> Generation {
    let inputs = columns.iter().enumerate().map(|(index, &column)| (format!("x{index}"), column.into()));
    Generation { expression: number.to_string(), inputs: inputs.collect() }
}

impl Compiler for Sums {
    fn compile(&self, expression: &str, inputs: &Schema, output: &DataType) -> Result<Arc<dyn Expression>> {
        let number = expression.parse().map_err(|_| Error::invalid("the expression is not a number"))?;
        let names: Vec<_> = inputs.fields.iter().map(|field| field.name().as_str()).collect();
        let output = output.clone();
        Ok(computed(&names, move |batch| {
            let columns = batch.columns().iter().map(|column| Ok(cast(column, &DataType::Int64)?));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let columns: Vec<Vec<_>> =
                columns.iter().map(|column| column.as_primitive::<Int64Type>().iter().collect()).collect();
            let sums = (0..batch.num_rows()).map(|row| sum(number, columns.iter().map(|column| column[row])));
            Ok(cast(&Int64Array::from_iter(sums), &output)?)
        }))
    }
}
