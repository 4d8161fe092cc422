//! Bringing back an older version, or some of its columns.

use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::translate::Translator;
use crate::file::bitmap;
use crate::format::{Action, Field, RowId, Segment, State, Tracker, is_wider};
use crate::scan::{Columns, Piece, Plan, Target};
use crate::{Change, Error, Filter, NewColumn, Result, Snapshot, Transaction, Value, log};

impl Transaction {
    /// Makes the table read as it did at `version`. It copies no data, and keeps the history.
    pub async fn restore(&mut self, version: u64) -> Result<()> {
        let outcome = self.try_restore(version).await;
        self.explained(outcome).await
    }

    async fn try_restore(&mut self, version: u64) -> Result<()> {
        let old = self.version_to_restore(version).await?;
        let segments = old.segments.all()?.into_iter().cloned().collect();
        let restore = Action::Restore { version, definition: old.definition.clone(), segments };
        let changes = version != self.base().version || !self.draft.actions.is_empty();
        self.perform("RESTORE", changes.then_some(restore))
    }

    /// Gives columns the values that they had at `version`, in the rows that are live both then and
    /// now and that pass the filter now. A column that has been dropped since comes back.
    pub async fn restore_columns(&mut self, version: u64, names: &[&str], filter: &Filter) -> Result<()> {
        let outcome = self.try_restore_columns(version, names, filter).await;
        self.explained(outcome).await
    }

    async fn try_restore_columns(&mut self, version: u64, names: &[&str], filter: &Filter) -> Result<()> {
        let mut txn = self.fork("RESTORE COLUMNS");
        let old = txn.version_to_restore(version).await?;
        if old.table_id != txn.state().table_id {
            return Err(Error::invalid(format!(
                "table {:?} was replaced after version {version}, so they have no row in common",
                old.name
            )));
        }
        if !txn.snapshot().evolves_columns() {
            return Err(Error::unsupported(format!(
                "columns cannot be restored while {} is false, because updates then make new rows",
                crate::properties::DATA_EVOLUTION
            )));
        }
        let sources = names.iter().map(|name| txn.source_field(&old, name)).collect::<Result<Vec<_>>>()?;
        let state = txn.state();
        let fields = super::update::assigned_fields(&state, names.iter().copied())?;
        for (source, field) in sources.iter().zip(&fields) {
            // A column that was dropped can have been added again, with another type.
            let (then, now) = (source.stored_type(), field.stored_type());
            if !(is_wider(&then, &now) || then.is_integer() && now.is_integer()) {
                return Err(Error::invalid(format!(
                    "column {:?} had the type {then} at version {version}, whose values {now} cannot all hold: drop it first",
                    field.name
                )));
            }
        }
        let predicate = txn.row_wise_snapshot().admit(&Columns::of_fields(&fields), filter)?;
        let mut wanted: HashMap<_, RoaringBitmap> = HashMap::default();
        for (id, positions) in txn.matching_sets(predicate).await? {
            let Some(segment) = state.segment(id)? else { continue };
            wanted.insert(
                id,
                match positions {
                    Some(positions) => positions,
                    None => bitmap::live(txn.store(), segment).await?,
                },
            );
        }

        let mut targets = Vec::new();
        for then in old.segments.all()? {
            let same = |now: &Arc<Segment>| {
                sources.iter().zip(&fields).all(|(source, field)| {
                    source.id == field.id && now.stack(field.id) == then.stack(field.id)
                })
            };
            if !state.segment(then.id)?.is_some_and(|now| !wanted.contains_key(&now.id) || same(now)) {
                targets.push(Target::live(then));
            }
        }
        let pieces = Plan::new(txn.store(), &old, Columns::of_fields(&sources), None)?.run_on(targets, Ok);
        let restores = |tracker: &&Tracker| fields.iter().any(|field| field.id == tracker.output);
        let trackers: Vec<_> = state.definition.trackers.iter().filter(restores).collect();
        let mover = Mover { translator: Translator::new(txn.store(), &state), wanted, fields };
        let changes = futures::stream::try_unfold((pieces, mover), |(mut pieces, mut mover)| async move {
            let Some(piece) = pieces.try_next().await? else { return Ok(None) };
            Ok(Some((mover.change(piece).await?, (pieces, mover))))
        });
        let first = txn.draft.actions.len();
        if let Err(error) = txn.change_rows(changes.boxed()).await {
            return Snapshot::new(txn.store(), old).explain(error).await;
        }
        // The old values of a backfilled column need not be what its function gives today.
        for tracker in trackers {
            let mut sets = txn.rows_written(first, |field| field == tracker.output).await?;
            // Rows that changed partition are in new segments.
            sets.extend((state.next_segment..txn.draft.state.next_segment).map(|id| (id, None)));
            txn.mark_pending(&tracker.done, txn.targets_of(&sets)?).await?;
        }
        self.join(txn)
    }

