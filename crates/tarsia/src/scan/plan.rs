//! Cutting segments into ranges of positions, and reading those on all cores.

use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::future::{ready, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::columns::{Col, Columns};
use super::opened::{Opened, Reader};
use super::predicate::Predicate;
use crate::file::{Files, bitmap};
use crate::format::{Segment, State};
use crate::layer::Stacks;
use crate::partition::Partitioning;
use crate::rows::Rows;
use crate::store::Store;
use crate::{Result, task};

/// Rows to read.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub segment: Arc<Segment>,
    /// By default, every position.
    pub rows: Option<Rows>,
    /// Whether deleted positions are read too.
    pub exact: bool,
}

impl Target {
    pub fn live(segment: &Arc<Segment>) -> Self {
        Self { segment: segment.clone(), rows: None, exact: false }
    }

    pub fn live_among(segment: &Arc<Segment>, rows: Rows) -> Self {
        Self { segment: segment.clone(), rows: Some(rows), exact: false }
    }

    pub fn exactly(segment: &Arc<Segment>, rows: Rows) -> Self {
        Self { segment: segment.clone(), rows: Some(rows), exact: true }
    }

    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.segment.live_rows() as usize, Rows::len)
    }
}

pub(crate) fn at_hand(targets: Vec<Target>) -> BoxStream<'static, Result<Target>> {
    stream::iter(targets).map(Ok).boxed()
}

/// Rows that were read: at least one.
pub(crate) struct Piece {
    pub segment: Arc<Segment>,
    /// How many rows the piece's whole [`Target`] has, before any filter.
    pub target_len: usize,
    pub rows: Rows,
    /// In their stored types.
    pub columns: Vec<ArrayRef>,
}

/// What to read of each target.
pub(crate) struct Plan {
    pub(super) files: Arc<Files>,
    partitioning: Partitioning,
    pub(super) columns: Columns,
    predicate: Option<Arc<Predicate>>,
    /// Only prunes, by the bounds of the columns that are read anyway.
    pub(super) hint: Option<Arc<Predicate>>,
}

/// The rows of some pieces that one worker reads together.
type Stripe = (Arc<Opened>, Vec<Rows>);

impl Plan {
    pub fn new(
        store: &Store,
        state: &State,
        columns: Columns,
        predicate: Option<Arc<Predicate>>,
    ) -> Result<Arc<Self>> {
        Self::with_hint(store, state, columns, predicate, None)
    }

    pub fn with_hint(
        store: &Store,
        state: &State,
        columns: Columns,
        predicate: Option<Arc<Predicate>>,
        hint: Option<Arc<Predicate>>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            files: Files::new(store),
            partitioning: Partitioning::new(&state.definition)?,
            columns,
            predicate,
            hint,
        }))
    }

    /// Reads the targets, and yields in order what `finish` makes of each piece on a worker.
    pub fn run<T: Send + 'static>(
        self: Arc<Self>,
        targets: impl Stream<Item = Result<Target>> + Send + 'static,
        finish: impl Fn(Piece) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (ahead, finish, plan) = (self.files.store().read_ahead(), Arc::new(finish), self.clone());
        let targets = targets.try_filter(move |target| {
            ready(
                plan.predicate
                    .iter()
                    .chain(&plan.hint)
                    .all(|predicate| predicate.may_match_segment(&target.segment)),
            )
        });
        let opened = task::map_ordered(targets, ahead, move |target| self.clone().open(target));
        let stripes = opened.map_ok(|stripes| stream::iter(stripes).map(Ok)).try_flatten();
        let pieces = task::map_ordered(stripes, ahead, move |(opened, cuts): Stripe| {
            let finish = finish.clone();
            async move {
                let pieces = try_join_all(cuts.into_iter().map(|rows| opened.read(rows))).await?;
                pieces.into_iter().flatten().map(&*finish).collect::<Result<Vec<_>>>()
            }
        });
        pieces.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten().boxed()
    }

    /// [`Self::run`] on targets that are at hand.
    pub fn run_on<T: Send + 'static>(
        self: Arc<Self>,
        targets: Vec<Target>,
        finish: impl Fn(Piece) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        self.run(at_hand(targets), finish)
    }

    async fn open(self: Arc<Self>, target: Target) -> Result<Vec<Stripe>> {
        let (segment, store) = (&target.segment, self.files.store());
        let stacks = Stacks::new(&self.files, segment);
        let tested_columns = match &self.predicate {
            // One test decides for every row, and needs no column.
            Some(predicate) if predicate.is_on_partition_values() => {
                match predicate.test_partition(&segment.partition)? {
                    true => &[][..],
                    false => return Ok(Vec::new()),
                }
            }
            Some(predicate) => &predicate.columns,
            None => &[],
        };
        let predicate =
            self.predicate.clone().filter(|predicate| predicate.columns.len() == tested_columns.len());
        let tested = self.open_columns(&stacks, segment, tested_columns, &[]).await?;

        let all = target.rows.clone().unwrap_or(Rows::Range(0..segment.rows));
        let (span, step) = (all.span(), store.options.group_rows.max(1));
        let starts = (span.start - span.start % step..span.end).step_by(step as usize);
        let groups: Vec<_> = starts
            .map(|start| all.within(start..start.saturating_add(step)))
            .filter(|rows| {
                !rows.is_empty()
                    && predicate.as_ref().is_none_or(|predicate| {
                        predicate.may_match(&|column| tested[column].stats(segment, &rows.span()))
                    })
            })
            .collect();
        if groups.is_empty() {
            return Ok(Vec::new());
        }

        let deleted = async {
            if target.exact { Ok(RoaringBitmap::new()) } else { bitmap::read(store, segment).await }
        };
        let (wanted, deleted) =
            futures::try_join!(self.open_columns(&stacks, segment, &self.columns, &tested), deleted)?;
        let opened = Arc::new(Opened {
            plan: self.clone(),
            predicate,
            segment: segment.clone(),
            target_len: target.len(),
            deleted,
            tested,
            wanted,
        });
        let groups = groups.into_iter().filter(|rows| opened.passes_hint(&rows.span()));
        Ok(opened.stripes(groups).into_iter().map(|cuts| (opened.clone(), cuts)).collect())
    }

    /// The index among the predicate's columns of one that is also wanted.
    pub(super) fn tested_index(&self, col: &Col) -> Option<usize> {
        self.predicate.as_ref()?.columns.index_of(col)
    }

    async fn open_columns(
        &self,
        stacks: &Stacks<'_>,
        segment: &Segment,
        columns: &[Col],
        tested: &[Arc<Reader>],
    ) -> Result<Vec<Arc<Reader>>> {
        let mut opening = Vec::with_capacity(columns.len());
        for col in columns {
            opening.push(async move {
                if let Some(open) = self.tested_index(col).and_then(|index| tested.get(index)) {
                    return Ok(open.clone());
                }
                Ok::<_, crate::Error>(Arc::new(match col {
                    Col::Field(field) => Reader::Stack(stacks.open(field).await?),
                    Col::RowId => Reader::RowId,
                    Col::PartitionTime => Reader::Constant(self.partitioning.time(&segment.partition)?),
                    Col::PartitionDate => Reader::Constant(self.partitioning.date(&segment.partition)?),
                }))
            });
        }
        try_join_all(opening).await
    }
}
