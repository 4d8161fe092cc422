//! OPTIMIZE: making new base files out of small, thinned-out or unsorted ones, and folding the rest.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, SchemaRef};
use foldhash::HashMap;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::fold::Shared;
use super::segments::{SEGMENT_BYTES, SegmentWriter};
use crate::file::{FileWriter, Kind};
use crate::format::{Action, Literal, ROW_ID, Segment, SegmentId};
use crate::scan::{Col, Columns, Plan, Predicate, Target};
use crate::{Error, Filter, Monitor, Result, Transaction, arrays};

/// A segment is worth rewriting once one row in this many is deleted.
const DELETED_SHARE: u32 = 5;
/// The same at the head of a line of snapshots, whose deleted rows every later clone would read too.
const INHERITED_SHARE: u32 = 16;
/// A crumb is a segment with less than one in this many of its partition's rows.
const CRUMB_SHARE: u64 = 16;
const MANY_CRUMBS: usize = 4;
/// A base file with this many users heads a line of snapshots, which is likely to go on.
const MANY_CLONES: usize = 8;
/// A row map is one file, whose rows are counted in 32 bits.
const GROUP_ROWS_LIMIT: u64 = 1 << 31;

/// How far [`Transaction::optimize`] goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Optimize {
    /// Rewrites segments that are small, thinned out by deletes or not yet clustered, and folds the
    /// others' layers. Segments that share files with a clone are not rewritten, but for the
    /// newest of a line of snapshots: its many crumbs, and what deletes have thinned out by a
    /// sixteenth, which takes the snapshot's small segments along.
    /// An adopted file is not copied merely for being small.
    #[default]
    Auto,
    /// Only folds layers. No row moves.
    Columns,
    /// Rewrites everything, which leaves deleted rows, dropped columns and superseded values behind.
    Full,
}

/// Sorts rows, for clustering. The engine has no sort of its own; `tarsia-sql` supplies one.
pub trait Sorter: Send + Sync {
    /// The same rows, ascending by the columns with these indices.
    fn sort(
        &self,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        by: &[usize],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>>;
}

impl Transaction {
    /// Makes the partitions that pass `filter` faster to read. No value changes, but rewritten rows
    /// get new addresses and move to the end of the table's order.
    ///
    /// Rewriting a clustered table needs a `sorter`.
    pub async fn optimize(
        &mut self,
        how: Optimize,
        filter: &Filter,
        sorter: Option<&dyn Sorter>,
    ) -> Result<()> {
        let outcome = self.try_optimize(how, filter, sorter).await;
        self.explained(outcome).await
    }

    async fn try_optimize(
        &mut self,
        how: Optimize,
        filter: &Filter,
        sorter: Option<&dyn Sorter>,
    ) -> Result<()> {
        let mut txn = self.fork("OPTIMIZE");
        let state = txn.state();
        let predicate = Predicate::bind(filter, &state)?;
        if predicate.as_ref().is_some_and(|predicate| !predicate.names_only_partition_columns()) {
            return Err(txn.snapshot().not_a_partition_filter());
        }
        let all = state.segments.all()?;
        let sharing = Sharing::new(&all);
        let chosen = all.iter().copied().filter(|segment| {
            predicate.as_ref().is_none_or(|predicate| predicate.may_match_partition(&segment.partition))
        });
        let chosen: Vec<_> = chosen.collect();

        let (clusters, segment_rows) =
            (!state.definition.cluster_by.is_empty(), txn.store().options.segment_rows);
        let is_small = |segment: &Segment| {
            !segment.base.is_adopted()
                && segment.live_rows() < segment_rows.div_ceil(2)
                && segment.base.size < SEGMENT_BYTES / 4
        };
        let is_untidy = |segment: &Segment| {
            how == Optimize::Full || is_thinned_out(segment, DELETED_SHARE) || clusters && !segment.clustered
        };
        let candidates = chosen.iter().copied().filter(|segment| match how {
            Optimize::Auto if sharing.of(segment) != Shared::No => {
                sharing.is_worth_copying(segment, is_small(segment))
            }
            Optimize::Auto => is_small(segment) || is_untidy(segment),
            Optimize::Columns => false,
            Optimize::Full => true,
        });
        // A clustered partition is sorted as a whole. Otherwise small groups lose less to a conflict.
        let groups = group(candidates, if clusters { GROUP_ROWS_LIMIT } else { segment_rows.into() });
        for group in groups
            .iter()
            .filter(|group| group.len() > 1 || is_untidy(&group[0]) || sharing.is_thinned_head(&group[0]))
        {
            txn.rewrite(group, sorter).await?;
        }

        let mut kept = Vec::new();
        for segment in chosen {
            kept.extend(txn.draft.state.segment(segment.id)?.map(|_| (segment, sharing.of(segment))));
        }
        txn.fold_segments(&kept).await?;
        self.join(txn)
    }

