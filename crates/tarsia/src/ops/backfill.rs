//! Filling columns from a caller's function, in batches that survive its failure.
//!
//! Each round reads pending rows of the latest version, calls the function for a while, and commits
//! the results together with the record that those rows are done.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use futures::TryStreamExt;

use super::derive::flag;
use super::update::{Source, assigned_fields};
use super::worker::Worker;
use crate::format::{Action, Field, FieldId, Literal, State, Tracker};
use crate::layer::{LayerWriter, Shape};
use crate::rows::Rows;
use crate::scan::{Col, Columns, Piece, Plan, Target, at_hand};
use crate::task::lock;
use crate::{Error, Filter, Monitor, NewColumn, Result, Snapshot, Transaction, arrays, col};

/// What [`Table::backfill`](crate::Table::backfill) fills.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backfill {
    /// The columns to fill. One that is new gets the given type, or else that of the first result.
    pub outputs: Vec<(String, Option<DataType>)>,
    /// The columns that the function is given. A write to one makes its row pending again.
    pub inputs: Vec<String>,
    /// Only rows that pass are filled.
    pub filter: Filter,
    /// Fills rows that are done, too.
    pub recompute: bool,
    /// The most rows in one call of the function.
    pub batch_rows: usize,
    /// Commits after this many rows at the latest.
    pub commit_rows: usize,
    /// Lifts the table's `require_partition_filter` rule.
    pub allow_full_scan: bool,
}

impl Backfill {
    /// Fills the pending rows of `outputs` from `inputs`.
    pub fn new(outputs: &[&str], inputs: &[&str]) -> Self {
        Self {
            outputs: outputs.iter().map(|&name| (name.into(), None)).collect(),
            inputs: inputs.iter().map(|&name| name.into()).collect(),
            filter: Filter::ALL,
            recompute: false,
            batch_rows: 8192,
            commit_rows: usize::MAX,
            allow_full_scan: false,
        }
    }

