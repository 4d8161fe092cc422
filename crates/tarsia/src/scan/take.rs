//! Reading rows by their index among the live rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use futures::future::try_join_all;
use roaring::RoaringBitmap;

use super::{Plan, Scan, Target};
use crate::file::bitmap;
use crate::format::Segment;
use crate::rows::Rows;
use crate::{Error, Result};

impl Scan {
    /// The rows at these indices among the live rows, in the order given. Indices may repeat.
    pub async fn take(&self, indices: &[u64]) -> Result<RecordBatch> {
        match self.take_rows(indices).await {
            Err(error) => self.snapshot.clone().explain(error).await,
            taken => taken,
        }
    }

    async fn take_rows(&self, indices: &[u64]) -> Result<RecordBatch> {
        let (store, state) = (&self.snapshot.store, &self.snapshot.state);
        if !self.filter.is_all() || self.limit.is_some() {
            return Err(Error::invalid("take picks rows by index, so it has no filter or limit"));
        }
        let (columns, output) = self.output()?;
        self.snapshot.note_read(&columns, None);
        let mut sorted = indices.to_vec();
        sorted.sort_unstable();
        sorted.dedup();

        let (mut rest, mut first, mut locating) = (sorted.as_slice(), 0, Vec::new());
        for segment in &state.segments {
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

        let count = columns.len();
        let plan = Plan::new(store, state, columns, None)?;
        let pieces: Vec<_> = plan.run_on(try_join_all(locating).await?, Ok).try_collect().await?;
        if pieces.is_empty() {
            return Ok(RecordBatch::new_empty(output.schema));
        }
        let places: Vec<_> = pieces
            .iter()
            .enumerate()
            .flat_map(|(at, piece)| (0..piece.rows.len()).map(move |row| (at, row)))
            .collect();
        let order: Vec<_> =
            indices.iter().map(|index| places[sorted.partition_point(|other| other < index)]).collect();
        let ordered = (0..count).map(|column| {
            let parts: Vec<_> = pieces.iter().map(|piece| piece.columns[column].as_ref()).collect();
            Ok(arrow::compute::interleave(&parts, &order)?)
        });
        output.batch(&ordered.collect::<Result<Vec<_>>>()?, 0..indices.len())
    }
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
