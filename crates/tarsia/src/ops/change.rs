//! Updating and deleting rows by address, in any order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, UInt64Array};
use arrow::compute::{take, take_record_batch};
use arrow::util::display::array_value_to_string;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::append::{Appender, pieces};
use super::delete::RowSets;
use super::reorder::{Claim, Reorder};
use super::translate::{Translator, unknown_address};
use super::update::assigned_fields;
use crate::file::bitmap;
use crate::format::{RowId, Segment, SegmentId, State};
use crate::store::Store;
use crate::{Error, Result, Transaction};

/// Addresses that stay in one segment for fewer rows than this, on average, are scattered.
const SHORT_RUN: usize = 16;

/// Some rows' part in [`Transaction::change_rows`].
#[derive(Clone, Debug)]
pub enum Change {
    /// Sets the columns of `values`, row for row. Two changes of one row are an error.
    Update {
        /// The `_rowid` of each row.
        rows: UInt64Array,
        /// The columns to set.
        values: RecordBatch,
        /// Columns that identify each row to the user, for that error to show.
        keys: Option<RecordBatch>,
    },
    /// Deletes rows.
    Delete {
        /// The `_rowid` of each row.
        rows: UInt64Array,
        /// As for an update. Without them, deleting a row twice is not an error.
        keys: Option<RecordBatch>,
    },
    /// Adds rows, as [`Transaction::append`] does.
    Insert(RecordBatch),
}

impl Change {
    /// An update with no keys to show.
    pub fn update(rows: UInt64Array, values: RecordBatch) -> Self {
        Self::Update { rows, values, keys: None }
    }

    /// A delete in which a row may repeat.
    pub fn delete(rows: UInt64Array) -> Self {
        Self::Delete { rows, keys: None }
    }

    /// Cuts a scattered update into pieces whose rows lie together by segment. Otherwise each
    /// segment's values would later be picked from all over the update's memory.
    fn grouped(self) -> BoxStream<'static, Result<Self>> {
        match self {
            Self::Update { rows, values, keys } if is_worth_grouping(&rows, &values, keys.as_ref()) => {
                let pieces: Vec<_> = pieces(&values).collect();
                let group = move |piece| {
                    let order = by_segment(&rows, piece);
                    Ok(Self::Update {
                        rows: take(&rows, &order, None)?.as_primitive().clone(),
                        values: take_record_batch(&values, &order)?,
                        keys: keys.as_ref().map(|keys| take_record_batch(keys, &order)).transpose()?,
                    })
                };
                stream::iter(pieces).map(group).boxed()
            }
            other => stream::iter([Ok(other)]).boxed(),
        }
    }
}

fn all_grouped<'a>(changes: impl Stream<Item = Result<Change>> + Send + 'a) -> BoxStream<'a, Result<Change>> {
    changes.map_ok(Change::grouped).try_flatten().boxed()
}

fn is_worth_grouping(rows: &UInt64Array, values: &RecordBatch, keys: Option<&RecordBatch>) -> bool {
    // Nested values are not yet checked, and `take` panics on a struct with a NULL in a required field.
    let can_be_taken = |batch: &RecordBatch| {
        batch.num_rows() == rows.len()
            && batch.num_columns() > 0
            && batch.columns().iter().all(|column| !column.data_type().is_nested())
    };
    let switches =
        rows.values().array_windows().filter(|&&[last, next]| RowId(last).segment() != RowId(next).segment());
    switches.count() * SHORT_RUN > rows.len() && keys.into_iter().chain([values]).all(can_be_taken)
}

/// The indices in `piece`, with those of each segment together.
fn by_segment(rows: &UInt64Array, piece: Range<usize>) -> UInt64Array {
    let mut groups = foldhash::HashMap::<_, Vec<u64>>::default();
    piece.for_each(|row| groups.entry(RowId(rows.value(row)).segment()).or_default().push(row as u64));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| group[0]);
    groups.concat().into()
}

impl Transaction {
    /// Applies changes by row address, in any order. Rows that are already deleted count as
    /// unmatched. Addresses from before a rewrite are translated.
    pub async fn change_rows(&mut self, changes: impl Stream<Item = Result<Change>> + Send) -> Result<()> {
        let outcome = self.try_change_rows(changes).await;
        self.explained(outcome).await
    }