    /// As a tracker lists them: ascending, and each once.
    pub(crate) fn input_ids(&self, state: &State) -> Result<Vec<FieldId>> {
        let ids = self.inputs.iter().map(|name| Ok(state.field(name)?.id));
        Ok(ids.collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
    }
}

impl Snapshot {
    /// How many rows a backfill of the column has still to do, or `None` if it has had no backfill.
    pub async fn pending_rows(&self, column: &str) -> Result<Option<u64>> {
        let Some(tracker) = self.state.definition.tracker(self.state.field(column)?.id) else {
            return Ok(None);
        };
        self.clone()
            .allow_full_scan(true)
            .scan()
            .filter(col(&tracker.done.name).eq(false))
            .count()
            .await
            .map(Some)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Round {
    /// It forgets what was done, if the backfill is to recompute.
    First,
    Later,
    /// A worker's, whose results skip the conflict rules. It must mark only its own rows as done,
    /// since others may make more rows pending meanwhile.
    Shared,
}

/// The tracker of an output, if it follows these inputs.
pub(crate) fn tracker_of<'a>(state: &'a State, output: &str, inputs: &[FieldId]) -> Option<&'a Tracker> {
    state.definition.tracker(state.schema().find(output)?.id).filter(|tracker| tracker.inputs == inputs)
}

impl Transaction {
    pub(crate) async fn backfill_round<F>(
        &mut self,
        spec: &Backfill,
        round: Round,
        length: Duration,
        worker: &Mutex<Worker<F>>,
    ) -> Result<()>
    where
        F: FnMut(&RecordBatch) -> Result<Vec<ArrayRef>>,
    {
        self.allow_full_scan(spec.allow_full_scan);
        let mut txn = self.fork("BACKFILL");
        let inputs = spec
            .inputs
            .iter()
            .map(|name| Ok(txn.draft.state.field(name)?.clone()))
            .collect::<Result<Vec<_>>>()?;
        let input_ids = spec.input_ids(&txn.draft.state)?;
        txn.check_outputs(spec, &input_ids)?;
        if spec.recompute && round == Round::First {
            txn.forget_progress(spec, &input_ids).await?;
        }
        let state = txn.state();
        let pending = |(name, _): &(String, _)| {
            tracker_of(&state, name, &input_ids).map(|tracker| col(&tracker.done.name).eq(false))
        };
        let pending =
            spec.outputs.iter().map(pending).collect::<Option<Vec<_>>>().map_or(Filter::ALL, Filter::Or);
        let columns = Columns::of_fields(&inputs);
        let predicate = txn.row_wise_snapshot().admit(
            &columns,
            &if pending.is_all() { spec.filter.clone() } else { pending.and(spec.filter.clone()) },
        )?;
        let schema: SchemaRef =
            Arc::new(Schema::new(columns.iter().map(|col| Col::to_arrow(col, true)).collect::<Vec<_>>()));
        let mut pieces = Plan::new(txn.store(), &state, columns, None)?.run(txn.matching(predicate)?, Ok);

        let most_rows = lock(worker).begin().min(spec.commit_rows);
        let (mut done, mut rows, mut bytes, deadline) = (Vec::<Piece>::new(), 0, 0, Instant::now() + length);
        let mut fields = Vec::new();
        'round: loop {
            let Some(piece) = pieces.try_next().await? else {
                lock(worker).finished = true;
                break;
            };
            for start in (0..piece.rows.len()).step_by(spec.batch_rows) {
                let count = spec.batch_rows.min(piece.rows.len() - start).min(most_rows - rows);
                let declared =
                    piece.columns.iter().zip(&schema.fields).map(|(values, field)| {
                        arrays::convert(&values.slice(start, count), field.data_type())
                    });
                let batch = arrays::batch(&schema, declared.collect::<Result<_>>()?, count)?;
                let outputs = lock(worker).outputs(&batch, spec);
                let stored = outputs.and_then(|outputs| {
                    if fields.is_empty() {
                        fields = txn.prepare_outputs(spec, &outputs.parts[0], &input_ids)?;
                    }
                    outputs.conform(&fields)
                });
                let columns = match stored {
                    Ok(columns) => columns,
                    Err(failure) => {
                        lock(worker).failure = Some(failure);
                        break 'round;
                    }
                };
                (rows, bytes) = (
                    rows + count,
                    bytes + arrays::bytes_of_all(&[&columns, batch.columns()].concat(), 0..count),
                );
                done.push(Piece {
                    segment: piece.segment.clone(),
                    rows: piece.rows.slice(start..start + count),
                    columns,
                    ..piece
                });
                Monitor::add_rows(count);
                if Instant::now() >= deadline
                    || rows >= most_rows
                    || bytes >= txn.store().options.write_buffer_bytes / 2
                {
                    break 'round;
                }
                tokio::task::yield_now().await;
            }
        }
        if done.is_empty() && lock(worker).failure.is_some() {
            return Ok(());
        } else if !done.is_empty() {
            txn.store_results(&fields, &done, round != Round::Shared && spec.filter.is_all()).await?;
        } else if spec.outputs.iter().all(|(_, data_type)| data_type.is_some()) {
            txn.prepare_outputs(spec, &[], &input_ids)?;
        }
        self.join(txn)
    }

    /// Fails early, before the function has done any work.
    fn check_outputs(&self, spec: &Backfill, inputs: &[FieldId]) -> Result<()> {
        let state = &self.draft.state;
        for (name, data_type) in &spec.outputs {
            let Some(field) = state.schema().find(name) else { continue };
            super::derive::check_not_generated(state, field)?;
            let mut affected = vec![field.id];
            for generated in &state.definition.generated {
                affected.extend(affected.iter().any(|&id| generated.reads(id)).then_some(generated.field));
            }
            if affected.iter().any(|id| inputs.contains(id)) {
                return Err(Error::invalid(format!(
                    "column {name:?} cannot be filled from itself: its rows would never be done"
                )));
            } else if let Some(other) =
                data_type.as_ref().filter(|other| crate::format::types::stored(other) != field.stored_type())
            {
                return Err(Error::invalid(format!(
                    "column {name:?} already has the type {}, not {other}",
                    field.data_type
                )));
            }
        }
        Ok(())
    }

