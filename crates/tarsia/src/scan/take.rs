//! Reading rows by their index among the live rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use futures::TryStreamExt;
use futures::future::try_join_all;
use roaring::RoaringBitmap;

use super::{Piece, Plan, Scan, Target};
use crate::file::bitmap;
use crate::format::Segment;
use crate::rows::Rows;
use crate::{Error, Result, arrays};

/// Half of what a column of text can hold.
const BATCH_BYTES: usize = 1 << 30;

impl Scan {
    /// The rows at these indices among the live rows, in the order given. Indices may repeat.
    /// They come in one batch, unless they take about a gibibyte or more.
    pub async fn take(&self, indices: &[u64]) -> Result<Vec<RecordBatch>> {
        match self.take_rows(indices).await {
            Err(error) => self.snapshot.clone().explain(error).await,
            taken => taken,
        }
    }

    async fn take_rows(&self, indices: &[u64]) -> Result<Vec<RecordBatch>> {
        let (store, state) = (&self.snapshot.store, &self.snapshot.state);
        if !self.filter.is_all() || self.limit.is_some() || self.seed.is_some() || self.shard.is_some() {
            return Err(Error::invalid(
                "take picks rows by index, so it has no filter, limit, shuffle or shard",
            ));
        }
        let (columns, output) = self.output()?;
        self.snapshot.note_read(&columns, None);
        let mut sorted = indices.to_vec();
        sorted.sort_unstable();
        sorted.dedup();

        let (mut rest, mut first, mut locating) = (sorted.as_slice(), 0, Vec::new());
        for segment in state.segments.all()? {
            let end = first + u64::from(segment.live_rows());
            let (inside, after) = rest.split_at(rest.partition_point(|&index| index < end));
            if !inside.is_empty() {
                let ranks = inside.iter().map(|index| (index - first) as u32).collect();
                locating.push(async move {
                    Ok::<_, Error>(locate(segment, ranks, &bitmap::read(store, segment).await?))
                });
            }
            (rest, first) = (after, end);
        }
        if let Some(index) = rest.first() {
            return Err(Error::invalid(format!(
                "there is no row {index}: table {:?} has {first} rows",
                state.name
            )));
        }

        let plan = Plan::new(store, state, columns, None)?;
        let pieces: Vec<_> = plan.run_on(try_join_all(locating).await?, Ok).try_collect().await?;
        if pieces.is_empty() {
            return Ok(vec![RecordBatch::new_empty(output.schema)]);
        }
        let places: Vec<_> = pieces
            .iter()
            .enumerate()
            .flat_map(|(at, piece)| (0..piece.rows.len()).map(move |row| (at, row)))
            .collect();
        let order: Vec<_> =
            indices.iter().map(|index| places[sorted.partition_point(|other| other < index)]).collect();
        let row_bytes = |piece: &Piece| {
            arrays::bytes_of_all(&piece.columns, 0..piece.rows.len()) / piece.rows.len().max(1)
        };
        let rows = BATCH_BYTES / pieces.iter().map(row_bytes).fold(1, usize::max);
        order
            .chunks(rows.max(1))
            .map(|part| output.batch(&interleave(&pieces, part)?, 0..part.len()))
            .collect()
    }
}

/// The columns of the rows at these places: a piece, and a row in it.
pub(super) fn interleave(pieces: &[Piece], places: &[(usize, usize)]) -> Result<Vec<ArrayRef>> {
    let column = |column: usize| {
        let parts: Vec<_> = pieces.iter().map(|piece| piece.columns[column].as_ref()).collect();
        Ok(arrow::compute::interleave(&parts, places)?)
    };
    (0..pieces.first().map_or(0, |piece| piece.columns.len())).map(column).collect()
}

/// Turns ascending ranks among a segment's live rows into positions.
fn locate(segment: &Arc<Segment>, mut ranks: Vec<u32>, deleted: &RoaringBitmap) -> Target {
    let (mut deleted, mut skipped) = (deleted.iter().peekable(), 0);
    for rank in &mut ranks {
        while deleted.next_if(|&position| position <= *rank + skipped).is_some() {
            skipped += 1;
        }
        *rank += skipped;
    }
    Target::exactly(segment, Rows::from_sorted(ranks))
}
