//! The change feed: what each version inserted, deleted and updated.
//!
//! A version's changes are the difference that its actions make to each segment, leaving out its
//! folds and rewrites. Only the rows that differ are read.

mod diff;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, ListBuilder, RecordBatch, StringArray, StringBuilder, StructArray, UInt64Array,
    new_null_array,
};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema, SchemaRef, UInt64Type};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use walk::{Event, Walker};

use crate::file::Files;
use crate::format::{Field, ROW_ID, RowId, RowMap, State};
use crate::rows::Rows;
use crate::scan::{Col, Columns, Piece, Plan, Target};
use crate::{Error, Result, Snapshot, Table, arrays, log, task};

/// The changes between two versions, ready to be read any number of times.
///
/// Each row has the `version` that made it, the `change` (`insert`, `delete` or `update`), the
/// `_rowid`, the `columns` that an update wrote, and the structs `old` and `new`. A row keeps one
/// `_rowid` throughout a feed, even if rewrites move it: the one that it had at the start, or got
/// when it was inserted.
#[derive(Clone, Debug)]
pub struct ChangeFeed {
    start: Snapshot,
    last: u64,
    table_id: String,
    fields: Vec<Field>,
    values: Fields,
    schema: SchemaRef,
}

impl Table {
    /// What the versions after `after`, up to and with `to`, changed. By default they start at the
    /// table's creation, end at its latest version, and cover all columns.
    pub async fn changes(
        &self,
        after: Option<u64>,
        to: Option<u64>,
        columns: Option<&[&str]>,
    ) -> Result<ChangeFeed> {
        let end = match to {
            Some(version) => self.snapshot_at(version).await?,
            None => self.snapshot().await?,
        };
        let latest = self.existing().await?;
        let start = match after {
            Some(version) if version > end.version() => {
                return Err(Error::invalid(format!("version {version} is after version {}", end.version())));
            }
            Some(version) => self.snapshot_at(version).await?,
            None => {
                // The log of a table that took a dropped one's name begins at that drop.
                let oldest = log::at(&self.store, &latest, latest.oldest).await?;
                let is_older = oldest.table_id != end.state.table_id && oldest.version < end.version();
                Snapshot::new(&self.store, if is_older { oldest } else { Arc::default() })
            }
        };
        let first = start.state.next_version();
        if first < latest.oldest && first <= end.version() {
            return Err(Error::not_found(format!(
                "VACUUM removed the changes of table {:?} before version {}",
                latest.name, latest.oldest
            )));
        } else if after.is_some() && start.state.table_id != end.state.table_id {
            return Err(Error::invalid(format!(
                "table {:?} was replaced between these versions",
                latest.name
            )));
        }
        let fields: Vec<_> = match columns {
            Some(names) => Columns::of_fields(
                names.iter().map(|name| end.state.field(name)).collect::<Result<Vec<_>>>()?,
            )
            .iter()
            .filter_map(Col::field)
            .cloned()
            .collect(),
            None => end.state.schema().fields().to_vec(),
        };
        if fields.is_empty() {
            return Err(Error::invalid("a change feed needs at least one column"));
        }
        let values: Fields = fields
            .iter()
            .map(|field| ArrowField::new(&field.name, field.unpacked_type().clone(), true))
            .collect();
        let schema = Arc::new(Schema::new(vec![
            ArrowField::new("version", DataType::UInt64, false),
            ArrowField::new("change", DataType::Utf8, false),
            ArrowField::new(ROW_ID, DataType::UInt64, false),
            ArrowField::new_list("columns", ArrowField::new_list_field(DataType::Utf8, true), true),
            ArrowField::new_struct("old", values.clone(), true),
            ArrowField::new_struct("new", values.clone(), true),
        ]));
        Ok(ChangeFeed {
            start,
            last: end.version(),
            table_id: end.state.table_id.clone(),
            fields,
            values,
            schema,
        })
    }
}

impl ChangeFeed {
    /// The schema of the batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Reads the changes, by version. Within a version, deletes come first.
    pub fn stream(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let (feed, files, start) =
            (Arc::new(self.clone()), Files::new(&self.start.store), self.start.clone());
        let walker = Walker {
            feed: feed.clone(),
            files: files.clone(),
            state: State::clone(&start.state),
            moves: Vec::new(),
        };
        let events =
            stream::try_unfold((walker, start.state.next_version()), |(mut walker, version)| async move {
                if version > walker.feed.last {
                    return Ok::<_, Error>(None);
                }
                Ok(Some((stream::iter(walker.advance(version).await?).map(Ok), (walker, version + 1))))
            });
        let batches = events
            .try_flatten()
            .and_then(move |event| std::future::ready(feed.clone().read(files.clone(), event)))
            .try_flatten();
        batches.or_else(move |error| start.clone().explain(error)).boxed()
    }

