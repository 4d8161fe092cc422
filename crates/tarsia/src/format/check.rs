//! The invariants that code elsewhere leans on, checked on write and again on read.
//!
//! A checksum catches decay. These catch a faulty writer, whose files must not cause a panic either.

use super::shelf::Extent;
use super::{Definition, FieldId, Layer, Segment, State};
use crate::{Error, Result};

/// No counter comes near this, so adding to one cannot overflow.
const ID_LIMIT: u32 = u32::MAX - (1 << 24);
/// Likewise for a file's size, so that sizes can be summed.
const BYTES_LIMIT: u64 = 1 << 48;

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::corrupt(otherwise)) }
}

impl State {
    /// Checks a state that no checked action built.
    pub(super) fn check(&self) -> Result<()> {
        self.check_counters()?;
        if self.exists() {
            self.definition.check(self.next_field)?;
        }
        let mut free = 0;
        for Extent { first, last, count, live_rows } in self.segments.shelves().map(|shelf| shelf.extent) {
            require(
                (free..=last).contains(&first) && last < self.next_segment,
                "the segment ids are out of order",
            )?;
            let fits = (1..=last - first + 1).contains(&count) && live_rows >> 32 < count.into();
            require(fits, "a summary of segments is impossible")?;
            free = last + 1;
        }
        Ok(())
    }

    pub(super) fn check_counters(&self) -> Result<()> {
        let named = self.tags.values().fold(self.oldest.max(self.checkpoint), |last, &tag| last.max(tag));
        require(named <= self.version, "it names a later version")?;
        require(
            self.time < i64::MAX && self.next_field.max(self.next_segment) < ID_LIMIT,
            "a counter is out of range",
        )
    }
}

impl Definition {
    pub(super) fn check(&self, next_field: FieldId) -> Result<()> {
        let ids = self.schema.ids();
        require(
            ids.is_sorted_by(|one, next| one < next) && ids.last().is_some_and(|&last| last < next_field),
            "the field ids are out of order",
        )?;
        let generated = self
            .generated
            .iter()
            .flat_map(|generated| generated.inputs.iter().map(|(_, id)| id).chain([&generated.field]));
        let tracked = self.trackers.iter().flat_map(|tracker| tracker.inputs.iter().chain([&tracker.output]));
        let mut named = self
            .partition_by
            .iter()
            .flat_map(|part| &part.source)
            .chain(&self.cluster_by)
            .chain(generated)
            .chain(tracked);
        require(named.all(|&id| self.schema.by_id(id).is_some()), "the table is defined by an unknown field")
    }
}

impl Segment {
    /// `parts` is the length of the partition spec.
    pub(super) fn check(&self, parts: usize) -> Result<()> {
        require(self.partition.len() == parts, "a segment does not fit the partition spec")?;
        self.check_base()?;
        for stack in self.layers.values() {
            require(!stack.iter().skip(1).any(Layer::covers_all), "a layer hides others")?;
            stack.iter().try_for_each(|layer| self.check_layer(layer))?;
        }
        Ok(())
    }

    pub(super) fn check_base(&self) -> Result<()> {
        require(
            self.base.size.max(self.base.map.0).max(self.base.map.1) < BYTES_LIMIT,
            "a file is impossibly large",
        )?;
        require(
            self.deletes.as_ref().is_none_or(|deletes| deletes.size < BYTES_LIMIT),
            "a bitmap is impossibly large",
        )?;
        require(self.live_rows() > 0 && self.rows < ID_LIMIT, "a segment has an impossible number of rows")
    }

    pub(super) fn check_layer(&self, layer: &Layer) -> Result<()> {
        let fits = layer.slice().is_none_or(|slice| {
            let rows_fit = if layer.covers_all() { slice.rows == self.rows } else { slice.rows <= self.rows };
            rows_fit
                && slice.start.checked_add(slice.rows).is_some()
                && slice.bytes.max(slice.file.size) < BYTES_LIMIT
        });
        require(fits, "a layer does not fit its segment")
    }
}
