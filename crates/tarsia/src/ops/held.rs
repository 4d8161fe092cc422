//! Rows kept in memory until they can be written in another order.

use arrow::array::ArrayRef;

use crate::{Options, Result, arrays};

/// From so many consecutive rows on, copying runs beats copying rows.
const LONG_RUN: usize = 64;

/// A batch, and a row in it.
pub(super) type Place = (usize, usize);

#[derive(Default)]
pub(super) struct Held {
    /// By column, then by batch.
    columns: Vec<Vec<ArrayRef>>,
    batches: usize,
    rows: usize,
    data_bytes: usize,
}

impl Held {
    /// Returns the batch's number.
    pub fn push(&mut self, columns: Vec<ArrayRef>, rows: usize) -> usize {
        self.data_bytes += arrays::bytes_of_all(&columns, 0..rows);
        self.columns.resize(columns.len(), Vec::new());
        self.columns.iter_mut().zip(columns).for_each(|(batches, column)| batches.push(column));
        self.rows += rows;
        self.batches += 1;
        self.batches - 1
    }

    /// The memory that the rows take, with the caller's note of each one's place.
    pub fn bytes(&self) -> usize {
        self.data_bytes + self.rows * size_of::<Place>() + self.batches * self.columns.len() * 128
    }

    /// On average, and at least one.
    pub fn row_bytes(&self) -> usize {
        (self.data_bytes / self.rows.max(1)).max(1)
    }

    /// How many rows to gather at a time.
    pub fn rows_per_gather(&self, options: &Options) -> usize {
        arrays::rows_that_fit(options.group_rows.max(1) as usize, options.group_bytes(), |rows| {
            rows * self.row_bytes()
        })
    }

    /// About how many rows take this many bytes, and at least one.
    pub fn rows_in(&self, bytes: usize) -> usize {
        (bytes / self.row_bytes()).max(1)
    }

    pub fn gather(&self, places: &[Place]) -> Result<Vec<ArrayRef>> {
        let runs: Vec<_> =
            places.chunk_by(|a, b| (a.0, a.1 + 1) == *b).take(places.len() / LONG_RUN + 1).collect();
        let are_long = !runs.is_empty() && runs.iter().map(|run| run.len()).sum::<usize>() == places.len();
        let gather = |batches: &Vec<ArrayRef>| match are_long {
            true => {
                let slice = |run: &&[Place]| batches[run[0].0].slice(run[0].1, run.len());
                arrays::concat(&runs.iter().map(slice).collect::<Vec<_>>())
            }
            false => Ok(arrow::compute::interleave(
                &batches.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
                places,
            )?),
        };
        self.columns.iter().map(gather).collect()
    }
}
