//! Calling a backfill's function, and keeping its results so that a conflict wastes none.
//!
//! They are found again by their inputs, since the write that won may have moved or changed rows.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{filter, filter_record_batch, interleave, take_record_batch};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;

use super::Backfill;
use super::held::Place;
use crate::format::Field;
use crate::{Error, Result, cast};

pub(crate) struct Worker<F> {
    function: F,
    /// The inputs and outputs of the calls whose results are not committed.
    calls: Vec<(RecordBatch, Vec<ArrayRef>)>,
    /// Their rows that this attempt has not used, by their inputs. Each is used once.
    unused: HashMap<Box<[u8]>, Vec<Place>>,
    /// How many rows this attempt has taken.
    rows: usize,
    /// Why the function cannot go on. What it did before is still committed.
    pub failure: Option<Error>,
    pub finished: bool,
}

/// The results for one batch.
pub(crate) struct Outputs {
    /// The outputs of at least one call.
    pub parts: Vec<Vec<ArrayRef>>,
    /// Where each row is among them. By default there is one part, with just those rows.
    places: Option<Vec<Place>>,
}

impl Outputs {
    pub fn conform(&self, fields: &[Field]) -> Result<Vec<ArrayRef>> {
        let column = |(index, field): (usize, &Field)| {
            let parts = self.parts.iter().map(|part| cast::conform(&part[index], field));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            match &self.places {
                Some(places) => Ok(interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), places)?),
                None => Ok(parts[0].clone()),
            }
        };
        fields.iter().enumerate().map(column).collect()
    }
}

/// Bytes that are equal for equal rows. Rows of a type that has no such form are not found again.
fn keys(inputs: &RecordBatch) -> Option<Vec<Box<[u8]>>> {
    if inputs.num_columns() == 0 {
        return Some(vec![Box::default(); inputs.num_rows()]);
    }
    let fields = inputs.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect()).ok()?.convert_columns(inputs.columns()).ok()?;
    Some(rows.iter().map(|row| row.data().into()).collect())
}

impl<F: FnMut(&RecordBatch) -> Result<Vec<ArrayRef>>> Worker<F> {
    pub fn new(function: F) -> Self {
        Self {
            function,
            calls: Vec::new(),
            unused: HashMap::default(),
            rows: 0,
            failure: None,
            finished: false,
        }
    }

    /// Starts an attempt at a round, and returns the most rows that it may take. A repeat takes no
    /// more than the attempt before it, so that it is quick and can win against a busy writer.
    pub fn begin(&mut self) -> usize {
        self.unused.clear();
        for (call, (inputs, _)) in self.calls.iter().enumerate().rev() {
            for (row, key) in keys(inputs).unwrap_or_default().into_iter().enumerate().rev() {
                self.unused.entry(key).or_default().push((call, row));
            }
        }
        self.finished = false;
        Some(std::mem::take(&mut self.rows)).filter(|&rows| rows > 0).unwrap_or(usize::MAX)
    }

    /// Forgets the round's results, except those that a repeat had no room for.
    pub fn end(&mut self, was_repeated: bool) -> Result<()> {
        let (calls, unused) = (std::mem::take(&mut self.calls), std::mem::take(&mut self.unused));
        self.rows = 0;
        if !was_repeated {
            return Ok(());
        }
        let mut keep: Vec<_> = calls.iter().map(|(inputs, _)| vec![false; inputs.num_rows()]).collect();
        unused.into_values().flatten().for_each(|(call, row)| keep[call][row] = true);
        for ((inputs, outputs), keep) in calls.iter().zip(keep).filter(|(_, keep)| keep.contains(&true)) {
            let keep = BooleanArray::from(keep);
            let outputs = outputs.iter().map(|output| Ok(filter(output, &keep)?)).collect::<Result<_>>()?;
            self.calls.push((filter_record_batch(inputs, &keep)?, outputs));
        }
        Ok(())
    }

    /// Calls the function on those of the rows that it has not seen.
    pub fn outputs(&mut self, inputs: &RecordBatch, spec: &Backfill) -> Result<Outputs> {
        self.rows += inputs.num_rows();
        let keys = if self.unused.is_empty() { None } else { keys(inputs) };
        let known: Vec<_> = keys.iter().flatten().map(|key| self.unused.get_mut(key)?.pop()).collect();
        if known.iter().all(Option::is_none) {
            return Ok(Outputs { parts: vec![self.call(inputs, spec)?], places: None });
        }
        let (mut parts, mut part_of, mut new) = (Vec::new(), HashMap::default(), Vec::new());
        for &(call, _) in known.iter().flatten() {
            part_of.entry(call).or_insert_with(|| {
                parts.push(self.calls[call].1.clone());
                parts.len() - 1
            });
        }
        let place = |(known, row): (&Option<Place>, u64)| match *known {
            Some((call, row)) => (part_of[&call], row),
            None => {
                new.push(row);
                (parts.len(), new.len() - 1)
            }
        };
        let places = Some(known.iter().zip(0..).map(place).collect());
        if !new.is_empty() {
            let new = match inputs.num_columns() {
                0 => inputs.slice(0, new.len()),
                _ => take_record_batch(inputs, &UInt64Array::from(new))?,
            };
            parts.push(self.call(&new, spec)?);
        }
        Ok(Outputs { parts, places })
    }

    fn call(&mut self, inputs: &RecordBatch, spec: &Backfill) -> Result<Vec<ArrayRef>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let (outputs, wanted, rows) = ((self.function)(inputs)?, spec.outputs.len(), inputs.num_rows());
        if outputs.len() != wanted {
            return Err(Error::invalid(format!(
                "the function gave {} columns, and {wanted} are being filled",
                outputs.len()
            )));
        } else if let Some(((name, _), wrong)) =
            spec.outputs.iter().zip(&outputs).find(|(_, output)| output.len() != rows)
        {
            return Err(Error::invalid(format!(
                "the function gave {} values of column {name:?} for {rows} rows",
                wrong.len()
            )));
        }
        self.calls.push((inputs.clone(), outputs.clone()));
        Ok(outputs)
    }
}
