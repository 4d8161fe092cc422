//! Segments, their layers, and the files that they name.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

use super::{Field, FieldId, Literal, Stats};
use crate::Result;

pub(crate) type SegmentId = u32;

/// How many of a base file's leading columns have their bounds in the log, where they prune
/// without a read. The page map has the bounds of every column.
pub(crate) const LOGGED_BOUNDS: usize = 16;

/// A row's address: its segment in the high 32 bits, its position there in the low 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowId(pub u64);

impl RowId {
    pub(crate) fn new(segment: SegmentId, position: u32) -> Self {
        Self(u64::from(segment) << 32 | u64::from(position))
    }

    pub(crate) fn segment(self) -> SegmentId {
        (self.0 >> 32) as u32
    }

    pub(crate) fn position(self) -> u32 {
        self.0 as u32
    }
}

/// A Parquet file of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileRef {
    pub path: Arc<str>,
    pub size: u64,
    /// The offset and length of the page map.
    pub map: (u64, u64),
    /// The file that holds the page map, if this one was adopted. `path` then starts with `/`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map_file: Option<Arc<str>>,
    /// The CRC-32 of all the bytes that lie in no mapped page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<u32>,
}

impl FileRef {
    pub fn is_adopted(&self) -> bool {
        self.map_file.is_some()
    }

    /// About how much of the file is pages.
    pub fn data_bytes(&self) -> u64 {
        if self.is_adopted() { self.size } else { self.map.0 }
    }
}

/// Consecutive rows of one column of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub file: FileRef,
    pub column: u32,
    pub start: u32,
    pub rows: u32,
    /// The rows' share of the file's bytes.
    pub bytes: u64,
    /// [`Stats`] as text, parsed only when a filter names the field.
    pub bounds: Arc<str>,
}

/// Values of one field for some positions of one segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layer {
    /// A value for every position.
    Dense(Slice),
    /// Values for the positions that the same rows of the file's first column hold.
    Patch(Slice),
    Constant(Literal),
}

impl Layer {
    pub fn slice(&self) -> Option<&Slice> {
        match self {
            Self::Dense(slice) | Self::Patch(slice) => Some(slice),
            Self::Constant(_) => None,
        }
    }

    /// The path and size of the layer's file.
    pub fn file(&self) -> Option<(&Arc<str>, u64)> {
        self.slice().map(|slice| (&slice.file.path, slice.file.size))
    }

    /// Whether the layer hides everything below it.
    pub fn covers_all(&self) -> bool {
        !matches!(self, Self::Patch(_))
    }
}

/// Where a segment's bitmap of deleted positions is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deletes {
    pub path: Arc<str>,
    pub size: u64,
    pub offset: u64,
    pub len: u32,
    pub crc: u32,
    pub rows: u32,
}

/// Field ids, such as those of a file's columns, as runs of (first id, count).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FieldRuns(Vec<(FieldId, u32)>);

impl FieldRuns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn column_of(&self, field: FieldId) -> Option<u32> {
        let mut column = 0u32;
        for &(first, count) in &self.0 {
            if field >= first && field - first < count {
                return column.checked_add(field - first);
            }
            column = column.checked_add(count)?;
        }
        None
    }

    pub fn ids(&self) -> impl Iterator<Item = FieldId> + '_ {
        self.0.iter().flat_map(|&(first, count)| first..first.saturating_add(count))
    }
}

impl FromIterator<FieldId> for FieldRuns {
    fn from_iter<I: IntoIterator<Item = FieldId>>(ids: I) -> Self {
        let mut runs: Vec<(FieldId, u32)> = Vec::new();
        for id in ids {
            match runs.last_mut() {
                Some((first, count)) if *first + *count == id => *count += 1,
                _ => runs.push((id, 1)),
            }
        }
        Self(runs)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub id: SegmentId,
    /// Positions in the base file, deleted ones included.
    pub rows: u32,
    pub base: FileRef,
    pub fields: FieldRuns,
    /// Comma-separated [`Stats`] of the first [`LOGGED_BOUNDS`] columns.
    pub bounds: Arc<str>,
    /// One value for each part of the table's partition spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<Literal>,
    /// Whether a rewrite sorted the rows by the table's clustering columns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clustered: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletes: Option<Deletes>,
    /// Oldest first. Only the first layer of a stack can cover every position.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub layers: BTreeMap<FieldId, Arc<Vec<Layer>>>,
}

impl Segment {
    /// A new one, whose id is still to be set. `stats` are those of the base file's columns.
    pub fn new(
        base: FileRef,
        rows: u32,
        fields: FieldRuns,
        stats: impl Iterator<Item = Stats>,
        partition: Vec<Literal>,
    ) -> Self {
        let bounds: Vec<_> = stats.take(LOGGED_BOUNDS).map(|stats| stats.to_text()).collect();
        let (bounds, layers) = (bounds.join(",").into(), BTreeMap::new());
        Self { id: 0, rows, base, fields, bounds, partition, clustered: false, deletes: None, layers }
    }

    pub fn live_rows(&self) -> u32 {
        self.rows.saturating_sub(self.deletes.as_ref().map_or(0, |deletes| deletes.rows))
    }

    pub fn stack(&self, field: FieldId) -> &[Layer] {
        self.layers.get(&field).map_or(&[], |stack| stack)
    }

    /// The field's column in the base file, if it has one there and no layer hides it all.
    pub fn base_column(&self, field: FieldId) -> Option<u32> {
        self.fields.column_of(field).filter(|_| !self.stack(field).first().is_some_and(Layer::covers_all))
    }

    /// Those of all the layers.
    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.layers.values().flat_map(|stack| stack.iter()).filter_map(Layer::slice)
    }

    /// Its base file, and its share of the sidecars.
    pub fn bytes(&self) -> u64 {
        self.base.size + self.slices().map(|slice| slice.bytes).sum::<u64>()
    }

    /// What the log alone says about a field's values.
    pub fn logged_stats(&self, field: &Field) -> Stats {
        let parse = |text| Stats::from_text(text).unwrap_or(Stats::UNKNOWN);
        let of = |value: Result<ArrayRef>| value.map_or(Stats::UNKNOWN, |value| Stats::of(&value));
        let layers = self.stack(field.id);
        let below = match self.fields.column_of(field.id) {
            _ if layers.first().is_some_and(Layer::covers_all) => Stats::EMPTY,
            Some(column) => self.bounds.split(',').nth(column as usize).map_or(Stats::UNKNOWN, parse),
            None => of(field.default_value()),
        };
        let each = layers.iter().map(|layer| match layer {
            Layer::Dense(slice) | Layer::Patch(slice) => parse(&slice.bounds),
            Layer::Constant(value) => of(value.to_array(&field.stored_type())),
        });
        each.fold(below, Stats::union)
    }

    /// The path and size of every file that the segment needs, with repeats.
    pub fn files(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        let sidecars = self.slices().map(|slice| (&slice.file.path, slice.file.size));
        let deletes = self.deletes.iter().map(|deletes| (&deletes.path, deletes.size));
        let map = self.base.map_file.iter().map(|path| (path, self.base.map.1));
        std::iter::once((&self.base.path, self.base.size)).chain(map).chain(sidecars).chain(deletes)
    }
}

/// Where a rewrite put rows. The file holds the old address of each new row, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RowMap {
    /// The version that moved the rows.
    pub version: u64,
    pub file: FileRef,
    pub from: Vec<SegmentId>,
    /// The id and row count of each new segment.
    pub into: Vec<(SegmentId, u32)>,
    /// Set when a restore undid the rewrite, so that rows went back from `into` to `from`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reversed: bool,
}
