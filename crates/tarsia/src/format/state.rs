//! A whole table version, and how a record turns it into the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Action, Field, FieldId, Fold, Generated, Layer, PartitionField, Record, RowMap, Schema, Segment,
    SegmentId, Segments, Tracker,
};
use crate::{Error, Result};

/// How many callers' request ids a table remembers.
const REMEMBERED_REQUESTS: usize = 10_000;

/// What `CREATE TABLE` declares.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub schema: Arc<Schema>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition_by: Vec<PartitionField>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_by: Vec<FieldId>,
    /// Each after those that it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<Generated>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trackers: Vec<Tracker>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

impl Definition {
    /// Whether a property that takes `true` or `false` is on.
    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.properties.get(name).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    pub fn partitions_on(&self, field: FieldId) -> bool {
        self.partition_by.iter().any(|part| part.source == Some(field))
    }
}

/// One version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub version: u64,
    pub txn: String,
    pub time: i64,
    pub checkpoint: u64,
    /// Empty before the table is created and after it is dropped.
    pub table_id: String,
    pub name: String,
    pub definition: Definition,
    #[serde(skip)]
    pub segments: Segments,
    pub next_field: FieldId,
    pub next_segment: SegmentId,
    /// Untagged versions below this one have been vacuumed.
    pub oldest: u64,
    pub tags: BTreeMap<String, u64>,
    /// Oldest first.
    pub row_maps: Vec<Arc<RowMap>>,
    /// Callers' request ids, with the version that each made.
    pub requests: Arc<VecDeque<(String, u64)>>,
    /// How many actions and folds a reader applies to the last checkpoint.
    #[serde(skip)]
    pub steps: usize,
    /// What a writer must understand, gathered from the files that this state was read from.
    #[serde(skip)]
    pub writer_features: Vec<String>,
}

impl State {
    pub fn exists(&self) -> bool {
        !self.table_id.is_empty()
    }

    pub fn schema(&self) -> &Schema {
        &self.definition.schema
    }

    /// The field that a user named.
    pub fn field(&self, name: &str) -> Result<&Field> {
        let unknown = || Error::invalid(format!("table {:?} has no column {name:?}", self.name));
        self.schema().find(name).ok_or_else(unknown)
    }

    pub fn segment(&self, id: SegmentId) -> Result<Option<&Arc<Segment>>> {
        self.segments.get(id)
    }

    pub fn live_rows(&self) -> u64 {
        self.segments.live_rows()
    }

    /// Fails if vacuum may have deleted files of `version`.
    pub fn check_kept(&self, version: u64) -> Result<()> {
        if version >= self.oldest || self.tags.values().any(|&tagged| tagged == version) {
            return Ok(());
        }
        Err(Error::not_found(format!(
            "version {version} of table {:?} was removed by VACUUM or DROP; the oldest kept is {}",
            self.name, self.oldest
        )))
    }

    /// The error of a writer whose version this is, once it is gone.
    pub fn vacuumed(&self) -> Error {
        Error::conflict(format!(
            "VACUUM or DROP removed version {} of table {:?} while it was being changed",
            self.version, self.name
        ))
    }

    /// 0 if there is no log yet.
    pub fn next_version(&self) -> u64 {
        if self.txn.is_empty() { 0 } else { self.version + 1 }
    }

    /// The path and size of every file that this version needs, with repeats.
    pub fn files(&self) -> Result<impl Iterator<Item = (&Arc<str>, u64)>> {
        let maps = self.row_maps.iter().map(|map| (&map.file.path, map.file.size));
        Ok(self.segments.all()?.into_iter().flat_map(|segment| segment.files()).chain(maps))
    }

    /// Moves on to the version that `record` made.
    pub fn advance(&mut self, record: &Record) -> Result<()> {
        for action in &record.actions {
            self.apply(action, record.version)?;
        }
        for fold in &record.folds {
            self.fold(fold)?;
        }
        if record.table_id != self.table_id {
            return Err(Error::corrupt("the record belongs to another table"));
        }
        self.stamp(record);
        self.check_counters()
    }

