//! Adding rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};

use super::derive::{Formula, check_not_generated};
use super::held::{Held, Place};
use super::segments::SegmentWriter;
use crate::file::{FileWriter, Staging};
use crate::format::{Action, Field, Literal, Segment, State, fold_case};
use crate::partition::Partitioning;
use crate::spill::{Spill, Spilled};
use crate::store::GROUP_BYTES;
use crate::{Data, Error, Monitor, Result, Transaction, arrays, cast, task};

const YIELD_ROWS: usize = 1024;
/// A partition with this much is worth a segment, even if more may come.
const AMPLE_BYTES: usize = 64 << 20;

impl Transaction {
    /// Adds rows. A column may be left out only if it has a default or is filled by a backfill.
    /// Generated columns are always left out.
    pub async fn append(&mut self, data: impl Into<Data>) -> Result<()> {
        let (mut txn, mut batches) = (self.fork("APPEND"), data.into().open()?);
        let mut appender = Appender::new(&txn)?;
        while let Some(batch) = batches.try_next().await? {
            appender.write_batch(&batch).await?;
        }
        txn.draft.report.rows_changed += txn.add_segments(appender.finish().await?)?;
        self.join(txn)
    }

    /// Numbers new segments and adds them. Returns how many live rows they have.
    pub(crate) fn add_segments(&mut self, segments: Vec<Segment>) -> Result<u64> {
        let rows = segments.iter().map(|segment| u64::from(segment.live_rows())).sum();
        for segment in segments {
            self.push(Action::AddSegment(Arc::new(Segment {
                id: self.draft.state.next_segment,
                ..segment
            })))?;
        }
        Ok(rows)
    }
}

/// A caller's batch as pieces of a workable size, each with every stored field. Generated ones are
/// still to be computed.
fn conform<'a>(
    state: &'a State,
    batch: &'a RecordBatch,
) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + 'a> {
    let (fields, given) = (state.schema().fields(), batch.schema_ref().fields());
    let mut sources: HashMap<_, usize> = HashMap::default();
    for (index, column) in given.iter().enumerate() {
        let field = match fields.get(index) {
            Some(field) if field.name == *column.name() => field,
            _ => state.field(column.name())?,
        };
        check_not_generated(state, field)?;
        if !field.metadata.is_empty() {
            cast::check_extension(column, &field.to_arrow())?;
        }
        if sources.insert(field.id, index).is_some() {
            return Err(Error::invalid(format!(
                "the data has two columns named {:?}",
                fold_case(column.name())
            )));
        }
    }
    let definition = &state.definition;
    let is_filled = |field: &Field| {
        field.default.is_some()
            || definition.generation(field.id).is_some()
            || definition.tracker(field.id).is_some() && !field.required
    };
    if let Some(missing) = fields.iter().find(|field| !sources.contains_key(&field.id) && !is_filled(field)) {
        return Err(Error::invalid(format!(
            "the data lacks the column {:?} of table {:?}",
            missing.name, state.name
        )));
    }
    let column = move |field: &Field, start, rows| match sources.get(&field.id) {
        Some(&index) => cast::conform(&batch.column(index).slice(start, rows), field),
        None => arrays::repeat(&field.default_value()?, rows),
    };
    Ok(pieces(batch).map(move |rows| {
        definition.stored_fields().map(|field| column(field, rows.start, rows.len())).collect()
    }))
}

/// Cuts a batch into ranges of rows whose stored form fits a row group. An empty batch gives one.
pub(super) fn pieces(batch: &RecordBatch) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next?;
        let most = (batch.num_rows() - start).min(1 << 20);
        let end = start
            + arrays::rows_that_fit(most, GROUP_BYTES, |rows| {
                arrays::bytes_of_all(batch.columns(), start..start + rows)
            });
        next = Some(end).filter(|&end| end < batch.num_rows());
        Some(start..end)
    })
}

/// Turns rows into segments, each in its partition.
///
/// Rows of a partitioned table are held, and then written one partition after another. When the
/// write buffer is full, those of partitions that would make small segments are spilled. So any
/// number of partitions, in any order, needs few open files and makes few segments.
pub(super) struct Appender {
    staging: Arc<Staging>,
    state: Arc<State>,
    partitioning: Partitioning,
    /// The time partition of rows that arrive now.
    pub arrival: Literal,
    /// Compiled at the first batch, since only inserts need them.
    formulas: Option<Vec<Formula>>,
    unpartitioned: SegmentWriter,
    held: Held,
    converter: Option<RowConverter>,
    by_key: HashMap<Box<[u8]>, usize>,
    partitions: Vec<Waiting>,
    spill: Spill,
    done: Vec<Segment>,
}

/// A partition's rows that are not yet written.
#[derive(Default)]
struct Waiting {
    values: Vec<Literal>,
    spilled: Vec<Spilled>,
    spilled_rows: usize,
    spilled_bytes: usize,
    places: Vec<Place>,
}

impl Appender {
    pub fn new(txn: &Transaction) -> Result<Self> {
        let state = txn.state();
        let partitioning = Partitioning::new(&state.definition)?;
        Ok(Self {
            staging: txn.staging.clone(),
            arrival: partitioning.arrival(txn.store().storage.now())?,
            unpartitioned: SegmentWriter::new(&txn.staging, &state.definition, Vec::new()),
            state,
            partitioning,
            formulas: None,
            held: Held::default(),
            converter: None,
            by_key: HashMap::default(),
            partitions: Vec::new(),
            spill: Spill::default(),
            done: Vec::new(),
        })
    }

