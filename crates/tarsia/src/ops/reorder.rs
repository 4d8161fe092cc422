//! New values that come in any order, and leave as layers in order of position.
//!
//! They are held in memory. Each time that the write buffer fills, what is held is sorted and
//! spilled as a run of small blocks. In the end, each segment's blocks are read by their first
//! positions: all rows before the next unread block are then at hand, and can be written. So
//! beside the rows being written, memory holds one block of each run.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::append::pieces;
use super::cells::{Cell, Cells};
use super::held::{Held, Place};
use crate::file::Staging;
use crate::format::{Field, FieldId, Layer, Segment, SegmentId};
use crate::layer::{LayerWriter, Shape};
use crate::rows::Rows;
use crate::spill::{self, Spill, Spilled};
use crate::{Monitor, Result, cast, task};

/// Smaller blocks would be mostly framing.
const LEAST_BLOCK_BYTES: usize = 16 << 10;

/// A segment's number among those changed, a position in it, and the row of the change that names it.
pub(super) type Claim = (u32, u32, u32);

/// A segment's number, some ascending positions, and their values.
type Sorted = (usize, Vec<u32>, Vec<ArrayRef>);

/// New values for one set of fields.
pub(super) struct Reorder {
    pub fields: Vec<Field>,
    pub rows: u64,
    staging: Arc<Staging>,
    held: Held,
    /// By the segment's number.
    shares: Vec<Share>,
    spill: Spill,
    runs: usize,
}

/// One segment's rows.
#[derive(Clone, Default)]
struct Share {
    cells: Cells,
    /// With their first positions. The last column of a block has them all.
    blocks: Vec<(u32, Spilled)>,
    spilled_rows: usize,
}

impl Reorder {
    pub fn new(staging: &Arc<Staging>, fields: Vec<Field>) -> Self {
        let (held, shares, spill) = Default::default();
        Self { fields, rows: 0, staging: staging.clone(), held, shares, spill, runs: 0 }
    }

    pub fn held_bytes(&self) -> usize {
        self.held.bytes()
    }

    pub fn hold(&mut self, values: &RecordBatch, claims: Vec<Claim>) -> Result<()> {
        self.rows += claims.len() as u64;
        Monitor::add_rows(claims.len());
        let mut claims = claims.as_slice();
        for rows in pieces(values) {
            let conform =
                |(column, field): (&ArrayRef, _)| cast::conform(&column.slice(rows.start, rows.len()), field);
            let batch = self.held.push(
                values.columns().iter().zip(&self.fields).map(conform).collect::<Result<_>>()?,
                rows.len(),
            );
            let inside = claims.split_off(..claims.partition_point(|claim| (claim.2 as usize) < rows.end));
            for run in inside.unwrap_or_default().chunk_by(|a, b| (a.0, a.2 + 1) == (b.0, b.2)) {
                let (number, row) = (run[0].0 as usize, run[0].2 as usize - rows.start);
                if self.shares.len() <= number {
                    self.shares.resize(number + 1, Share::default());
                }
                self.shares[number].cells.push((batch, row), run.iter().map(|claim| claim.1));
            }
        }
        Ok(())
    }

    /// Moves what is held to disk. `segments` are by number.
    pub async fn spill(&mut self, segments: &[Arc<Segment>]) -> Result<()> {
        self.runs += 1;
        // Later runs have smaller blocks, so that one of each stays a small part of the buffer.
        let block_bytes = self.staging.store.options.write_buffer_bytes / (64 + 8 * self.runs);
        let step = self.held.rows_in(block_bytes.max(LEAST_BLOCK_BYTES));
        let mut sorted = self.take_sorted(segments, &self.in_order(segments), step);
        while let Some((number, positions, mut columns)) = sorted.try_next().await? {
            let (share, first) = (&mut self.shares[number], positions[0]);
            share.spilled_rows += positions.len();
            columns.push(Arc::new(UInt32Array::from(positions)));
            share.blocks.push((first, self.spill.write_columns(columns)?));
        }
        Ok(())
    }

    /// Each segment's new layers.
    pub async fn finish(
        mut self,
        segments: &[Arc<Segment>],
    ) -> Result<Vec<(SegmentId, Vec<(FieldId, Layer)>)>> {
        let shape = |(share, segment): (&Share, &Arc<Segment>)| {
            Shape::of(segment, share.spilled_rows + share.cells.len())
        };
        let shapes = self.shares.iter().zip(segments).map(shape).collect();
        let mut out =
            Output { writer: LayerWriter::new(&self.staging, self.fields.clone()), segments, shapes };
        if self.runs == 0 {
            self.write_held(&self.in_order(segments), &mut out).await?;
        } else {
            self.spill(segments).await?;
            for number in self.in_order(segments) {
                self.merge(number, &mut out).await?;
            }
        }
        out.writer.finish().await
    }