    async fn try_change_rows(&mut self, changes: impl Stream<Item = Result<Change>> + Send) -> Result<()> {
        let mut txn = self.fork("CHANGE ROWS");
        let (before, mut changes) = (txn.draft.clone(), all_grouped(changes));
        let (mut addresses, mut appender) = (Addresses::new(txn.store(), txn.state()), Appender::new(&txn)?);
        let mut updates = Vec::<Reorder>::new();
        while let Some(change) = changes.try_next().await? {
            match change {
                Change::Insert(batch) => appender.write_batch(&batch).await?,
                Change::Delete { rows, keys } => {
                    addresses.claim(&rows, keys.as_ref(), true).await?;
                }
                Change::Update { rows, values, keys } => {
                    if rows.len() != values.num_rows() {
                        return Err(Error::invalid(format!(
                            "{} row addresses come with {} rows of values",
                            rows.len(),
                            values.num_rows()
                        )));
                    }
                    let fields = assigned_fields(
                        &before.state,
                        values.schema_ref().fields.iter().map(|field| field.name().as_str()),
                    )?;
                    let index =
                        updates.iter().position(|known| known.fields == fields).unwrap_or(updates.len());
                    if index == updates.len() {
                        updates.push(Reorder::new(&txn.staging, fields));
                    }
                    updates[index].hold(&values, addresses.claim(&rows, keys.as_ref(), false).await?)?;
                    if updates.iter().map(Reorder::held_bytes).sum::<usize>()
                        >= txn.store().options.write_buffer_bytes
                    {
                        for set in &mut updates {
                            set.spill(&addresses.segments()).await?;
                        }
                    }
                }
            }
        }
        let fields: BTreeMap<_, _> =
            updates.iter().flat_map(|set| &set.fields).map(|field| (field.id, field.clone())).collect();
        let updated = updates.iter().map(|set| set.rows).sum();
        for set in updates {
            txn.add_layers(set.finish(&addresses.segments()).await?)?;
        }
        txn.finish_update(before, &fields.into_values().collect::<Vec<_>>(), updated).await?;
        let deleted = txn.delete_rows(addresses.take_deletes(), false).await?;
        let inserted = txn.add_segments(appender.finish().await?)?;
        txn.draft.report.rows_matched += deleted;
        txn.draft.report.rows_changed += deleted + inserted;
        txn.draft.report.rows_unmatched += addresses.unmatched;
        self.join(txn)
    }
}

/// A segment that changes have named.
struct Slot {
    segment: Arc<Segment>,
    deleted: RoaringBitmap,
    /// One bit for each position.
    claimed: Vec<u64>,
    /// The claimed positions that are to be deleted.
    deleting: RoaringBitmap,
}

/// Resolves addresses, and sees to it that each row is changed once.
struct Addresses {
    store: Store,
    state: Arc<State>,
    translator: Translator,
    slots: Vec<Slot>,
    by_id: foldhash::HashMap<SegmentId, u32>,
    unmatched: u64,
}

impl Addresses {
    fn new(store: &Store, state: Arc<State>) -> Self {
        let translator = Translator::new(store, &state);
        Self {
            store: store.clone(),
            state,
            translator,
            slots: Vec::new(),
            by_id: Default::default(),
            unmatched: 0,
        }
    }

