//! A version's segments, by ascending id.
//!
//! They stand on shelves, which versions share until one changes, and which are parsed from a
//! checkpoint only when needed. So neither a small commit nor a narrow read grows with the table.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Segment, SegmentId, Shelf};
use crate::{Error, Result};

const SHELF_SEGMENTS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(crate) struct Segments {
    /// None is empty.
    pub(super) shelves: Vec<Arc<Shelf>>,
}

impl Segments {
    pub fn len(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.extent.count as usize).sum()
    }

    pub fn live_rows(&self) -> u64 {
        self.shelves.iter().map(|shelf| shelf.extent.live_rows).sum()
    }

    pub fn shelves(&self) -> impl Iterator<Item = &Shelf> + Clone {
        self.shelves.iter().map(Arc::as_ref)
    }

    /// The shelf of a table so small that it has just one.
    pub fn only_shelf(&self) -> Option<&Shelf> {
        if let [shelf] = &self.shelves[..] { Some(shelf) } else { None }
    }

    pub fn all(&self) -> Result<Vec<&Arc<Segment>>> {
        self.from(0)
    }

    /// Those with an id of at least `first`.
    pub fn from(&self, first: SegmentId) -> Result<Vec<&Arc<Segment>>> {
        self.choose(|shelf| shelf.extent.last >= first, |segment| segment.id >= first)
    }

    /// Those whose ids lie in the range. Only the shelves at its ends are parsed.
    pub fn between(&self, ids: RangeInclusive<SegmentId>) -> Result<Self> {
        let mut shelves = Vec::new();
        for shelf in &self.shelves {
            let (first, last) = (shelf.extent.first, shelf.extent.last);
            if ids.contains(&first) && ids.contains(&last) {
                shelves.push(shelf.clone());
            } else if first <= *ids.end() && last >= *ids.start() {
                let mut kept = shelf.segments()?.to_vec();
                kept.retain(|segment| ids.contains(&segment.id));
                shelves.extend((!kept.is_empty()).then(|| Arc::new(Shelf::new(kept))));
            }
        }
        Ok(Self { shelves })
    }

    /// The wanted segments of the shelves that may have one.
    pub fn choose<'a>(
        &'a self,
        may_have: impl Fn(&Shelf) -> bool,
        mut wanted: impl FnMut(&'a Segment) -> bool,
    ) -> Result<Vec<&'a Arc<Segment>>> {
        let mut chosen = Vec::new();
        for shelf in self.shelves().filter(|shelf| may_have(shelf)) {
            chosen.extend(shelf.segments()?.iter().filter(|segment| wanted(segment)));
        }
        Ok(chosen)
    }

    pub fn get(&self, id: SegmentId) -> Result<Option<&Arc<Segment>>> {
        let Some((shelf, index)) = self.locate(id)? else { return Ok(None) };
        Ok(self.shelves[shelf].segments()?.get(index))
    }

    /// The id must be above all others.
    pub(super) fn push(&mut self, segment: Arc<Segment>) -> Result<()> {
        if self.shelves.last().is_none_or(|last| last.extent.count as usize >= SHELF_SEGMENTS) {
            self.shelves.push(Arc::new(Shelf::new(Vec::new())));
        }
        self.edit_shelf(self.shelves.len() - 1, |segments| segments.push(segment))
    }

    pub(super) fn edit(
        &mut self,
        id: SegmentId,
        edit: impl FnOnce(&mut Segment) -> Result<()>,
    ) -> Result<()> {
        let (shelf, index) = self.require(id)?;
        self.edit_shelf(shelf, |segments| edit(Arc::make_mut(&mut segments[index])))?
    }

    pub(super) fn remove(&mut self, id: SegmentId) -> Result<()> {
        let (shelf, index) = self.require(id)?;
        self.edit_shelf(shelf, |segments| drop(segments.remove(index)))
    }

    fn edit_shelf<T>(&mut self, index: usize, edit: impl FnOnce(&mut Vec<Arc<Segment>>) -> T) -> Result<T> {
        let mut segments = Shelf::take_segments(&mut self.shelves[index])?;
        let outcome = edit(&mut segments);
        match segments.is_empty() {
            true => drop(self.shelves.remove(index)),
            false => self.shelves[index] = Arc::new(Shelf::new(segments)),
        }
        Ok(outcome)
    }

    fn locate(&self, id: SegmentId) -> Result<Option<(usize, usize)>> {
        let at = self.shelves.partition_point(|shelf| shelf.extent.last < id);
        let Some(shelf) = self.shelves.get(at).filter(|shelf| shelf.extent.first <= id) else {
            return Ok(None);
        };
        Ok(shelf.segments()?.binary_search_by_key(&id, |segment| segment.id).ok().map(|index| (at, index)))
    }

    fn require(&self, id: SegmentId) -> Result<(usize, usize)> {
        self.locate(id)?.ok_or_else(|| Error::corrupt(format!("there is no segment {id}")))
    }
}
