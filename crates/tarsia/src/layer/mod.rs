//! Reading one field of one segment through its layers.
//!
//! The newest layer that covers a position gives its value, NULL or not. A stack holds at most one
//! layer that covers everything, at its bottom, because pushing such a layer empties the stack.
//! So a read takes the bottom (that layer, else the base file, else the field's default) and lays
//! the patches over it, oldest first. Nothing below the bottom is opened.

mod overlay;
mod writer;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, UInt32Type};
use foldhash::HashMap;
use futures::future::try_join_all;
use overlay::{Cells, overlay};
use tokio::sync::OnceCell;
pub(crate) use writer::{LayerWriter, Shape};

use crate::file::{Column, Files};
use crate::format::{Field, Layer, Segment, Slice, Stats};
use crate::rows::Rows;
use crate::task::lock;
use crate::{Result, arrays};

/// A patch up to this size is decoded once per scan, not page by page for each batch.
const HELD_PATCH_BYTES: u64 = 2 << 20;

type SharedPositions = Arc<OnceCell<ScalarBuffer<u32>>>;

/// Opens the stacks of one segment. Fields that were patched together share their positions.
pub(crate) struct Stacks<'a> {
    files: &'a Files,
    segment: &'a Segment,
    positions: Mutex<HashMap<(Arc<str>, u32), SharedPositions>>,
}

impl<'a> Stacks<'a> {
    pub fn new(files: &'a Files, segment: &'a Segment) -> Self {
        Self { files, segment, positions: Mutex::default() }
    }

    pub async fn open(&self, field: &Field) -> Result<Stack> {
        let (layers, data_type) = (self.segment.stack(field.id), field.stored_type());
        let bottom = async {
            Ok(match (layers.first(), self.segment.fields.column_of(field.id)) {
                (Some(Layer::Dense(slice)), _) => {
                    Bottom::File(self.column(slice, slice.column).await?, slice.start)
                }
                (Some(Layer::Constant(value)), _) => Bottom::Value(value.to_array(&data_type)?),
                (_, Some(column)) => Bottom::File(
                    self.files.column(&self.segment.base, column, self.segment.rows.into()).await?,
                    0,
                ),
                (_, None) => Bottom::Value(field.default_value()?),
            })
        };
        let mut patches = Vec::new();
        for layer in layers {
            if let Layer::Patch(slice) = layer {
                patches.push(self.patch(slice));
            }
        }
        let (bottom, patches) = futures::try_join!(bottom, try_join_all(patches))?;
        Ok(Stack { data_type, bottom, patches })
    }

    /// The positions that a patch covers.
    pub async fn positions(&self, patch: &Slice) -> Result<ScalarBuffer<u32>> {
        let read = || async {
            let column = self.column(patch, 0).await?;
            let array = column.read(&Rows::Range(patch.start..patch.start + patch.rows)).await?;
            let sound = |positions: &ScalarBuffer<u32>| {
                positions.array_windows().fold(true, |sorted, [last, next]| sorted & (last < next))
                    && positions.last() < Some(&self.segment.rows)
            };
            match array.as_primitive_opt::<UInt32Type>() {
                Some(positions) if positions.null_count() == 0 && sound(positions.values()) => {
                    Ok(positions.values().clone())
                }
                _ => Err(column.damaged("a patch's positions do not fit its segment")),
            }
        };
        let shared = lock(&self.positions).entry((patch.file.path.clone(), patch.start)).or_default().clone();
        shared.get_or_try_init(read).await.cloned()
    }

    async fn column(&self, slice: &Slice, index: u32) -> Result<Column> {
        self.files.column(&slice.file, index, u64::from(slice.start) + u64::from(slice.rows)).await
    }

    async fn patch(&self, slice: &Slice) -> Result<Patch> {
        let (column, positions) =
            futures::try_join!(self.column(slice, slice.column), self.positions(slice))?;
        let small = column.decoded_bytes(slice.start..slice.start + slice.rows) <= HELD_PATCH_BYTES;
        Ok(Patch { column, start: slice.start, positions, held: small.then(OnceCell::new) })
    }
}

enum Bottom {
    /// A column, and its row that is position 0.
    File(Column, u32),
    Value(ArrayRef),
}

