//! Whether a transaction may still commit after another that it did not see.
//!
//! It may if running it after the winner would have made the same changes, which is so when the
//! winner wrote nothing that it read. Three things keep that from being stricter than it must be:
//!
//! - A row-wise change treats each row by itself, so rows that the winner deleted just drop out.
//! - A winner that read nothing and added rows can count as the later of the two, so a row-wise
//!   change need not have seen those rows. It then counts as earlier than every winner from there
//!   on, so those must not have read or written what it writes.
//! - Folds and rewrites change no value. Only a write to a rewritten segment has to run again,
//!   because its positions are gone.

use foldhash::{HashMap, HashSet};

use super::Draft;
use crate::format::{Action, FieldId, Record, SegmentId, State};
use crate::snapshot::Read;
use crate::{Error, Result};

/// What an action does to the table as a whole.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Housekeeping,
    Appends,
    ChangesRows,
    /// Changes or removes an existing column, or a property.
    Redefines,
    /// Puts another table, or another version, in its place.
    Replaces,
}

fn reach(action: &Action) -> Reach {
    match action {
        Action::Rewrite { .. } | Action::Tag { .. } | Action::DropTag(_) | Action::Expire(_) => {
            Reach::Housekeeping
        }
        Action::AddSegment(segment) if segment.layers.is_empty() => Reach::Appends,
        Action::AddSegment(_)
        | Action::AddFields(_)
        | Action::Track(_)
        | Action::AddLayers { .. }
        | Action::Delete { .. } => Reach::ChangesRows,
        Action::DropField(_)
        | Action::RenameField { .. }
        | Action::WidenField { .. }
        | Action::Generate(_)
        | Action::SetProperties(_) => Reach::Redefines,
        Action::Create { .. } | Action::Drop | Action::Restore { .. } => Reach::Replaces,
    }
}

/// How we change one existing segment.
#[derive(Clone, Copy, Default)]
struct Touch {
    deletes: bool,
    moves: bool,
}

fn written_fields(actions: &[Action]) -> impl Iterator<Item = FieldId> + '_ {
    actions.iter().flat_map(Action::written_fields)
}

/// Whether the winner would have done the same, to the same effect, after our changes.
fn can_follow(winner: &Record, ours: &[Action], base: &State) -> bool {
    let theirs: HashSet<_> = written_fields(&winner.actions).collect();
    let changes_row_set = |action: &Action| matches!(action, Action::AddSegment(_) | Action::Delete { .. });
    !(winner.read && ours.iter().any(changes_row_set)
        || written_fields(ours)
            .filter(|&field| field < base.next_field)
            .any(|field| theirs.contains(&field) || winner.inputs.column_of(field).is_some()))
}