    async fn forget_progress(&mut self, spec: &Backfill, inputs: &[FieldId]) -> Result<()> {
        let (state, predicate) =
            (self.state(), self.row_wise_snapshot().admit(&Columns::default(), &spec.filter)?);
        let targets: Vec<_> = self.matching(predicate)?.try_collect().await?;
        for tracker in
            spec.outputs.iter().filter_map(|(name, _)| tracker_of(&state, name, inputs)).collect::<Vec<_>>()
        {
            self.mark_pending(&tracker.done, targets.clone()).await?;
        }
        Ok(())
    }

    /// Adds the output columns and their trackers where they are missing, and returns the columns.
    fn prepare_outputs(
        &mut self,
        spec: &Backfill,
        first_results: &[ArrayRef],
        inputs: &[FieldId],
    ) -> Result<Vec<Field>> {
        for (index, (name, data_type)) in spec.outputs.iter().enumerate() {
            if self.draft.state.schema().find(name).is_none() {
                let data_type =
                    data_type.as_ref().or(first_results.get(index).map(|values| values.data_type()));
                let untyped = || {
                    Error::invalid(format!(
                        "the function's first values for column {name:?} are all NULL, so give the column's type"
                    ))
                };
                self.add_columns(&[NewColumn::new(
                    name,
                    data_type.filter(|found| !found.is_null()).ok_or_else(untyped)?.clone(),
                )])?;
            }
            let state = self.state();
            if tracker_of(&state, name, inputs).is_none() {
                let (id, default) = (state.next_field, Some(Box::new(Literal::of(&flag(false))?)));
                let done = Field {
                    id,
                    name: format!("_done_{}", self.store().new_id()),
                    data_type: DataType::Boolean,
                    required: true,
                    default,
                    metadata: Default::default(),
                };
                self.push(Action::Track(Tracker {
                    output: state.field(name)?.id,
                    inputs: inputs.to_vec(),
                    done,
                }))?;
            }
        }
        assigned_fields(&self.draft.state, spec.outputs.iter().map(|(name, _)| name.as_str()))
    }

    /// `unfiltered` says that each piece's target is, and stays, all the pending rows of its segment.
    async fn store_results(&mut self, fields: &[Field], done: &[Piece], unfiltered: bool) -> Result<()> {
        let (before, mut writer, mut targets) =
            (self.draft.clone(), LayerWriter::new(&self.staging, fields.to_vec()), Vec::new());
        for pieces in done.chunk_by(|a, b| a.segment.id == b.segment.id) {
            let (segment, rows) = (&pieces[0].segment, pieces.iter().map(|piece| piece.rows.len()).sum());
            for piece in pieces {
                writer.write(segment, Shape::of(segment, rows), &piece.rows, &piece.columns).await?;
            }
            let positions = || {
                Rows::from_sorted(
                    pieces.iter().flat_map(|piece| piece.rows.to_buffer().to_vec()).collect::<Vec<_>>(),
                )
            };
            // A segment with nothing left to do is marked in the log alone.
            let is_finished =
                rows == segment.live_rows() as usize || unfiltered && rows == pieces[0].target_len;
            targets.push(if is_finished {
                Target::live(segment)
            } else {
                Target::exactly(segment, positions())
            });
        }
        self.add_layers(writer.finish().await?)?;
        let trackers = fields.iter().filter_map(|field| before.state.definition.tracker(field.id));
        let flags = trackers.map(|tracker| (tracker.done.clone(), Source::Constant(flag(true)))).collect();
        self.assign(flags, &Columns::default(), at_hand(targets)).await?;
        self.finish_update(before, fields, done.iter().map(|piece| piece.rows.len() as u64).sum()).await
    }
}