struct Patch {
    column: Column,
    start: u32,
    positions: ScalarBuffer<u32>,
    held: Option<OnceCell<ArrayRef>>,
}

/// One field of one segment, open for reading.
pub(crate) struct Stack {
    data_type: DataType,
    bottom: Bottom,
    patches: Vec<Patch>,
}

fn shift(range: &Range<u32>, by: u32) -> Range<u32> {
    range.start + by..range.end + by
}

impl Stack {
    /// Bounds on the values at these positions. Superseded values may widen them.
    pub fn stats(&self, positions: &Range<u32>) -> Stats {
        let bottom = match &self.bottom {
            Bottom::File(column, start) => column.stats(shift(positions, *start)),
            Bottom::Value(value) => Stats::of(value),
        };
        self.patched(positions).map(|(column, rows)| column.stats(rows)).fold(bottom, Stats::union)
    }

    /// About how much memory reading these positions takes.
    pub fn decoded_bytes(&self, positions: &Range<u32>) -> u64 {
        let bottom = match &self.bottom {
            Bottom::File(column, start) => column.decoded_bytes(shift(positions, *start)),
            Bottom::Value(value) => (arrays::bytes_of(value, 0..1) * positions.len()) as u64,
        };
        self.patched(positions)
            .map(|(column, rows)| column.decoded_bytes(rows))
            .fold(bottom, u64::saturating_add)
    }

    /// Where a read of these positions is best cut, so that it need not copy the bottom's values.
    pub fn seams(&self, positions: &Range<u32>) -> Vec<u32> {
        match &self.bottom {
            Bottom::File(column, start) => {
                column.seams(shift(positions, *start)).map(|row| row - start).collect()
            }
            Bottom::Value(_) => Vec::new(),
        }
    }

    /// The rows of each patch's file that lie at these positions.
    fn patched(&self, positions: &Range<u32>) -> impl Iterator<Item = (&Column, Range<u32>)> {
        let rows =
            self.patches.iter().map(|patch| (&patch.column, shift(&patch.indices(positions), patch.start)));
        rows.filter(|(_, rows)| !rows.is_empty())
    }

    /// The current values at `rows`, in the field's stored type.
    pub async fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let bottom = async {
            match &self.bottom {
                Bottom::File(column, start) => {
                    arrays::convert(&column.read(&rows.shifted(*start)).await?, &self.data_type)
                }
                Bottom::Value(value) => arrays::repeat(value, rows.len()),
            }
        };
        if self.patches.is_empty() {
            return bottom.await;
        }
        let mut patches = Vec::with_capacity(self.patches.len());
        for patch in &self.patches {
            patches.push(patch.cells(rows, &self.data_type));
        }
        let (bottom, patches) = futures::try_join!(bottom, try_join_all(patches))?;
        overlay(bottom, &patches.into_iter().flatten().collect::<Vec<_>>())
    }
}

impl Patch {
    fn indices(&self, positions: &Range<u32>) -> Range<u32> {
        let rank = |position| self.positions.partition_point(|&patched| patched < position) as u32;
        rank(positions.start)..rank(positions.end)
    }

    /// The patch's values among `rows`, or `None` if it has none there.
    async fn cells(&self, rows: &Rows, data_type: &DataType) -> Result<Option<Cells>> {
        let indices = self.indices(&rows.span());
        let positions = self.positions.slice(indices.start as usize, indices.len());
        let (targets, origin, sources) = match rows {
            Rows::Range(range) => (positions, range.start, Rows::Range(indices)),
            _ => {
                let (targets, sources) = rows.find(&positions);
                (targets.into(), 0, Rows::from_sorted(sources).shifted(indices.start))
            }
        };
        if sources.is_empty() {
            return Ok(None);
        }
        let values = match &self.held {
            None => self.column.read(&sources.shifted(self.start)).await?,
            Some(held) => {
                let all = Rows::Range(self.start..self.start + self.positions.len() as u32);
                sources.take_from(held.get_or_try_init(|| self.column.read(&all)).await?)?
            }
        };
        Ok(Some(Cells { targets, origin, values: arrays::convert(&values, data_type)? }))
    }
}
