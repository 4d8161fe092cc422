//! Reading a table version: projection, filter, limit and take.

mod columns;
mod estimate;
mod node;
mod opened;
mod output;
mod plan;
mod predicate;
mod shuffle;
mod split;
mod take;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
pub(crate) use columns::{BoundExpression, Col, Columns};
pub use estimate::Estimate;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use output::Output;
pub(crate) use plan::{Piece, Plan, Target, at_hand};
pub(crate) use predicate::Predicate;
use shuffle::Shard;
pub use split::Split;
pub(crate) use split::{addresses, narrow};

use crate::file::bitmap;
use crate::format::Segment;
use crate::rows::Rows;
use crate::{Error, Filter, Result, Snapshot};

/// A read of one table version. Rows come in the table's order, unless it is shuffled.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    snapshot: Snapshot,
    columns: Option<Vec<String>>,
    filter: Filter,
    /// Only prunes.
    hint: Filter,
    limit: Option<usize>,
    batch_size: Option<usize>,
    unpacked: bool,
    map: fn(&ArrayRef) -> ArrayRef,
    seed: Option<u64>,
    shard: Option<Shard>,
}

impl Scan {
    pub(crate) fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot,
            columns: None,
            filter: Filter::ALL,
            hint: Filter::ALL,
            limit: None,
            batch_size: None,
            unpacked: false,
            map: Arc::clone,
            seed: None,
            shard: None,
        }
    }

    /// Reads these columns, in this order, instead of all. Hidden ones such as `_rowid` may be named.
    pub fn columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps the rows that pass this filter, as well as any earlier one.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = if self.filter.is_all() { filter } else { self.filter.and(filter) };
        self
    }

    /// Lets the scan leave out rows that fail this filter, where bounds show that without a read.
    /// It is for a caller that tests the rows itself, as a join does.
    pub fn skip_unless(mut self, hint: Filter) -> Self {
        self.hint = hint;
        self
    }

    /// Stops after this many rows.
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Yields batches of at most this many rows.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = Some(rows);
        self
    }

    /// Yields the rows in a random order that depends only on the seed, the version and the scan's
    /// settings. Memory stays bounded: rows are mixed within a window of blocks from all over the table.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Yields one of `count` parts, counted from 0. With one seed, the parts have every row once.
    /// Their sizes differ by at most one row, until deletes or a filter thin them out.
    pub fn shard(mut self, rank: usize, count: usize) -> Self {
        self.shard = Some(Shard { rank, count });
        self
    }

    /// Yields dictionary columns as their values, which is faster.
    pub fn unpack_dictionaries(mut self) -> Self {
        self.unpacked = true;
        self
    }

    /// Passes each column through `map`, which keeps its type and length, on the core that has just read it.
    pub fn map_columns(mut self, map: fn(&ArrayRef) -> ArrayRef) -> Self {
        self.map = map;
        self
    }

    /// The schema of the batches.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.output()?.1.schema)
    }

    /// Starts the scan. It runs on the current Tokio runtime, a bounded way ahead of the reader.
    pub fn stream(&self) -> Result<Batches> {
        let Snapshot { store, state, .. } = &self.snapshot;
        let (columns, output) = self.output()?;
        let predicate = self.snapshot.admit(&columns, &self.filter)?;
        let shard = self.shard.unwrap_or(Shard::WHOLE);
        let passing = || Predicate::segments(predicate.as_deref(), state);
        let targets = match (self.limit, &predicate) {
            _ if self.seed.is_some() || self.shard.is_some() => {
                at_hand(shuffle::blocks(passing()?.into_iter().cloned().collect(), self.seed, shard)?)
            }
            (Some(limit), None) => self.first_rows(limit)?,
            _ => at_hand(passing()?.into_iter().map(Target::live).collect()),
        };
        let schema = output.schema.clone();
        let plan = Plan::with_hint(store, state, columns, predicate, Predicate::bind(&self.hint, state)?)?;
        let batches = match self.seed {
            Some(seed) => shuffle::mix(plan.run(targets, Ok), output, seed, shard),
            None => plan.run(targets, move |piece| output.batches(&piece.columns, piece.rows.len())),
        };
        let batches = batches.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
        let snapshot = self.snapshot.clone();
        let inner = batches.or_else(move |error| snapshot.clone().explain(error)).boxed();
        Ok(Batches { schema, inner, left: self.limit.unwrap_or(usize::MAX) })
    }

    /// Runs the scan to its end.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.stream()?.try_collect().await
    }

    /// Counts the rows. Without a filter it reads nothing.
    pub async fn count(&self) -> Result<u64> {
        if self.filter.is_all() && self.shard.is_none() {
            self.snapshot.admit(&Columns::default(), &self.filter)?;
            return Ok(self.snapshot.rows().min(self.limit.map_or(u64::MAX, |limit| limit as u64)));
        }
        let batches = self.clone().columns([""; 0]).stream()?;
        batches.try_fold(0, |count, batch| async move { Ok(count + batch.num_rows() as u64) }).await
    }

    fn output(&self) -> Result<(Columns, Output)> {
        let state = &self.snapshot.state;
        let cols: Vec<Col> = match &self.columns {
            Some(names) => names.iter().map(|name| Col::resolve(state, name)).collect::<Result<_>>()?,
            None => state.schema().fields().iter().cloned().map(Col::Field).collect(),
        };
        if self.batch_size == Some(0) {
            return Err(Error::invalid("the batch size must be at least 1"));
        }
        let schema =
            Arc::new(Schema::new(cols.iter().map(|col| col.to_arrow(self.unpacked)).collect::<Vec<_>>()));
        let mut columns = Columns::default();
        let sources = cols.into_iter().map(|col| columns.add(col)).collect();
        Ok((
            columns,
            Output { schema, sources, map: self.map, batch_size: self.batch_size.unwrap_or(usize::MAX) },
        ))
    }

    /// Just the segments, and the rows of the last, that hold the first `limit` rows.
    fn first_rows(&self, mut limit: usize) -> Result<BoxStream<'static, Result<Target>>> {
        let mut wanted = Vec::new();
        for shelf in self.snapshot.state.segments.shelves() {
            for segment in if limit > 0 { shelf.segments()? } else { &[] } {
                let count = limit.min(segment.live_rows() as usize);
                wanted.extend((count > 0).then(|| (segment.clone(), count as u32)));
                limit -= count;
            }
        }
        let store = self.snapshot.store.clone();
        let target = move |(segment, count): (Arc<Segment>, u32)| {
            let store = store.clone();
            async move {
                if count == segment.live_rows() {
                    return Ok(Target::live(&segment));
                }
                let deleted = bitmap::read(&store, &segment).await?;
                let live = Rows::Range(0..count + deleted.len() as u32).without(&deleted);
                Ok(Target::exactly(&segment, live.slice(0..count as usize)))
            }
        };
        Ok(stream::iter(wanted).then(target).boxed())
    }
}

/// The batches of a running [`Scan`]. Dropping it stops the scan.
pub struct Batches {
    schema: SchemaRef,
    inner: BoxStream<'static, Result<RecordBatch>>,
    left: usize,
}

impl Batches {
    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Stream for Batches {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        let next = std::task::ready!(self.inner.poll_next_unpin(cx));
        let next = next.map(|batch| {
            batch.map(|batch| if batch.num_rows() > self.left { batch.slice(0, self.left) } else { batch })
        });
        self.left = match &next {
            Some(Ok(batch)) => self.left - batch.num_rows(),
            _ => 0,
        };
        Poll::Ready(next)
    }
}
