//! Turning stored columns into the batches that the caller asked for.

use crate::file::pack_text;
use crate::{Result, arrays};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};

pub(super) struct Output {
    pub schema: SchemaRef,
    /// For each column of the schema, its index among those read.
    pub sources: Vec<usize>,
    pub map: fn(&ArrayRef) -> ArrayRef,
    pub batch_size: usize,
}

impl Output {
    pub fn batch(&self, columns: &[ArrayRef], rows: std::ops::Range<usize>) -> Result<RecordBatch> {
        let declared = self.sources.iter().zip(&self.schema.fields).map(|(&source, field)| {
            let column = &columns[source];
            let column = if column.len() == rows.len() {
                column.clone()
            } else {
                column.slice(rows.start, rows.len())
            };
            // Arrow's cast gives the same, more slowly.
            let text =
                column.as_string_opt().filter(|_| matches!(field.data_type(), DataType::Dictionary(..)));
            text.and_then(|text| pack_text(text, field.data_type()))
                .unwrap_or_else(|| arrays::convert(&column, field.data_type()))
                .map(|column| (self.map)(&column))
                .map_err(|error| error.context(format_args!("column {:?}", field.name())))
        });
        arrays::batch(&self.schema, declared.collect::<Result<_>>()?, rows.len())
    }

    pub fn batches(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut start, mut size) = (Vec::new(), 0, self.batch_size.min(rows));
        while start < rows {
            let end = rows.min(start + size);
            match self.batch(columns, start..end) {
                Ok(batch) => {
                    batches.push(batch);
                    start = end;
                }
                // A dictionary with narrow keys can hold only so many distinct values.
                Err(_) if size > 1 => size /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(batches)
    }
}