    /// Takes on a record's identity, once its changes are applied.
    pub fn stamp(&mut self, record: &Record) {
        if let Some(request) = &record.request {
            let requests = Arc::make_mut(&mut self.requests);
            requests.push_back((request.clone(), record.version));
            requests.drain(..requests.len().saturating_sub(REMEMBERED_REQUESTS));
        }
        let steps = self.steps + record.actions.len() + record.folds.len();
        self.steps = if record.checkpoint == record.version { 0 } else { steps };
        self.txn.clone_from(&record.txn);
        (self.version, self.time, self.checkpoint) = (record.version, record.time, record.checkpoint);
    }

    /// Applies one action of the commit that makes `version`.
    pub fn apply(&mut self, action: &Action, version: u64) -> Result<()> {
        match action {
            Action::Create { table_id, name, definition } => {
                self.start_over(table_id, definition.clone());
                self.name.clone_from(name);
                self.note_fields()?;
            }
            Action::Drop => {
                self.start_over("", Definition::default());
                self.tags.clear();
                self.row_maps.clear();
                self.requests = Arc::default();
            }
            Action::AddFields(added) => {
                if added.first().is_some_and(|field| field.id < self.next_field) {
                    return Err(Error::corrupt("a field id is used twice"));
                }
                Arc::make_mut(&mut self.definition.schema).extend(added)?;
                self.note_fields()?;
            }
            Action::DropField(id) => {
                self.edit_fields(|fields| fields.retain(|field| field.id != *id))?;
                self.definition.generated.retain(|generated| generated.field != *id);
                self.drop_trackers(|tracker| tracker.output == *id || tracker.inputs.contains(id))?;
                self.drop_layers(*id)?;
                self.definition.check(self.next_field)?;
            }
            Action::Generate(generated) => {
                self.definition.generate(generated)?;
                self.drop_trackers(|tracker| tracker.output == generated.field)?;
                self.definition.check(self.next_field)?;
            }
            Action::Track(tracker) => {
                if tracker.done.id < self.next_field {
                    return Err(Error::corrupt("a field id is used twice"));
                }
                self.drop_trackers(|old| old.output == tracker.output)?;
                self.definition.trackers.push(tracker.clone());
                self.next_field = tracker.done.id.saturating_add(1);
                self.definition.check(self.next_field)?;
            }
            Action::RenameField { id, name } => {
                self.edit_field(*id, |field| field.name.clone_from(name))?;
            }
            Action::WidenField { id, data_type } => {
                self.edit_field(*id, |field| field.data_type = data_type.clone())?;
            }
            Action::SetProperties(properties) => self.definition.properties.extend(properties.clone()),
            Action::AddSegment(segment) => self.add_segment(segment)?,
            Action::AddLayers { segment, layers } => self.add_layers(*segment, layers)?,
            Action::Delete { segment, deletes: None, .. } => self.segments.remove(*segment)?,
            Action::Delete { segment, deletes, .. } => self.segments.edit(*segment, |segment| {
                segment.deletes.clone_from(deletes);
                segment.check_base()
            })?,
            Action::Rewrite { from, into, map } => {
                from.iter().try_for_each(|id| self.segments.remove(*id))?;
                into.iter().try_for_each(|segment| self.add_segment(segment))?;
                let into = into.iter().map(|segment| (segment.id, segment.rows)).collect();
                let (file, from) = (map.clone(), from.clone());
                self.row_maps.push(Arc::new(RowMap { version, file, from, into, reversed: false }));
            }
            Action::Restore { version: restored, definition, segments } => {
                self.check_kept(*restored)?;
                (self.definition, self.segments) = (definition.clone(), Segments::default());
                self.definition.check(self.next_field)?;
                let next_segment = std::mem::take(&mut self.next_segment);
                segments.iter().try_for_each(|segment| self.add_segment(segment))?;
                self.next_segment = self.next_segment.max(next_segment);
                self.undo_rewrites(*restored, version);
            }
            Action::Tag { name, version } => {
                self.check_kept(*version)?;
                if self.tags.insert(name.clone(), *version).is_some() {
                    return Err(Error::invalid(format!("the tag {name:?} already exists")));
                }
            }
            Action::DropTag(name) => {
                self.tags.remove(name).ok_or_else(|| Error::not_found(format!("no tag {name:?}")))?;
                self.forget_row_maps();
            }
            Action::Expire(oldest) => {
                self.oldest = self.oldest.max(*oldest);
                self.forget_row_maps();
            }
        }
        Ok(())
    }