    async fn claim(
        &mut self,
        rows: &UInt64Array,
        keys: Option<&RecordBatch>,
        to_delete: bool,
    ) -> Result<Vec<Claim>> {
        if rows.null_count() > 0 {
            return Err(Error::invalid("a _rowid is NULL"));
        }
        let (mut claims, mut row, addresses) = (Vec::with_capacity(rows.len()), 0, &rows.values()[..]);
        while let Some(first) = addresses.get(row).copied().map(RowId) {
            // Addresses tend to come in runs of one segment.
            let (index, run) = match self.by_id.get(&first.segment()) {
                Some(&index) => {
                    let same =
                        addresses[row..].iter().take_while(|&&next| RowId(next).segment() == first.segment());
                    (index, &addresses[row..row + same.count()])
                }
                None => match self.resolve(first).await? {
                    Some((index, position)) => (index, &[position.into()][..]),
                    None => {
                        (self.unmatched, row) = (self.unmatched + 1, row + 1);
                        continue;
                    }
                },
            };
            let slot = &mut self.slots[index as usize];
            let (has_deletes, segment_rows) = (!slot.deleted.is_empty(), slot.segment.rows);
            for (position, row) in run.iter().map(|&address| RowId(address).position()).zip(row..) {
                if position >= segment_rows {
                    return Err(unknown_address(&self.state, RowId(addresses[row])));
                }
                let (word, bit) = (&mut slot.claimed[position as usize / 64], 1 << (position % 64));
                if has_deletes && slot.deleted.contains(position) {
                    self.unmatched += 1;
                } else if *word & bit == 0 {
                    *word |= bit;
                    claims.push((index, position, row as u32));
                    if to_delete {
                        slot.deleting.insert(position);
                    }
                } else if !to_delete || keys.is_some() || !slot.deleting.contains(position) {
                    return Err(ambiguous(&self.state, addresses[row], keys, row));
                }
            }
            row += run.len();
        }
        Ok(claims)
    }

    /// By slot.
    fn segments(&self) -> Vec<Arc<Segment>> {
        self.slots.iter().map(|slot| slot.segment.clone()).collect()
    }

    fn take_deletes(&mut self) -> RowSets {
        let slots = self.slots.iter_mut().filter(|slot| !slot.deleting.is_empty());
        let mut sets: RowSets =
            slots.map(|slot| (slot.segment.id, Some(std::mem::take(&mut slot.deleting)))).collect();
        sets.sort_by_key(|(id, _)| *id);
        sets
    }

    /// `None` for a row that was deleted before a rewrite.
    async fn resolve(&mut self, address: RowId) -> Result<Option<(u32, u32)>> {
        let Some(now) = self.translator.translate(address).await? else { return Ok(None) };
        let segment =
            self.state.segment(now.segment())?.ok_or_else(|| unknown_address(&self.state, address))?;
        if !self.by_id.contains_key(&segment.id) {
            let (deleted, claimed) =
                (bitmap::read(&self.store, segment).await?, vec![0; (segment.rows as usize).div_ceil(64)]);
            self.by_id.insert(segment.id, self.slots.len() as u32);
            self.slots.push(Slot {
                segment: segment.clone(),
                deleted,
                claimed,
                deleting: RoaringBitmap::new(),
            });
        }
        Ok(Some((self.by_id[&segment.id], now.position())))
    }
}

pub(crate) fn ambiguous(state: &State, address: u64, keys: Option<&RecordBatch>, row: usize) -> Error {
    let shown = keys
        .filter(|keys| row < keys.num_rows())
        .into_iter()
        .flat_map(|keys| keys.schema_ref().fields.iter().zip(keys.columns()));
    let shown: Vec<_> = shown
        .map(|(field, key)| {
            format!("{} = {}", field.name(), array_value_to_string(key, row).unwrap_or_default())
        })
        .collect();
    let key = if shown.is_empty() { format!("_rowid = {address}") } else { shown.join(", ") };
    Error::invalid(format!("more than one source row matches the row of table {:?} with {key}", state.name))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StructArray};

    use super::*;

    async fn piece_lengths(wrap: fn(ArrayRef) -> ArrayRef) -> Vec<usize> {
        let rows: UInt64Array = (0..(1 << 20) + 9).map(|row| RowId::new(row % 2, row).0).collect();
        let values = RecordBatch::try_from_iter([("v", wrap(Arc::new(rows.clone())))]).unwrap();
        let length = |change| match change {
            Change::Update { rows, values, .. } => {
                assert_eq!(values.column(0), &wrap(Arc::new(rows.clone())));
                rows.len()
            }
            other => panic!("{other:?}"),
        };
        Change::update(rows, values).grouped().map_ok(length).try_collect().await.unwrap()
    }

    #[tokio::test]
    async fn a_scattered_update_is_copied_in_pieces_unless_it_is_nested() {
        assert_eq!(piece_lengths(|column| column).await, [1 << 20, 9]);
        let nest = |column| Arc::new(StructArray::try_from(vec![("a", column)]).unwrap()) as ArrayRef;
        assert_eq!(piece_lengths(nest).await, [(1 << 20) + 9]);
    }
}
