//! One side of a join on disk, divided by the hash of its keys.

use std::ops::AddAssign;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::physical_expr::PhysicalExprRef;
use futures::{StreamExt, TryStreamExt, stream};
use tarsia::spill::{self, Spill, Spilled};

use crate::error::to_datafusion;
use crate::provider::Batches;

const FAN_OUT: usize = 64;
const MOST_HELD_BYTES: usize = 64 << 20;
/// An entry of DataFusion's hash table when that is emptiest, and its link to the next.
const TABLE_BYTES_PER_ROW: usize = 44;

/// What it takes to build a hash table on some rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub rows: usize,
    bytes: usize,
    /// In the columns that count their contents in 32 bits.
    offset_bytes: usize,
}

impl Size {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        let has_offsets = |index: &usize| match batch.column(*index).data_type() {
            DataType::FixedSizeList(item, _) => !item.data_type().is_primitive(),
            DataType::LargeUtf8 | DataType::LargeBinary | DataType::Utf8View | DataType::BinaryView => false,
            other => !other.is_primitive(),
        };
        let with_offsets =
            batch.project(&(0..batch.num_columns()).filter(has_offsets).collect::<Vec<_>>())?;
        Ok(Self {
            rows: batch.num_rows(),
            bytes: spill::bytes_of(batch),
            offset_bytes: spill::bytes_of(&with_offsets),
        })
    }

    /// The join copies the rows into one batch.
    pub fn memory(self) -> usize {
        2 * self.bytes + TABLE_BYTES_PER_ROW * self.rows
    }

    pub fn fits(self, memory: usize) -> bool {
        self.memory() <= memory && self.offset_bytes <= i32::MAX as usize
    }

    pub fn row_bytes(self) -> usize {
        self.bytes / self.rows.max(1)
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.offset_bytes += other.offset_bytes;
    }
}

#[derive(Clone, Default)]
pub(super) struct Bucket {
    blocks: Vec<(Spilled, Size)>,
    pub size: Size,
}

impl Bucket {
    fn push(&mut self, block: Spilled, size: Size) {
        self.blocks.push((block, size));
        self.size += size;
    }

    pub fn read(&self) -> Batches {
        let read = |(block, _): (Spilled, Size)| async move {
            // Reading is always ready, and would leave no moment to cancel in.
            tokio::task::coop::consume_budget().await;
            block.read().map_err(to_datafusion)
        };
        stream::iter(self.blocks.clone()).then(read).boxed()
    }

    /// At least one part, each of which fits unless it is a single block.
    pub fn parts(&self, memory: usize) -> Vec<Self> {
        let (mut parts, mut part) = (Vec::new(), Self::default());
        for (block, size) in self.blocks.iter().cloned() {
            let mut together = part.size;
            together += size;
            if part.size.rows > 0 && !together.fits(memory) {
                parts.push(std::mem::take(&mut part));
            }
            part.push(block, size);
        }
        parts.push(part);
        parts
    }
}

/// Divides rows into buckets. Rows with equal keys go to the same one.
#[derive(Clone)]
pub(super) struct Splitter {
    /// With none, there is one bucket.
    pub keys: Arc<[PhysicalExprRef]>,
    /// If so, rows with a NULL key match nothing, and can go anywhere.
    pub nulls_differ: bool,
    pub memory: usize,
}

impl Splitter {
    /// Each `round` divides in its own way.
    pub async fn split(self, mut batches: Batches, round: u64) -> Result<Vec<Bucket>> {
        let count = if self.keys.is_empty() { 1 } else { FAN_OUT };
        let (mut buckets, mut places) = (vec![Bucket::default(); count], vec![Vec::new(); count]);
        let (mut held, mut held_bytes, spill) = (Vec::new(), 0, Spill::default());
        loop {
            let batch = batches.try_next().await?;
            let is_last = batch.is_none();
            if let Some(batch) = batch {
                for (row, hash) in self.hashes(&batch, round)?.into_iter().enumerate() {
                    places[hash as usize % count].push((held.len(), row));
                }
                held_bytes += Size::of(&batch)?.memory();
                held.push(batch);
            }
            if is_last || held_bytes >= (self.memory / 2).min(MOST_HELD_BYTES) {
                let sources: Vec<_> = held.iter().collect();
                for (bucket, places) in
                    buckets.iter_mut().zip(&mut places).filter(|(_, places)| !places.is_empty())
                {
                    let block = arrow::compute::interleave_record_batch(&sources, places)?;
                    bucket.push(spill.write(&block).map_err(to_datafusion)?, Size::of(&block)?);
                    places.clear();
                }
                (held, held_bytes) = (Vec::new(), 0);
            }
            if is_last {
                return Ok(buckets);
            }
        }
    }

    fn hashes(&self, batch: &RecordBatch, round: u64) -> Result<Vec<u64>> {
        let rows = batch.num_rows();
        let keys = self.keys.iter().map(|key| key.evaluate(batch)?.into_array(rows));
        let (keys, mut hashes) = (keys.collect::<Result<Vec<_>>>()?, vec![0; rows]);
        // DataFusion has seeds of its own, by which it may have divided these rows already.
        create_hashes(&keys, &QualityRandomState::with_seed(round + 1), &mut hashes)?;
        for nulls in keys.iter().filter(|_| self.nulls_differ).filter_map(|key| key.logical_nulls()) {
            (0..rows).filter(|&row| nulls.is_null(row)).for_each(|row| hashes[row] = row as u64);
        }
        Ok(hashes)
    }
}
