//! Reading for training: in a seeded random order, and split among workers.
//!
//! The table is cut into blocks of consecutive rows, and the blocks are shuffled. A shard takes its
//! share of that sequence. It reads some blocks at a time, and shuffles their rows together.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fastrand::Rng;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::{Output, Piece, Target};
use crate::format::Segment;
use crate::rows::Rows;
use crate::{Error, Result, task};

/// How many blocks are mixed. It bounds memory, since a block is bounded in bytes.
const WINDOW_BLOCKS: usize = 32;
const BLOCK_BYTES: u64 = 2 << 20;
/// The rows of a page, which cost the same to read as any of them.
const BLOCK_ROWS: u64 = 8192;

/// One of `count` parts of a scan.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shard {
    pub rank: usize,
    pub count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { rank: 0, count: 1 };
}

/// The rows of one shard, in the order in which it reads them. It depends only on the segments,
/// so that shards agree even if they read different columns.
pub(super) fn blocks(segments: Vec<Arc<Segment>>, seed: Option<u64>, shard: Shard) -> Result<Vec<Target>> {
    if shard.rank >= shard.count {
        return Err(Error::invalid(format!(
            "there is no shard {} of {}: they count from 0",
            shard.rank, shard.count
        )));
    }
    let total: u64 = segments.iter().map(|segment| u64::from(segment.rows)).sum();
    let mut blocks = Vec::new();
    for segment in &segments {
        let row_bytes = segment.bytes() / u64::from(segment.rows);
        // A small table has small blocks, so that each shard gets rows from all over it.
        let rows = (BLOCK_BYTES / row_bytes.max(1))
            .min(total / shard.count.saturating_mul(WINDOW_BLOCKS) as u64)
            .clamp(1, BLOCK_ROWS);
        let step = if seed.is_some() { 1 << rows.ilog2() } else { segment.rows };
        blocks.extend(
            (0..segment.rows)
                .step_by(step as usize)
                .map(|start| (segment, start..segment.rows.min(start + step))),
        );
    }
    seed.into_iter().for_each(|seed| Rng::with_seed(seed).shuffle(&mut blocks));

    let edge = |rank: usize| (u128::from(total) * rank as u128 / shard.count as u128) as u64;
    let (ours, mut passed, mut targets) = (edge(shard.rank)..edge(shard.rank + 1), 0, Vec::new());
    for (segment, rows) in blocks {
        let offset = |edge: u64| rows.start + edge.saturating_sub(passed).min(rows.len() as u64) as u32;
        let share = offset(ours.start)..offset(ours.end);
        passed += rows.len() as u64;
        targets.extend((!share.is_empty()).then(|| Target::live_among(segment, Rows::Range(share))));
    }
    Ok(targets)
}

pub(super) fn mix(
    pieces: BoxStream<'static, Result<Piece>>,
    output: Output,
    seed: u64,
    shard: Shard,
) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let (output, mut seeds) = (
        Arc::new(output),
        Rng::with_seed(seed ^ (shard.rank as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
    );
    let windows = pieces.try_chunks(WINDOW_BLOCKS).map_err(|error| error.1);
    let mixed = task::map_ordered(windows, task::cores().min(4), move |window: Vec<Piece>| {
        let (output, mut rng) = (output.clone(), seeds.fork());
        async move {
            let mut places: Vec<_> = window
                .iter()
                .enumerate()
                .flat_map(|(at, piece)| (0..piece.rows.len()).map(move |row| (at, row)))
                .collect();
            rng.shuffle(&mut places);
            output.batches(&super::take::interleave(&window, &places)?, places.len())
        }
    });
    mixed.boxed()
}