    fn read(
        self: Arc<Self>,
        files: Arc<Files>,
        event: Event,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let plan = Plan::new(files.store(), &State::default(), Columns::of_fields(&*event.fields), None)?;
        let targets = event
            .new
            .as_ref()
            .or(event.old.as_ref())
            .map(|segment| Target::exactly(segment, Rows::from_bitmap(&event.rows)));
        let pieces = plan.run_on(targets.into_iter().collect(), Ok);
        // A column that the version did not write had the values that it has.
        let written: BTreeSet<_> = event.written.iter().flat_map(|(columns, _)| columns).copied().collect();
        let columns = Columns::of_fields(written.iter().map(|&index| &event.fields[index]));
        let before = Plan::new(files.store(), &State::default(), columns, None)?;
        let (event, written) = (Arc::new(event), Arc::new(written));
        let batches = task::map_ordered(pieces, task::cores(), move |piece: Piece| {
            let (feed, files, event) = (self.clone(), files.clone(), event.clone());
            let (before, written) = (before.clone(), written.clone());
            async move {
                let mut old = None;
                if let (Some(segment), Some(_)) = (&event.old, &event.new) {
                    let parts = before.run_on(vec![Target::exactly(segment, piece.rows.clone())], Ok);
                    let (parts, old): (Vec<_>, _) =
                        (parts.try_collect().await?, old.insert(piece.columns.clone()));
                    for (place, &index) in written.iter().enumerate() {
                        let column: Vec<_> = parts.iter().map(|part| part.columns[place].clone()).collect();
                        old[index] = arrays::concat(&column)?;
                    }
                }
                feed.batch(&event, addresses(&files, &event.moves, &piece).await?, old, piece)
            }
        });
        Ok(batches.boxed())
    }

    fn batch(
        &self,
        event: &Event,
        addresses: Vec<u64>,
        old: Option<Vec<ArrayRef>>,
        piece: Piece,
    ) -> Result<RecordBatch> {
        let rows = piece.rows.len();
        let values = |columns: &[ArrayRef]| {
            let column = |(index, field): (usize, &Arc<ArrowField>)| {
                let read = columns[index].clone();
                let shown = arrays::convert(&read, field.data_type());
                if event.fields[index].data_type == self.fields[index].data_type {
                    return shown;
                }
                let is_exact = |shown: &ArrayRef| {
                    arrays::convert(shown, read.data_type()).is_ok_and(|back| back == Arc::clone(&read))
                };
                shown.ok().filter(is_exact).ok_or_else(|| {
                    Error::invalid(format!(
                        "a change of column {:?} in version {} does not fit the type {}, which a RESTORE brought back. End the feed before that restore, or leave the column out",
                        field.name(), event.version, field.data_type()
                    ))
                })
            };
            Ok::<_, Error>(Arc::new(StructArray::try_new(
                self.values.clone(),
                self.values.iter().enumerate().map(column).collect::<Result<_>>()?,
                None,
            )?) as ArrayRef)
        };
        let mut columns = ListBuilder::new(StringBuilder::new());
        for &position in &piece.rows.to_buffer() {
            let written: BTreeSet<_> = event
                .written
                .iter()
                .filter(|(_, rows)| rows.contains(position))
                .flat_map(|(columns, _)| columns)
                .collect();
            columns.append_option(
                old.is_some().then(|| written.iter().map(|&&index| Some(&self.fields[index].name))),
            );
        }
        let (read, nothing) =
            (values(&piece.columns)?, new_null_array(&DataType::Struct(self.values.clone()), rows));
        let (change, old, new) = match old {
            Some(old) => ("update", values(&old)?, read),
            None if event.new.is_some() => ("insert", nothing, read),
            None => ("delete", read, nothing),
        };
        let labels = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(change, rows)));
        let version = Arc::new(UInt64Array::from_value(event.version, rows));
        arrays::batch(
            &self.schema,
            vec![
                version,
                labels,
                Arc::new(UInt64Array::from(addresses)),
                Arc::new(columns.finish()),
                old,
                new,
            ],
            rows,
        )
    }
}

/// The addresses that a piece's rows had before the rewrites in `moves`.
async fn addresses(files: &Files, moves: &[Arc<RowMap>], piece: &Piece) -> Result<Vec<u64>> {
    let mut addresses: Vec<_> =
        piece.rows.to_buffer().iter().map(|&position| RowId::new(piece.segment.id, position).0).collect();
    for map in moves.iter().rev() {
        let starts =
            map.into.iter().scan(0, |next, &(id, rows)| Some((id, std::mem::replace(next, *next + rows))));
        let starts: foldhash::HashMap<_, u32> = starts.collect();
        let row_in_map = |(index, &address): (usize, &u64)| {
            Some((starts.get(&RowId(address).segment())? + RowId(address).position(), index))
        };
        let mut moved: Vec<_> = addresses.iter().enumerate().filter_map(row_in_map).collect();
        moved.sort_unstable();
        let Some(&(last, _)) = moved.last() else { continue };
        let column = files.column(&map.file, 0, u64::from(last) + 1).await?;
        let earlier =
            column.read(&Rows::from_sorted(moved.iter().map(|(row, _)| *row).collect::<Vec<_>>())).await?;
        let earlier =
            earlier.as_primitive_opt::<UInt64Type>().ok_or_else(|| column.damaged("it is not a row map"))?;
        moved.iter().zip(earlier.values()).for_each(|((_, index), address)| addresses[*index] = *address);
    }
    Ok(addresses)
}