/// Checks our draft, made on `base`, against the `winner` that followed the version `before`.
/// Rewrites of segments that the winner changed are taken out of the draft.
pub(super) fn check(
    base: &State,
    ours: &mut Draft,
    reads: &[Read],
    before: &State,
    winner: &Record,
) -> Result<()> {
    let conflict = |why: &str| {
        let (name, operation, version) = (&ours.state.name, &winner.operation, winner.version);
        Error::conflict(format!(
            "the write to table {name:?} conflicts with the {operation} of version {version}, which {why}"
        ))
    };
    let we = |wanted: Reach| ours.actions.iter().any(|action| reach(action) == wanted);
    let (replace, redefine) = (we(Reach::Replaces), we(Reach::Redefines));
    let (append, change_rows) = (we(Reach::Appends), we(Reach::ChangesRows));
    let add_rows = ours.actions.iter().any(|action| matches!(action, Action::AddSegment(_)));
    let only_append = append && !change_rows && !redefine && reads.is_empty();
    let only_keep_house = !(append || change_rows || redefine);
    // A drop gives up every version before its own, so it must know its number.
    let drops = ours.actions.iter().any(|action| matches!(action, Action::Drop));
    if drops || replace && winner.actions.iter().any(|action| reach(action) != Reach::Housekeeping) {
        return Err(conflict("changed the table"));
    }
    // A row map is the one file that holds segment ids, so those cannot be renumbered.
    let maps_new_segment = |action: &Action| matches!(action, Action::Rewrite { from, .. } if from.last() >= Some(&base.next_segment));
    if ours.actions.iter().any(maps_new_segment)
        && winner.actions.iter().any(|action| !action.new_segments().is_empty())
    {
        return Err(conflict("added segments"));
    }

    let mut touched: HashMap<SegmentId, Touch> = HashMap::default();
    for action in &ours.actions {
        if let Some(segment) = action.changed_segment().filter(|&segment| segment < base.next_segment) {
            let touch = touched.entry(segment).or_default();
            touch.deletes |= matches!(action, Action::Delete { .. });
            touch.moves |= matches!(action, Action::Delete { moved: true, .. });
        }
    }
    let mut gone_or_changed: HashSet<SegmentId> = HashSet::default();

    for action in &winner.actions {
        let existing = action.changed_segment().map_or(Ok(None), |id| before.segment(id))?;
        let changed = if let Action::AddSegment(new) = action { Some(new) } else { existing };
        let partition = changed.map(|segment| segment.partition.as_slice());
        let mut seen =
            reads.iter().filter(|read| partition.is_some_and(|partition| read.scope.holds(partition)));
        let touch = existing.and_then(|segment| touched.get(&segment.id));
        gone_or_changed.extend(existing.map(|segment| segment.id));

        if partition.is_some_and(|partition| ours.overwritten.iter().any(|scope| scope.holds(partition))) {
            return Err(conflict("changed rows that the overwrite would lose; nothing was overwritten"));
        }
        let why = match action {
            _ if reach(action) == Reach::Replaces => Some("replaced the table"),
            Action::Expire(oldest) if *oldest > base.version => return Err(base.vacuumed()),
            Action::Rewrite { from, .. } => {
                gone_or_changed.extend(from);
                let overwrites = |id: &SegmentId| touched.contains_key(id);
                from.iter().any(overwrites).then_some("rewrote the same rows")
            }
            _ if reach(action) == Reach::Housekeeping || only_keep_house => None,
            Action::Generate(_) => Some("defined a generated column"),
            _ if reach(action) == Reach::Redefines => (!only_append).then_some("altered the table"),
            _ if redefine => Some("changed the table"),
            Action::AddFields(added)
                if add_rows && added.iter().any(|field| field.required && field.default.is_none()) =>
            {
                Some("added a NOT NULL column")
            }
            Action::Track(tracker) => {
                let retracks = ours
                    .actions
                    .iter()
                    .any(|action| matches!(action, Action::Track(same) if same.output == tracker.output && same.output < base.next_field));
                let unaware = written_fields(&ours.actions)
                    .any(|field| field < base.next_field && tracker.inputs.contains(&field));
                let flags = |old: &crate::format::Tracker| {
                    written_fields(&ours.actions).any(|field| field == old.done.id)
                };
                (retracks || unaware || before.definition.tracker(tracker.output).is_some_and(flags))
                    .then_some("began a backfill that this write affects")
            }
            Action::AddSegment(_) => {
                ours.counts_as_earlier |= seen.clone().next().is_some();
                seen.any(|read| !read.row_wise || winner.read).then_some("added rows")
            }
            Action::AddLayers { .. } if touch.is_some_and(|touch| touch.moves) => {
                Some("updated rows that this write moves")
            }
            Action::AddLayers { layers, .. } => seen
                .any(|read| layers.iter().any(|(field, _)| read.fields.contains(field)))
                .then_some("updated a column that this write read"),
            Action::Delete { moved: true, .. } if touch.is_some() => Some("moved the same rows"),
            Action::Delete { .. } if touch.is_some_and(|touch| touch.deletes) => {
                Some("deleted rows of the same file")
            }
            Action::Delete { .. } => seen.any(|read| !read.row_wise).then_some("deleted rows"),
            _ => None,
        };
        if let Some(why) = why {
            return Err(conflict(why));
        }
    }
    if ours.counts_as_earlier && !can_follow(winner, &ours.actions, base) {
        return Err(conflict("came after new rows that this write did not see"));
    }

    let lost = |action: &Action| matches!(action, Action::Rewrite { from, .. } if from.iter().any(|id| gone_or_changed.contains(id)));
    if ours.actions.iter().any(lost) && !only_keep_house {
        return Err(conflict("changed rows that this write rewrites"));
    }
    ours.actions.retain(|action| !lost(action));
    Ok(())
}
