//! Rows that a caller hands over for statements to read, any number of times.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tarsia::spill::{self, Spill, Spilled};
use tarsia::{Error, Result, Snapshot};

use crate::names::same_name;
use crate::provider::{Extent, Streamed};

/// Rows in memory or, if a [`Spool`] took too many for that, on disk. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Source {
    schema: SchemaRef,
    parts: Arc<[Part]>,
    extent: Extent,
}

#[derive(Clone, Debug)]
enum Part {
    Held(RecordBatch),
    Spilled(Spilled),
}

/// Gathers a stream into a [`Source`], within a session's memory limit.
#[derive(Debug)]
pub struct Spool {
    parts: Vec<Part>,
    extent: Extent,
    most_held_bytes: usize,
    spill: Option<Spill>,
}

impl Spool {
    pub(crate) fn new(most_held_bytes: usize) -> Self {
        Self { parts: Vec::new(), extent: Extent::default(), most_held_bytes, spill: None }
    }

    /// Adds rows.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.extent.rows += batch.num_rows();
        self.extent.bytes += spill::bytes_of(&batch);
        self.parts.push(Part::Held(batch));
        if self.extent.bytes > self.most_held_bytes {
            let spill = self.spill.get_or_insert_default();
            for part in self.parts.iter_mut().rev() {
                let Part::Held(batch) = part else { break };
                *part = Part::Spilled(spill.write(batch)?);
            }
        }
        Ok(())
    }

    /// A batch of another schema has its columns matched by name, and cast.
    pub fn finish(self, schema: SchemaRef) -> Result<Source> {
        let mut seen = std::collections::HashSet::new();
        match schema.fields.iter().find(|field| !seen.insert(field.name().to_lowercase())) {
            Some(twice) => Err(Error::invalid(format!(
                "the data has two columns named {:?} (names match without regard to case)",
                twice.name()
            ))),
            None => Ok(Source { schema, parts: self.parts.into(), extent: self.extent }),
        }
    }
}

impl Source {
    /// Rows that are in memory already, and stay there.
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Self> {
        let mut spool = Spool::new(usize::MAX);
        batches.into_iter().try_for_each(|batch| spool.push(batch))?;
        spool.finish(schema)
    }

    pub(crate) fn of_batch(batch: RecordBatch) -> Result<Self> {
        Self::new(batch.schema(), vec![batch])
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Gives keys the type that the table would store them in, where a comparison would round or
    /// shift them otherwise. `keys` pairs the table's column with the rows' own.
    pub(crate) fn fit_keys(&mut self, keys: &[(String, String)], table: &Snapshot) -> Result<()> {
        use DataType as T;
        for (stored, own) in keys.iter().filter(|(stored, _)| !same_name(stored, tarsia::ROW_ID)) {
            let stored = table.column(stored)?;
            let fit = |field: &FieldRef| {
                let differs = match (field.data_type(), stored.data_type()) {
                    (T::Date32 | T::Date64, T::Timestamp(_, Some(_))) => true,
                    (T::Timestamp(own, None), T::Timestamp(unit, Some(_))) => own <= unit,
                    (from, to) => from.is_floating() && (to.is_integer() || to.is_floating()),
                };
                match differs && same_name(field.name(), own) {
                    true => Arc::new(field.as_ref().clone().with_data_type(stored.data_type().clone())),
                    false => field.clone(),
                }
            };
            self.schema = Arc::new(Schema::new(self.schema.fields.iter().map(fit).collect::<Fields>()));
        }
        Ok(())
    }

    /// There is always a batch, so that its schema gets checked.
    pub(crate) fn stream(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let Self { schema, parts, .. } = self.clone();
        let read = move |index: usize| match parts.get(index) {
            Some(Part::Held(batch)) => conform(batch.clone(), &schema),
            Some(Part::Spilled(spilled)) => conform(spilled.read()?, &schema),
            None => Ok(RecordBatch::new_empty(schema.clone())),
        };
        stream::iter(0..self.parts.len().max(1)).map(read).boxed()
    }
}

impl From<Source> for Streamed {
    fn from(source: Source) -> Self {
        let (schema, extent) = (source.schema.clone(), Some(source.extent));
        let is_held = source.parts.iter().all(|part| matches!(part, Part::Held(_)));
        Self { schema, extent, is_held, start: Arc::new(move || source.stream()) }
    }
}

fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref().fields == schema.fields {
        return Ok(batch);
    }
    let column = |field: &FieldRef| {
        let values = batch.column_by_name(field.name());
        let values = values.ok_or_else(|| Error::invalid("only some batches have it"))?;
        if values.data_type() == field.data_type() {
            Ok(values.clone())
        } else {
            tarsia::cast::assign(values, field.data_type())
        }
    };
    let columns = schema.fields.iter().map(|field| {
        column(field).map_err(|error: Error| error.context(format_args!("column {:?}", field.name())))
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