    pub async fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let state = self.state.clone();
        for columns in conform(&state, batch)? {
            let columns = self.with_generated(columns?)?;
            self.write(columns).await?;
        }
        Ok(())
    }

    fn with_generated(&mut self, mut columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let (state, rows) = (&self.state, columns[0].len());
        if self.formulas.is_none() {
            let formulas = state
                .definition
                .generated
                .iter()
                .map(|generated| Formula::new(&self.staging.store, state, generated));
            self.formulas = Some(formulas.collect::<Result<_>>()?);
        }
        let place = |field: &Field| state.schema().fields().partition_point(|earlier| earlier.id < field.id);
        for Formula { field, expression, inputs } in self.formulas.iter().flatten() {
            let input = |index: usize| Ok(columns[inputs[index].field().map_or(0, place)].clone());
            let values = expression
                .evaluate(rows, input)
                .map_err(|error| error.context(format_args!("column {:?}", field.name)))?;
            columns[place(field)] = cast::conform(&values, field)?;
        }
        Ok(columns)
    }

    /// Takes every column, in its stored type.
    pub async fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let rows = columns[0].len();
        Monitor::add_rows(rows);
        // Input that is always ready would otherwise leave no moment to cancel in.
        if rows >= YIELD_ROWS {
            tokio::task::yield_now().await;
        }
        if self.state.definition.partition_by.is_empty() {
            return self.unpartitioned.write(&columns).await;
        }
        let keys = self.partitioning.keys(&columns, &self.arrival)?;
        let converter = match &mut self.converter {
            Some(converter) => converter,
            slot => slot.insert(RowConverter::new(
                keys.iter().map(|key| SortField::new(key.data_type().clone())).collect(),
            )?),
        };
        let batch = self.held.push(columns, rows);
        for (row, key) in converter.convert_columns(&keys)?.iter().enumerate() {
            let index = match self.by_key.get(key.data()) {
                Some(&index) => index,
                None => {
                    let values =
                        keys.iter().map(|key| Literal::of(&key.slice(row, 1))).collect::<Result<_>>()?;
                    self.partitions.push(Waiting { values, ..Waiting::default() });
                    *self.by_key.entry(key.data().into()).or_insert(self.partitions.len() - 1)
                }
            };
            self.partitions[index].places.push((batch, row));
        }
        if self.held.bytes() >= self.staging.store.options.write_buffer_bytes {
            self.spill_crumbs()?;
            self.write_held(|partition| !partition.places.is_empty()).await
        } else {
            Ok(())
        }
    }

    /// The new segments, whose ids are still to be set.
    pub async fn finish(mut self) -> Result<Vec<Segment>> {
        self.write_held(|partition| partition.spilled_rows + partition.places.len() > 0).await?;
        self.done.extend(self.unpartitioned.finish().await?);
        Ok(self.done)
    }

    fn spill_crumbs(&mut self) -> Result<()> {
        let options = &self.staging.store.options;
        let ample_rows = self.held.rows_in(AMPLE_BYTES).min(options.segment_rows as usize);
        for partition in &mut self.partitions {
            if partition.spilled_rows + partition.places.len() < ample_rows {
                for places in std::mem::take(&mut partition.places).chunks(self.held.rows_per_gather(options))
                {
                    let columns = self.held.gather(places)?;
                    partition.spilled_bytes += arrays::bytes_of_all(&columns, 0..places.len());
                    partition.spilled.push(self.spill.write_columns(columns)?);
                    partition.spilled_rows += places.len();
                }
            }
        }
        Ok(())
    }

    /// Afterwards nothing is held, so `is_due` must choose all partitions with held rows.
    async fn write_held(&mut self, is_due: fn(&Waiting) -> bool) -> Result<()> {
        let (held, store) = (Arc::new(std::mem::take(&mut self.held)), &self.staging.store);
        let rows_per_gather = held.rows_per_gather(&store.options);
        let take = |partition: &mut Waiting| {
            std::mem::replace(partition, Waiting { values: partition.values.clone(), ..Waiting::default() })
        };
        let due: Vec<_> =
            self.partitions.iter_mut().filter(|partition| is_due(partition)).map(take).collect();
        let bytes = |partition: &Waiting| partition.spilled_bytes + partition.places.len() * held.row_bytes();
        let per_writer = due.iter().map(bytes).fold(1, usize::max).min(FileWriter::most_held_bytes(store));
        let written = task::map_ordered(
            futures::stream::iter(due).map(Ok),
            (store.options.write_buffer_bytes / per_writer).clamp(1, store.read_ahead()),
            |partition: Waiting| {
                let (held, mut writer) = (
                    held.clone(),
                    SegmentWriter::new(&self.staging, &self.state.definition, partition.values),
                );
                async move {
                    for block in partition.spilled {
                        writer.write(block.read()?.columns()).await?;
                    }
                    for places in partition.places.chunks(rows_per_gather) {
                        writer.write(&held.gather(places)?).await?;
                    }
                    writer.finish().await
                }
            },
        );
        let segments: Vec<_> = written.boxed().try_concat().await?;
        self.done.extend(segments);
        Ok(())
    }
}