    async fn rewrite(&mut self, group: &[Arc<Segment>], sorter: Option<&dyn Sorter>) -> Result<()> {
        let state = self.state();
        let (fields, cluster_by) =
            (state.definition.stored_fields().collect::<Vec<_>>(), &state.definition.cluster_by);
        let mut columns = Columns::of_fields(fields.iter().copied());
        columns.add(Col::RowId);
        let stored = columns.iter().map(|col| ArrowField::new(col.name(), col.stored_type(), true));
        let schema = Arc::new(ArrowSchema::new(stored.collect::<Vec<_>>()));
        let (plan, batch_schema) = (Plan::new(self.store(), &state, columns, None)?, schema.clone());
        let mut batches = plan.run_on(group.iter().map(Target::live).collect(), move |piece| {
            arrays::batch(&batch_schema, piece.columns, piece.rows.len())
        });
        if !cluster_by.is_empty() {
            let unsorted = || {
                Error::unsupported(format!(
                    "table {:?} is clustered, so rewriting it needs a sorter",
                    state.name
                ))
            };
            let by: Vec<_> =
                cluster_by.iter().filter_map(|id| fields.iter().position(|field| field.id == *id)).collect();
            batches = sorter.ok_or_else(unsorted)?.sort(schema, batches, &by)?;
        }

        let mut segments = SegmentWriter::new(&self.staging, &state.definition, group[0].partition.clone());
        let mut map = FileWriter::create(
            &self.staging,
            Kind::RowMap,
            vec![ArrowField::new(ROW_ID, DataType::UInt64, true)],
        )
        .await?;
        while let Some(batch) = batches.try_next().await? {
            let (values, addresses) = batch.columns().split_at(fields.len());
            segments.write(values).await?;
            map.write(addresses).await?;
            Monitor::add_rows(batch.num_rows());
        }
        if u64::from(map.rows()) != group.iter().map(|segment| u64::from(segment.live_rows())).sum::<u64>() {
            return Err(Error::invalid("the sorter lost or added rows"));
        }
        let (segments, map) = futures::try_join!(segments.finish(), map.finish())?;
        let numbered = segments.into_iter().zip(state.next_segment..);
        let into = numbered
            .map(|(segment, id)| Arc::new(Segment { id, clustered: !cluster_by.is_empty(), ..segment }))
            .collect();
        // While we hold the old state, applying the action would copy it.
        drop(state);
        self.push(Action::Rewrite {
            from: group.iter().map(|segment| segment.id).collect(),
            into,
            map: map.file,
        })
    }
}

fn is_thinned_out(segment: &Segment, share: u32) -> bool {
    segment.rows - segment.live_rows() >= segment.rows.div_ceil(share)
}

/// Which segments share their base file with a clone.
struct Sharing<'a> {
    /// By base file: how many segments use it, and the newest.
    users: HashMap<&'a str, (usize, SegmentId)>,
    partitions: HashMap<&'a [Literal], Tally>,
}

/// Of one partition.
#[derive(Default)]
struct Tally {
    live_rows: u64,
    crumbs: usize,
    /// The live rows of its thinned heads.
    thinned_rows: u64,
}

impl<'a> Sharing<'a> {
    fn new(segments: &[&'a Arc<Segment>]) -> Self {
        let mut sharing = Self { users: HashMap::default(), partitions: HashMap::default() };
        for segment in segments {
            let users = sharing.users.entry(&segment.base.path).or_default();
            *users = (users.0 + 1, segment.id);
            sharing.partitions.entry(&segment.partition).or_default().live_rows +=
                u64::from(segment.live_rows());
        }
        for segment in segments {
            let (is_crumb, is_thinned) = (sharing.is_crumb(segment), sharing.is_thinned_head(segment));
            let tally = sharing.partitions.entry(&segment.partition).or_default();
            tally.crumbs += usize::from(is_crumb);
            tally.thinned_rows += if is_thinned { segment.live_rows().into() } else { 0 };
        }
        sharing
    }

    fn of(&self, segment: &Segment) -> Shared {
        match self.users[&*segment.base.path] {
            (1, _) => Shared::No,
            (_, newest) if newest == segment.id => Shared::WithOlder,
            _ => Shared::WithNewer,
        }
    }

    /// Only the newest user of a file counts. Otherwise each of a year's clones would make its own copy.
    fn is_crumb(&self, segment: &Segment) -> bool {
        self.of(segment) != Shared::WithNewer
            && u64::from(segment.live_rows()) * CRUMB_SHARE
                < self.partitions[segment.partition.as_slice()].live_rows
    }

    fn is_thinned_head(&self, segment: &Segment) -> bool {
        self.of(segment) == Shared::WithOlder
            && self.users[&*segment.base.path].0 >= MANY_CLONES
            && is_thinned_out(segment, INHERITED_SHARE)
    }

    /// Otherwise a line of snapshots would read ever more crumbs, small segments and deleted rows.
    fn is_worth_copying(&self, segment: &Segment, is_small: bool) -> bool {
        let tally = &self.partitions[segment.partition.as_slice()];
        let goes_along = is_small && 2 * tally.thinned_rows >= tally.live_rows;
        self.is_thinned_head(segment)
            || self.is_crumb(segment) && tally.crumbs >= MANY_CRUMBS
            || self.of(segment) == Shared::WithOlder && goes_along
    }
}

/// Gathers segments of one partition into groups of at most `most_rows` live rows, in order.
fn group<'a>(segments: impl Iterator<Item = &'a Arc<Segment>>, most_rows: u64) -> Vec<Vec<Arc<Segment>>> {
    let (mut groups, mut open) = (Vec::<Vec<_>>::new(), HashMap::default());
    for segment in segments {
        let rows = u64::from(segment.live_rows());
        let (index, total) = open.entry(&segment.partition).or_insert((0, u64::MAX));
        if total.saturating_add(rows) > most_rows {
            (*index, *total) = (groups.len(), 0);
            groups.push(Vec::new());
        }
        groups[*index].push(segment.clone());
        *total += rows;
    }
    groups
}