    /// Where the layers that `fold` replaces lie, if they are still there and adjacent.
    pub fn locate(&self, fold: &Fold) -> Result<Option<usize>> {
        let stack = self.segment(fold.segment)?.map_or(&[][..], |segment| segment.stack(fold.field));
        let at = stack.windows(fold.replaces.len().max(1)).position(|run| run == fold.replaces);
        Ok(at.filter(|&at| at == 0 || !fold.with.covers_all()))
    }

    pub fn fold(&mut self, fold: &Fold) -> Result<()> {
        let at = self.locate(fold)?.ok_or_else(|| Error::corrupt("a fold names unknown layers"))?;
        self.segments.edit(fold.segment, |segment| {
            segment.check_layer(&fold.with)?;
            let stack = segment.layers.entry(fold.field).or_default();
            Arc::make_mut(stack).splice(at..at + fold.replaces.len(), [fold.with.clone()]);
            Ok(())
        })
    }

    /// Adds the row maps that lead back to the addresses of the version `restored`.
    fn undo_rewrites(&mut self, restored: u64, version: u64) {
        let mut back = Vec::<Arc<RowMap>>::new();
        for map in self.row_maps.iter().rev().take_while(|map| map.version > restored) {
            // A rewrite and its undoing cancel. Otherwise each restore would double the list.
            if back.pop_if(|last| last.file == map.file && last.reversed == map.reversed).is_none() {
                back.push(Arc::new(RowMap { version, reversed: !map.reversed, ..RowMap::clone(map) }));
            }
        }
        self.row_maps.extend(back);
    }

    /// Keeps the row maps that lead on from a kept version, as vacuum does.
    fn forget_row_maps(&mut self) {
        let first_kept = self.tags.values().fold(self.oldest, |first, &tag| first.min(tag));
        self.row_maps.retain(|map| map.version > first_kept);
    }

    fn start_over(&mut self, table_id: &str, definition: Definition) {
        (self.table_id, self.definition) = (table_id.into(), definition);
        self.segments = Segments::default();
    }

    fn add_segment(&mut self, segment: &Arc<Segment>) -> Result<()> {
        if segment.id < self.next_segment || segment.id == SegmentId::MAX {
            return Err(Error::corrupt(format!("segment id {} is not free", segment.id)));
        }
        segment.check(self.definition.partition_by.len())?;
        self.next_segment = segment.id + 1;
        self.segments.push(segment.clone())
    }

    fn add_layers(&mut self, segment: SegmentId, layers: &[(FieldId, Layer)]) -> Result<()> {
        self.segments.edit(segment, |segment| {
            for (field, layer) in layers {
                segment.check_layer(layer)?;
                if self.definition.stored_field(*field).is_none() {
                    return Err(Error::corrupt(format!("a layer of field {field} does not fit")));
                }
                let stack = segment.layers.entry(*field).or_default();
                if layer.covers_all() {
                    *stack = Arc::default();
                }
                Arc::make_mut(stack).push(layer.clone());
            }
            Ok(())
        })
    }

    fn drop_layers(&mut self, field: FieldId) -> Result<()> {
        let layered = self.segments.choose(|_| true, |segment| segment.layers.contains_key(&field))?;
        for id in layered.iter().map(|segment| segment.id).collect::<Vec<_>>() {
            self.segments.edit(id, |segment| {
                segment.layers.remove(&field);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn drop_trackers(&mut self, chosen: impl Fn(&Tracker) -> bool) -> Result<()> {
        let dropped: Vec<_> = self.definition.trackers.extract_if(.., |tracker| chosen(tracker)).collect();
        dropped.iter().try_for_each(|tracker| self.drop_layers(tracker.done.id))
    }

    fn note_fields(&mut self) -> Result<()> {
        let after_last = self.schema().ids().last().map_or(0, |id| id.saturating_add(1));
        self.next_field = self.next_field.max(after_last);
        self.definition.check(self.next_field)
    }

    fn edit_fields(&mut self, edit: impl FnOnce(&mut Vec<Field>)) -> Result<()> {
        let mut fields = self.schema().fields().to_vec();
        edit(&mut fields);
        self.definition.schema = Arc::new(Schema::new(fields)?);
        Ok(())
    }

    fn edit_field(&mut self, id: FieldId, edit: impl Fn(&mut Field)) -> Result<()> {
        self.edit_fields(|fields| fields.iter_mut().filter(|field| field.id == id).for_each(edit))
    }
}
