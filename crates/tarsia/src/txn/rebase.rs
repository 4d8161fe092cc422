//! Renumbering a transaction's new fields and segments, whose ids are provisional until commit.
//!
//! Files hold no provisional ids, so nothing is written again.

use std::sync::Arc;

use super::Draft;
use crate::format::{Action, FieldId, Fold, Segment, SegmentId, State};

/// Ids from `first` on are provisional, and move up by `by`.
#[derive(Clone, Copy)]
struct Shift {
    first: u32,
    by: u32,
}

impl Shift {
    fn between(first: u32, now: u32) -> Self {
        Self { first, by: now - first }
    }

    fn of(self, id: u32) -> u32 {
        if id >= self.first { id + self.by } else { id }
    }
}

/// The draft's actions and folds, made against `base`, for committing after `latest`.
pub(super) fn onto(base: &State, latest: &State, draft: &Draft) -> (Vec<Action>, Vec<Fold>) {
    let (mut actions, mut folds) = (draft.actions.clone(), draft.folds.clone());
    let fields = Shift::between(base.next_field, latest.next_field);
    let segments = Shift::between(base.next_segment, latest.next_segment);
    if fields.by == 0 && segments.by == 0 {
        return (actions, folds);
    }
    let field = |id: &mut FieldId| *id = fields.of(*id);
    let segment = |id: &mut SegmentId| *id = segments.of(*id);
    let whole_segment = |shared: &mut Arc<Segment>| {
        let new = Arc::make_mut(shared);
        segment(&mut new.id);
        new.fields = new.fields.ids().map(|id| fields.of(id)).collect();
        new.layers =
            std::mem::take(&mut new.layers).into_iter().map(|(id, stack)| (fields.of(id), stack)).collect();
    };
    for action in &mut actions {
        match action {
            Action::AddFields(added) => added.iter_mut().for_each(|added| field(&mut added.id)),
            Action::DropField(id) | Action::RenameField { id, .. } | Action::WidenField { id, .. } => {
                field(id)
            }
            Action::Generate(generated) => {
                generated.inputs.iter_mut().map(|(_, id)| id).chain([&mut generated.field]).for_each(field)
            }
            Action::Track(tracker) => {
                tracker.inputs.iter_mut().chain([&mut tracker.output, &mut tracker.done.id]).for_each(field)
            }
            Action::AddSegment(new) => whole_segment(new),
            Action::AddLayers { segment: id, layers } => {
                segment(id);
                layers.iter_mut().for_each(|(id, _)| field(id));
            }
            Action::Delete { segment: id, .. } => segment(id),
            Action::Rewrite { from, into, .. } => {
                from.iter_mut().for_each(segment);
                into.iter_mut().for_each(whole_segment);
            }
            // These have no ids, or conflict with every commit that hands out theirs.
            Action::Create { .. } | Action::Drop | Action::Restore { .. } | Action::SetProperties(_) => {}
            Action::Tag { .. } | Action::DropTag(_) | Action::Expire(_) => {}
        }
    }
    for fold in &mut folds {
        segment(&mut fold.segment);
        field(&mut fold.field);
    }
    (actions, folds)
}
