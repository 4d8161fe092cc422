//! One version's entry in the log: what changed, and who changed it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::{
    Definition, Deletes, Field, FieldId, FieldRuns, FileRef, Generated, Layer, Segment, SegmentId, Tracker,
    types,
};

/// The contents of `_log/N.json`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Commit(Arc<Record>),
    /// What vacuum leaves of a record, so that its number stays taken.
    Expired {
        txn: String,
    },
}

impl Entry {
    pub fn txn(&self) -> &str {
        match self {
            Self::Commit(record) => &record.txn,
            Self::Expired { txn } => txn,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u64,
    pub txn: String,
    pub table_id: String,
    /// Microseconds since 1970, ascending with the version.
    pub time: i64,
    /// The newest version, up to this one, whose writer set out to write a checkpoint.
    pub checkpoint: u64,
    pub operation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    /// The caller's id for the write, which commits at most once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// Whether the writer read the table. If not, its new rows depend on no other write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read: bool,
    /// The fields that it read.
    #[serde(default, skip_serializing_if = "FieldRuns::is_empty")]
    pub inputs: FieldRuns,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    pub rows: u64,
    pub bytes: u64,
    pub actions: Vec<Action>,
    /// Applied after the actions. They change no value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folds: Vec<Fold>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    /// Starts an empty table under a new id, in place of whatever had the name.
    Create {
        table_id: String,
        name: String,
        definition: Definition,
    },
    Drop,
    AddFields(Vec<Field>),
    DropField(FieldId),
    RenameField {
        id: FieldId,
        name: String,
    },
    WidenField {
        id: FieldId,
        #[serde(rename = "type", with = "types")]
        data_type: DataType,
    },
    /// Makes a field generated, or changes its expression.
    Generate(Generated),
    /// Starts a record of a backfill, in place of any for the same output.
    Track(Tracker),
    SetProperties(BTreeMap<String, String>),
    AddSegment(Arc<Segment>),
    AddLayers {
        segment: SegmentId,
        layers: Vec<(FieldId, Layer)>,
    },
    /// Replaces a segment's bitmap or, without one, removes the segment.
    Delete {
        segment: SegmentId,
        deletes: Option<Deletes>,
        /// The rows live on in a segment that the same commit adds.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        moved: bool,
    },
    /// Replaces segments by others with the same live rows.
    Rewrite {
        from: Vec<SegmentId>,
        into: Vec<Arc<Segment>>,
        map: FileRef,
    },
    Restore {
        version: u64,
        definition: Definition,
        segments: Vec<Arc<Segment>>,
    },
    Tag {
        name: String,
        version: u64,
    },
    DropTag(String),
    /// Gives up every untagged version below this one.
    Expire(u64),
}

/// Replaces adjacent layers of one stack by one that reads the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fold {
    pub segment: SegmentId,
    pub field: FieldId,
    pub replaces: Vec<Layer>,
    pub with: Layer,
}

impl Action {
    /// The segments that the action brings into the table.
    pub fn new_segments(&self) -> &[Arc<Segment>] {
        match self {
            Self::AddSegment(segment) => std::slice::from_ref(segment),
            Self::Rewrite { into: segments, .. } | Self::Restore { segments, .. } => segments,
            _ => &[],
        }
    }

    /// The fields that the action adds layers to.
    pub fn written_fields(&self) -> impl Iterator<Item = FieldId> {
        let layers = if let Self::AddLayers { layers, .. } = self { layers.as_slice() } else { &[] };
        layers.iter().map(|(field, _)| *field)
    }

    /// The segment whose cells or rows the action changes.
    pub fn changed_segment(&self) -> Option<SegmentId> {
        match self {
            Self::AddLayers { segment, .. } | Self::Delete { segment, .. } => Some(*segment),
            _ => None,
        }
    }
}

impl Record {
    /// The path and size of every file that the record names, with repeats.
    pub fn files(&self) -> Vec<(&Arc<str>, u64)> {
        let mut files: Vec<_> = self.folds.iter().filter_map(|fold| fold.with.file()).collect();
        for action in &self.actions {
            files.extend(action.new_segments().iter().flat_map(|segment| segment.files()));
            match action {
                Action::AddLayers { layers, .. } => {
                    files.extend(layers.iter().filter_map(|(_, layer)| layer.file()))
                }
                Action::Delete { deletes: Some(deletes), .. } => files.push((&deletes.path, deletes.size)),
                Action::Rewrite { map, .. } => files.push((&map.path, map.size)),
                _ => {}
            }
        }
        files
    }
}