    async fn version_to_restore(&self, version: u64) -> Result<Arc<State>> {
        let old = log::at(self.store(), &self.base(), version).await?;
        if old.exists() {
            Ok(old)
        } else {
            Err(Error::not_found(format!("table {:?} was dropped at version {version}", old.name)))
        }
    }

    /// The field of `old` that a present column came from. A dropped one is added again.
    fn source_field(&mut self, old: &State, name: &str) -> Result<Field> {
        let state = self.state();
        let present = state.schema().find(name);
        let source =
            present.and_then(|field| old.schema().by_id(field.id)).or_else(|| old.schema().find(name));
        let source = source.ok_or_else(|| {
            Error::invalid(format!("table {:?} had no column {name:?} at version {}", old.name, old.version))
        })?;
        if present.is_none() {
            if let Some(renamed) = state.schema().by_id(source.id) {
                return Err(Error::invalid(format!(
                    "column {name:?} is now called {:?}: restore it by that name",
                    renamed.name
                )));
            }
            // Rows newer than the old version have no value, unless there is a default.
            let column = NewColumn::from(
                source.to_arrow().with_nullable(!source.required || source.default.is_none()),
            );
            self.add_columns(&[if source.default.is_some() {
                column.with_default(Value(source.default_value()?))
            } else {
                column
            }])?;
        }
        Ok(source.clone())
    }
}

/// Addresses old values to the rows' present places.
struct Mover {
    translator: Translator,
    wanted: HashMap<u32, RoaringBitmap>,
    fields: Vec<Field>,
}

impl Mover {
    async fn change(&mut self, piece: Piece) -> Result<Change> {
        let (id, positions) = (piece.segment.id, piece.rows.to_buffer());
        let (mut rows, mut keep) = (Vec::new(), BooleanBufferBuilder::new(positions.len()));
        if let Some(wanted) = self.wanted.get(&id) {
            // The segment is still there, so no row has moved.
            let mut unwanted = RoaringBitmap::new();
            unwanted.insert_range(piece.rows.span());
            keep.append_n(positions.len(), true);
            let (left_out, _) = piece.rows.find(&Vec::from_iter(unwanted - wanted));
            left_out.into_iter().for_each(|row| keep.set_bit(row as usize, false));
            let kept = keep.finish_cloned();
            rows.extend(
                piece.rows.filter(&kept).to_buffer().iter().map(|&position| RowId::new(id, position).0),
            );
        } else {
            for &position in &positions {
                let now = self.translator.translate(RowId::new(id, position)).await?;
                let now = now.filter(|now| {
                    self.wanted.get(&now.segment()).is_some_and(|wanted| wanted.contains(now.position()))
                });
                keep.append(now.is_some());
                rows.extend(now.map(|now| now.0));
            }
        }
        let values =
            RecordBatch::try_from_iter(self.fields.iter().map(|field| &field.name).zip(piece.columns))?;
        Ok(Change::update(
            UInt64Array::from(rows),
            arrow::compute::filter_record_batch(&values, &BooleanArray::from(keep.finish()))?,
        ))
    }
}
