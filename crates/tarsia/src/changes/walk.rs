//! Walking the log, to find which rows each version changed.

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::file::Files;
use crate::format::is_wider;
use crate::format::{Action, Field, Layer, Literal, RowMap, Segment, State};
use crate::{Error, Result, log};

use super::{ChangeFeed, diff};

/// Some rows of one segment, with one kind of change.
pub(super) struct Event {
    pub version: u64,
    pub old: Option<Arc<Segment>>,
    pub new: Option<Arc<Segment>>,
    pub rows: RoaringBitmap,
    pub written: Vec<(Vec<usize>, RoaringBitmap)>,
    /// The feed's fields, in types that hold this version's values: a restore can undo a widening.
    pub fields: Arc<Vec<Field>>,
    /// The rewrites since the feed's start.
    pub moves: Vec<Arc<RowMap>>,
}

/// Walks the log.
pub(super) struct Walker {
    pub feed: Arc<ChangeFeed>,
    pub files: Arc<Files>,
    pub state: State,
    pub moves: Vec<Arc<RowMap>>,
}

impl Walker {
    pub async fn advance(&mut self, version: u64) -> Result<Vec<Event>> {
        let gone = || Error::not_found(format!("VACUUM removed the changes of version {version}"));
        let (record, _) = log::read_record(self.files.store(), version).await?.ok_or_else(gone)?;
        let (is_rewrite, mut events) =
            (|action: &Action| matches!(action, Action::Rewrite { .. }), Vec::new());
        for run in record.actions.chunk_by(|a, b| !is_rewrite(a) && !is_rewrite(b)) {
            let (before, mut fields) = (self.segments()?, self.feed.fields.clone());
            self.widen(&mut fields);
            run.iter().try_for_each(|action| self.state.apply(action, version))?;
            if is_rewrite(&run[0]) {
                self.moves.extend(self.state.row_maps.last().cloned());
            } else {
                self.widen(&mut fields);
                events.extend(self.compare(&before, Arc::new(fields), version).await?);
            }
        }
        record.folds.iter().try_for_each(|fold| self.state.fold(fold))?;
        Ok(events)
    }

    /// Puts the present field in the place of each that cannot hold its values.
    fn widen(&self, fields: &mut [Field]) {
        for field in fields.iter_mut().filter(|_| self.state.table_id == self.feed.table_id) {
            if let Some(now) = self.state.schema().by_id(field.id)
                && !is_wider(&now.stored_type(), &field.stored_type())
            {
                *field = now.clone();
            }
        }
    }

    /// The present segments, as the feed shows them. A table that ours replaced has none. A column
    /// that is dropped, and that a restore will bring back, holds its default meanwhile.
    fn segments(&self) -> Result<Vec<Arc<Segment>>> {
        if self.state.table_id != self.feed.table_id {
            return Ok(Vec::new());
        }
        let absent = |field: &&Field| self.state.schema().by_id(field.id).is_none();
        let mut segments: Vec<_> = self.state.segments.all()?.into_iter().cloned().collect();
        for field in self.feed.fields.iter().filter(absent) {
            let default = field.default.as_deref().unwrap_or(&Literal::NULL);
            for segment in segments.iter_mut().filter(|segment| segment.fields.column_of(field.id).is_some())
            {
                Arc::make_mut(segment)
                    .layers
                    .insert(field.id, Arc::new(vec![Layer::Constant(default.clone())]));
            }
        }
        Ok(segments)
    }

    async fn compare(
        &self,
        before: &[Arc<Segment>],
        fields: Arc<Vec<Field>>,
        version: u64,
    ) -> Result<Vec<Event>> {
        let after = self.segments()?;
        let mut pairs = std::collections::BTreeMap::<_, (Option<_>, Option<_>)>::new();
        before.iter().for_each(|old| pairs.entry(old.id).or_default().0 = Some(old));
        after.iter().for_each(|new| pairs.entry(new.id).or_default().1 = Some(new));
        pairs.retain(|_, (old, new)| !old.zip(*new).is_some_and(|(old, new)| Arc::ptr_eq(old, new)));

        let (mut deletes, mut others) = (Vec::new(), Vec::new());
        for (old, new) in pairs.into_values() {
            let diff::Diff { deleted, inserted, written } =
                diff::diff(&self.files, old, new, &fields).await?;
            let event = |old: Option<&Arc<Segment>>, new: Option<&Arc<Segment>>, rows, written| Event {
                version,
                old: old.cloned(),
                new: new.cloned(),
                rows,
                written,
                fields: fields.clone(),
                moves: self.moves.clone(),
            };
            let updated = written.iter().fold(RoaringBitmap::new(), |all, (_, rows)| all | rows);
            deletes.push(event(old, None, deleted, Vec::new()));
            others.extend([event(old, new, updated, written), event(None, new, inserted, Vec::new())]);
        }
        Ok(deletes.into_iter().chain(others).filter(|event| !event.rows.is_empty()).collect())
    }
}