    async fn merge(&mut self, number: usize, out: &mut Output<'_>) -> Result<()> {
        let mut blocks = std::mem::take(&mut self.shares[number].blocks);
        blocks.sort_unstable_by_key(|(first, _)| *first);
        let window_bytes = self.staging.store.options.write_buffer_bytes / 4;
        let (mut blocks, mut open, mut read_bytes) = (blocks.into_iter().peekable(), Vec::new(), 0);
        while let Some((_, block)) = blocks.next() {
            let block = block.read()?;
            read_bytes += spill::bytes_of(&block);
            open.push(block);
            let end = match blocks.peek() {
                Some(_) if read_bytes < window_bytes => continue,
                Some((first, _)) => *first,
                None => u32::MAX,
            };
            open.iter_mut().for_each(|block| *block = self.hold_before(end, number, block));
            open.retain(|block| block.num_rows() > 0);
            self.write_held(&[number], out).await?;
            read_bytes = 0;
        }
        Ok(())
    }

    /// Holds the rows of a block that lie before a position, and returns the others.
    fn hold_before(&mut self, end: u32, number: usize, block: &RecordBatch) -> RecordBatch {
        let (values, positions) = block.columns().split_at(self.fields.len());
        let positions = positions[0].as_primitive::<UInt32Type>().values();
        let rows = positions.partition_point(|&position| position < end);
        let batch = self.held.push(values.iter().map(|column| column.slice(0, rows)).collect(), rows);
        self.shares[number].cells.push((batch, 0), positions[..rows].iter().copied());
        block.slice(rows, block.num_rows() - rows)
    }

    async fn write_held(&mut self, numbers: &[usize], out: &mut Output<'_>) -> Result<()> {
        let step = self.held.rows_per_gather(&self.staging.store.options);
        let mut sorted = self.take_sorted(out.segments, numbers, step);
        while let Some((number, positions, values)) = sorted.try_next().await? {
            let positions = Rows::from_sorted(positions);
            out.writer.write(&out.segments[number], out.shapes[number], &positions, &values).await?;
        }
        Ok(())
    }

    /// The segments' numbers, in the table's order.
    fn in_order(&self, segments: &[Arc<Segment>]) -> Vec<usize> {
        let mut numbers: Vec<_> = (0..self.shares.len()).collect();
        numbers.sort_by_key(|&number| segments[number].id);
        numbers
    }

    /// All that is held, which belongs to the segments with these numbers, `step` rows at a time.
    fn take_sorted(
        &mut self,
        segments: &[Arc<Segment>],
        numbers: &[usize],
        step: usize,
    ) -> BoxStream<'static, Result<Sorted>> {
        let (held, ahead) = (Arc::new(std::mem::take(&mut self.held)), 2 * task::cores());
        let take =
            |&number: &usize| (number, segments[number].rows, std::mem::take(&mut self.shares[number].cells));
        let shares: Vec<_> = numbers.iter().map(take).filter(|(_, _, cells)| cells.len() > 0).collect();
        let sorted =
            task::map_ordered(stream::iter(shares).map(Ok), ahead, move |(number, rows, cells)| async move {
                let cells = Arc::new(cells.sorted(rows));
                let starts = (0..cells.len()).step_by(step);
                Ok(stream::iter(starts.map(move |start| Ok((number, cells.clone(), start)))))
            });
        let gather = move |(number, cells, start): (usize, Arc<Vec<Cell>>, usize)| {
            let held = held.clone();
            async move {
                let part = &cells[start..cells.len().min(start + step)];
                let places: Vec<Place> =
                    part.iter().map(|&(_, batch, row)| (batch as usize, row as usize)).collect();
                Ok((number, part.iter().map(|cell| cell.0).collect(), held.gather(&places)?))
            }
        };
        task::map_ordered(sorted.try_flatten(), ahead, gather).boxed()
    }
}

struct Output<'a> {
    writer: LayerWriter,
    /// By number, as are the shapes.
    segments: &'a [Arc<Segment>],
    shapes: Vec<Shape>,
}
