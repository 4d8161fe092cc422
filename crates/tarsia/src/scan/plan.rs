//! Cutting segments into ranges of positions, and reading those on all cores.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use futures::future::{ready, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::columns::{Col, Columns};
use super::predicate::{Predicate, address_stats};
use crate::file::{Files, bitmap};
use crate::format::{RowId, Segment, State, Stats};
use crate::layer::{Stack, Stacks};
use crate::partition::Partitioning;
use crate::rows::Rows;
use crate::store::Store;
use crate::{Result, arrays, task};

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
    files: Arc<Files>,
    partitioning: Partitioning,
    columns: Columns,
    predicate: Option<Arc<Predicate>>,
    /// Only prunes, by the bounds of the columns that are read anyway.
    hint: Option<Arc<Predicate>>,
}

/// One column of one segment.
enum Reader {
    Stack(Stack),
    RowId,
    Constant(ArrayRef),
}

/// A segment whose columns are open.
struct Opened {
    plan: Arc<Plan>,
    /// What is left to test row by row.
    predicate: Option<Arc<Predicate>>,
    segment: Arc<Segment>,
    target_len: usize,
    deleted: RoaringBitmap,
    tested: Vec<Arc<Reader>>,
    wanted: Vec<Arc<Reader>>,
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
    fn tested_index(&self, col: &Col) -> Option<usize> {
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

impl Reader {
    fn stack(&self) -> Option<&Stack> {
        if let Self::Stack(stack) = self { Some(stack) } else { None }
    }

    fn stats(&self, segment: &Segment, positions: &Range<u32>) -> Stats {
        match self {
            Self::Stack(stack) => stack.stats(positions),
            Self::RowId => address_stats(segment.id, positions),
            Self::Constant(value) => Stats::of(value),
        }
    }
}

impl Opened {
    fn passes_hint(&self, positions: &Range<u32>) -> bool {
        self.plan.hint.as_ref().is_none_or(|hint| {
            let reader = |column: usize| {
                self.plan.columns.index_of(&hint.columns[column]).map(|index| &self.wanted[index])
            };
            hint.may_match(&|column| {
                reader(column).map_or(Stats::UNKNOWN, |reader| reader.stats(&self.segment, positions))
            })
        })
    }

    /// Cuts row groups into pieces of a bounded size, and joins those that lie together in a file.
    fn stripes(&self, groups: impl Iterator<Item = Rows>) -> Vec<Vec<Rows>> {
        let store = self.plan.files.store();
        let (most_bytes, most_pieces) = (store.options.group_bytes(), store.stripe_groups());
        let (mut stripes, mut last_bytes) = (Vec::<Vec<Rows>>::new(), 0);
        for mut rest in groups.flat_map(|rows| self.cut_at_seams(rows)) {
            while !rest.is_empty() {
                let bytes_of_first = |count| self.decoded_bytes(&rest.slice(0..count));
                let count = arrays::rows_that_fit(rest.len(), most_bytes, bytes_of_first);
                let (cut, bytes) =
                    (rest.slice(0..count), if most_pieces > 1 { bytes_of_first(count) } else { 0 });
                match stripes.last_mut() {
                    Some(last) if last.len() < most_pieces && last_bytes + bytes <= most_bytes => {
                        last.push(cut)
                    }
                    _ => {
                        stripes.push(vec![cut]);
                        last_bytes = 0;
                    }
                }
                (rest, last_bytes) = (rest.slice(count..rest.len()), last_bytes + bytes);
            }
        }
        stripes
    }

    /// Follows the row groups of the largest column, which fat rows make shorter than a batch.
    fn cut_at_seams(&self, rows: Rows) -> Vec<Rows> {
        let (span, stacks) = (rows.span(), self.wanted.iter().filter_map(|reader| reader.stack()));
        let seams = stacks.max_by_key(|stack| stack.decoded_bytes(&span)).map(|stack| stack.seams(&span));
        let ends = [vec![span.start], seams.unwrap_or_default(), vec![span.end]].concat();
        ends.windows(2).map(|pair| rows.within(pair[0]..pair[1])).collect()
    }

    fn decoded_bytes(&self, rows: &Rows) -> usize {
        let span = rows.span();
        let bytes = |readers: &[Arc<Reader>]| {
            let stacks = readers.iter().filter_map(|reader| reader.stack());
            stacks.map(|stack| stack.decoded_bytes(&span)).fold(0, u64::saturating_add)
        };
        (bytes(&self.tested).max(bytes(&self.wanted)).saturating_mul(rows.len() as u64)
            / span.len().max(1) as u64) as usize
    }

    async fn read(&self, rows: Rows) -> Result<Option<Piece>> {
        // Deleted rows go first: a filter could fail on their values, or on a dense layer's filler.
        let mut rows = rows.without(&self.deleted);
        let mut tested = Vec::new();
        if let (Some(predicate), false) = (&self.predicate, rows.is_empty()) {
            let mut reads = Vec::with_capacity(self.tested.len());
            for reader in &self.tested {
                reads.push(self.read_column(reader, &rows));
            }
            let columns = try_join_all(reads).await?;
            let passed = predicate.test(&columns, rows.len())?;
            rows = rows.filter(&passed);
            tested =
                columns.into_iter().map(|column| (column, BooleanArray::new(passed.clone(), None))).collect();
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let mut reads = Vec::with_capacity(self.wanted.len());
        for (reader, col) in self.wanted.iter().zip(self.plan.columns.iter()) {
            let (known, rows) = (self.plan.tested_index(col).and_then(|index| tested.get(index)), &rows);
            reads.push(async move {
                match known {
                    Some((column, passed)) => Ok(arrow::compute::filter(column, passed)?),
                    None => self.read_column(reader, rows).await,
                }
            });
        }
        let columns = try_join_all(reads).await?;
        Ok(Some(Piece { segment: self.segment.clone(), target_len: self.target_len, rows, columns }))
    }

    async fn read_column(&self, reader: &Reader, rows: &Rows) -> Result<ArrayRef> {
        match reader {
            Reader::Stack(stack) => stack.read(rows).await,
            Reader::Constant(value) => arrays::repeat(value, rows.len()),
            Reader::RowId => {
                let address = |position: u32| RowId::new(self.segment.id, position).0;
                Ok(Arc::new(match rows {
                    Rows::Range(range) => UInt64Array::from_iter_values(range.clone().map(address)),
                    _ => UInt64Array::from_iter_values(rows.to_buffer().iter().copied().map(address)),
                }))
            }
        }
    }
}
