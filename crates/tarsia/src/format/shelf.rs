//! A few consecutive segments, and a summary by which a reader can pass them over.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Definition, Field, FieldId, LOGGED_BOUNDS, Literal, Segment, SegmentId, Stats};
use crate::{Error, Result};

/// What is always known of a shelf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub first: SegmentId,
    pub last: SegmentId,
    pub count: u32,
    pub live_rows: u64,
}

/// What a checkpoint's first line says of a shelf.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub extent: Extent,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    corners: Vec<Vec<Literal>>,
    bounds: BTreeMap<FieldId, Box<str>>,
}

/// It never changes, so what has been worked out stays true.
#[derive(Debug, Default)]
pub(crate) struct Shelf {
    pub extent: Extent,
    segments: OnceLock<Vec<Arc<Segment>>>,
    /// The segments as JSON.
    line: OnceLock<Bytes>,
    /// The checkpoint that the line is from, and the length of its partition spec.
    origin: Option<(Arc<str>, usize)>,
    corners: OnceLock<Vec<Vec<Literal>>>,
    bounds: Mutex<BTreeMap<FieldId, Box<str>>>,
}

impl Extent {
    fn of(segments: &[Arc<Segment>]) -> Self {
        let id = |segment: Option<&Arc<Segment>>| segment.map_or(0, |segment| segment.id);
        Self {
            first: id(segments.first()),
            last: id(segments.last()),
            count: segments.len() as u32,
            live_rows: segments.iter().map(|segment| u64::from(segment.live_rows())).sum(),
        }
    }
}

impl Shelf {
    pub(super) fn new(segments: Vec<Arc<Segment>>) -> Self {
        Self { extent: Extent::of(&segments), segments: segments.into(), ..Self::default() }
    }

    pub(super) fn unparsed(summary: Summary, line: Bytes, origin: (Arc<str>, usize)) -> Self {
        Self {
            extent: summary.extent,
            segments: OnceLock::new(),
            line: line.into(),
            origin: Some(origin),
            corners: summary.corners.into(),
            bounds: summary.bounds.into(),
        }
    }

    pub(super) fn store(&self, definition: &Definition) -> Result<(Summary, Bytes)> {
        if self.line.get().is_none() {
            let line =
                serde_json::to_vec(self.segments()?).map_err(|error| Error::invalid(error.to_string()))?;
            let _ = self.line.set(line.into());
        }
        let leading = (0..LOGGED_BOUNDS).map_while(|index| definition.schema.get(index));
        let bounds = leading.filter_map(|field| Some((field.id, self.bounds(field)?))).collect();
        let summary = Summary { extent: self.extent, corners: self.corners().to_vec(), bounds };
        Ok((summary, self.line.get().cloned().unwrap_or_default()))
    }

    pub fn segments(&self) -> Result<&[Arc<Segment>]> {
        if let Some(segments) = self.segments.get() {
            return Ok(segments);
        }
        let (path, parts) = self.origin.clone().unwrap_or_default();
        let parse = || {
            let text = std::str::from_utf8(self.line.get().map_or(&[], |line| line));
            let parsed = serde_json::from_str(text.map_err(|error| Error::corrupt(error.to_string()))?);
            let segments: Vec<Arc<Segment>> = parsed.map_err(|error| Error::corrupt(error.to_string()))?;
            if Extent::of(&segments) != self.extent || !segments.is_sorted_by(|one, next| one.id < next.id) {
                return Err(Error::corrupt("a line of segments does not fit its summary"));
            }
            segments.iter().try_for_each(|segment| segment.check(parts)).map(|()| segments)
        };
        let segments = parse().map_err(|error| error.in_file(&path))?;
        Ok(self.segments.get_or_init(|| segments))
    }

    /// Nothing is copied unless another version shares the shelf.
    pub(super) fn take_segments(shelf: &mut Arc<Self>) -> Result<Vec<Arc<Segment>>> {
        match Arc::get_mut(shelf).and_then(|shelf| shelf.segments.take()) {
            Some(segments) => Ok(segments),
            None => Ok(shelf.segments()?.to_vec()),
        }
    }

    /// What the log knows about a field in all the segments, without parsing them.
    pub fn logged_stats(&self, field: &Field) -> Stats {
        self.bounds(field).and_then(|text| Stats::from_text(&text).ok()).unwrap_or(Stats::UNKNOWN)
    }

    fn bounds(&self, field: &Field) -> Option<Box<str>> {
        let mut known = self.bounds.lock().ok()?;
        if let Some(bounds) = known.get(&field.id) {
            return Some(bounds.clone());
        }
        let segments = self.segments.get()?;
        let each = segments.iter().map(|segment| segment.logged_stats(field));
        let bounds: Box<str> = each.fold(Stats::EMPTY, Stats::union).to_text().into();
        // A field that no segment stores may be a transaction's own, whose id can still go to another.
        let stores = |segment: &Arc<Segment>| {
            segment.fields.column_of(field.id).is_some() || !segment.stack(field.id).is_empty()
        };
        known.extend(segments.iter().any(stores).then(|| (field.id, bounds.clone())));
        Some(bounds)
    }

    /// Some of the partitions. Between them they have each part's least and greatest value, and its NULL.
    pub fn corners(&self) -> &[Vec<Literal>] {
        self.corners.get_or_init(|| {
            let segments = self.segments.get().map_or(&[][..], Vec::as_slice);
            let mut partitions: Vec<_> = segments.iter().map(|segment| &segment.partition).collect();
            partitions.dedup();
            let mut chosen = Vec::new();
            for part in 0..partitions.first().map_or(0, |partition| partition.len()) {
                chosen.extend(extremes(
                    &partitions.iter().map(|values| values[part].stats()).collect::<Vec<_>>(),
                ));
            }
            chosen.sort_unstable();
            chosen.dedup();
            chosen.into_iter().map(|index| partitions[index].clone()).collect()
        })
    }
}

/// The indices of some bounds whose union is that of all.
fn extremes(each: &[Stats]) -> Vec<usize> {
    let Some((low, high)) = each.iter().cloned().fold(Stats::EMPTY, Stats::union).range else {
        return (0..each.len()).collect();
    };
    let tests: [&dyn Fn(&Stats) -> bool; 3] = [
        &|stats| stats.may_have_nulls,
        &|stats| stats.range.as_ref().is_some_and(|range| range.0 == low),
        &|stats| stats.range.as_ref().is_some_and(|range| range.1 == high),
    ];
    tests.into_iter().filter_map(|test| each.iter().position(test)).collect()
}
