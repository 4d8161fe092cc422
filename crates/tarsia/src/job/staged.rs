//! What tasks hand back: their files' entries for the log, and no rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::format::{Action, FieldId, Fold, Segment, SegmentId};
use crate::task::lock;
use crate::{Commit, Error, Result, Transaction};

/// The changes of one task of a [`Job`](super::Job) or of several, written and not yet committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Staged {
    pub(super) job: String,
    pub(super) id: String,
    pub(super) segments: Vec<Arc<Segment>>,
    /// For each segment, the layers of each task that updated it.
    pub(super) updates: BTreeMap<SegmentId, Vec<Vec<Action>>>,
    pub(super) folds: Vec<Fold>,
    pub(super) read: BTreeSet<FieldId>,
    pub(super) report: Commit,
}

impl Staged {
    /// Takes over a task's actions from the `first` on, which are either updates or new rows.
    pub(super) fn of(task: Transaction, job: &str, first: usize, updates: bool) -> Result<Self> {
        let mut staged = Self { job: job.into(), id: task.store().new_id(), ..Self::default() };
        for action in task.draft.actions.iter().skip(first) {
            match action {
                Action::AddSegment(segment) if !updates => staged.segments.push(segment.clone()),
                Action::AddLayers { segment, .. } if updates => {
                    staged.updates.entry(*segment).or_insert_with(|| vec![Vec::new()])[0].push(action.clone())
                }
                // Two tasks would each replace the segment's bitmap of deleted rows.
                Action::Delete { moved: true, .. } => {
                    return Err(Error::unsupported(format!(
                        "a job on many workers cannot move rows of table {:?}, which setting a partition \
                         column does, and any update while {} is false: do it in one process",
                        task.draft.state.name,
                        crate::properties::DATA_EVOLUTION
                    )));
                }
                _ => return Err(Error::invalid("a task made a change that is not of its job's mode")),
            }
        }
        if let Some((reads, _)) = &task.snapshot().reads {
            staged.read = lock(reads).iter().flat_map(|read| &read.fields).copied().collect();
        }
        staged.report = task.progress().clone();
        task.staging.release();
        Ok(staged)
    }

    /// All the parts as one, leaving out repeats.
    pub(super) fn union(job: &str, parts: Vec<Self>) -> Result<Self> {
        let (mut all, mut seen) = (Self { job: job.into(), ..Self::default() }, HashSet::default());
        for part in parts {
            if part.job != job {
                return Err(Error::invalid("a task's result belongs to another job"));
            } else if !seen.insert(part.id) {
                continue;
            }
            all.segments.extend(part.segments);
            for (segment, tasks) in part.updates {
                all.updates.entry(segment).or_default().extend(tasks);
            }
            all.folds.extend(part.folds);
            all.read.extend(part.read);
            all.report.add(&part.report);
        }
        Ok(all)
    }

    pub(super) fn add_layers_to(&self, txn: &mut Transaction) -> Result<()> {
        self.updates.values().flatten().flatten().try_for_each(|action| txn.push(action.clone()))
    }

    /// Each segment and field that got a layer, with repeats.
    pub(super) fn stacks(&self) -> impl Iterator<Item = (SegmentId, FieldId)> {
        let of_segment = self.updates.iter().map(|(&segment, tasks)| {
            tasks.iter().flatten().flat_map(Action::written_fields).map(move |field| (segment, field))
        });
        of_segment.flatten()
    }
}
