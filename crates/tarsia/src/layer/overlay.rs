//! Laying patches over an array.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, MutableArrayData, StringArray,
    make_array,
};
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};

use crate::Result;

/// New values for some rows of an array.
pub(super) struct Cells {
    /// Ascending. Less `origin`, they are rows of the array.
    pub targets: ScalarBuffer<u32>,
    pub origin: u32,
    pub values: ArrayRef,
}

impl Cells {
    fn rows(&self) -> impl Iterator<Item = usize> {
        self.targets.iter().map(|target| (target - self.origin) as usize)
    }
}

/// Later patches win.
pub(super) fn overlay(array: ArrayRef, patches: &[Cells]) -> Result<ArrayRef> {
    match (patches.last(), array.data_type().primitive_width()) {
        (None, _) => Ok(array),
        (Some(newest), _) if newest.values.len() == array.len() => Ok(newest.values.clone()),
        (_, Some(1)) => scatter::<1>(array, patches),
        (_, Some(2)) => scatter::<2>(array, patches),
        (_, Some(4)) => scatter::<4>(array, patches),
        (_, Some(8)) => scatter::<8>(array, patches),
        (_, Some(16)) => scatter::<16>(array, patches),
        _ if array.as_boolean_opt().is_some() => Ok(scatter_bits(&array, patches)),
        _ if array.as_string_opt::<i32>().is_some() => splice_text(&array, patches),
        _ => splice(&array, patches),
    }
}

/// Overwrites fixed-width values, in place unless the buffer is shared.
fn scatter<const N: usize>(array: ArrayRef, patches: &[Cells]) -> Result<ArrayRef> {
    let nulls = overlay_nulls(&array, patches);
    let (data_type, len) = (array.data_type().clone(), array.len());
    let values = array.to_data().buffers()[0].clone();
    drop(array);
    let mut values = values.into_mutable().unwrap_or_else(|shared| {
        let mut copy = MutableBuffer::new(shared.len());
        copy.extend_from_slice(&shared);
        copy
    });
    let slots = values.as_slice_mut().as_chunks_mut::<N>().0;
    for patch in patches {
        let data = patch.values.to_data();
        patch.rows().zip(data.buffers()[0].as_chunks::<N>().0).for_each(|(row, value)| slots[row] = *value);
    }
    Ok(make_array(ArrayData::builder(data_type).len(len).add_buffer(values.into()).nulls(nulls).build()?))
}

fn scatter_bits(array: &dyn Array, patches: &[Cells]) -> ArrayRef {
    let mut bits = BooleanBufferBuilder::new(array.len());
    bits.append_buffer(array.as_boolean().values());
    for patch in patches {
        patch.rows().zip(patch.values.as_boolean().values()).for_each(|(row, bit)| bits.set_bit(row, bit));
    }
    Arc::new(BooleanArray::new(bits.finish(), overlay_nulls(array, patches)))
}

fn overlay_nulls(array: &dyn Array, patches: &[Cells]) -> Option<NullBuffer> {
    let mut valid = BooleanBufferBuilder::new(0);
    match array.nulls() {
        Some(nulls) => valid.append_buffer(nulls.inner()),
        None if patches.iter().all(|patch| patch.values.null_count() == 0) => return None,
        None => valid.append_n(array.len(), true),
    }
    for patch in patches {
        match patch.values.nulls() {
            Some(nulls) => patch.rows().zip(nulls).for_each(|(row, is_valid)| valid.set_bit(row, is_valid)),
            None => patch.rows().for_each(|row| valid.set_bit(row, true)),
        }
    }
    Some(NullBuffer::new(valid.finish()))
}

/// Stretches of the new array, in order: a source (0 is the array, then each patch) and rows of it.
fn stretches(
    len: usize,
    patches: &[Cells],
    mut visit: impl FnMut(usize, Range<usize>) -> Result<()>,
) -> Result<()> {
    // Row, source and index in the source. The sort is stable, so newer stays later.
    let mut cells: Vec<(u32, u32, u32)> = Vec::new();
    for (patch, source) in patches.iter().zip(1..) {
        cells.extend(patch.rows().zip(0..).map(|(row, index)| (row as u32, source, index)));
    }
    cells.sort_by_key(|&(row, ..)| row);
    cells.dedup_by(|newer, older| {
        let same_row = newer.0 == older.0;
        *older = if same_row { *newer } else { *older };
        same_row
    });
    let mut next_row = 0;
    for run in cells.chunk_by(|a, b| (a.0 + 1, a.1, a.2 + 1) == *b) {
        let [row, source, index] = <[u32; 3]>::from(run[0]).map(|number| number as usize);
        visit(0, next_row..row)?;
        visit(source, index..index + run.len())?;
        next_row = row + run.len();
    }
    visit(0, next_row..len)
}

fn sources<'a>(array: &'a ArrayRef, patches: &'a [Cells]) -> impl Iterator<Item = &'a ArrayRef> {
    [array].into_iter().chain(patches.iter().map(|patch| &patch.values))
}

/// Builds the array anew, for any type.
fn splice(array: &ArrayRef, patches: &[Cells]) -> Result<ArrayRef> {
    let sources: Vec<_> = sources(array, patches).map(Array::to_data).collect();
    let mut out = MutableArrayData::new(sources.iter().collect(), false, array.len());
    stretches(array.len(), patches, |source, rows| Ok(out.try_extend(source, rows.start, rows.end)?))?;
    Ok(make_array(out.freeze()))
}

/// The same for text, several times faster.
fn splice_text(array: &ArrayRef, patches: &[Cells]) -> Result<ArrayRef> {
    let parts: Vec<_> = sources(array, patches)
        .map(|source| source.as_string::<i32>())
        .map(|text| (text.value_offsets(), text.value_data()))
        .collect();
    let most_bytes: usize = parts.iter().map(|(ends, _)| (ends[ends.len() - 1] - ends[0]) as usize).sum();
    if i32::try_from(most_bytes).is_err() {
        return splice(array, patches);
    }
    let (mut offsets, mut data) = (Vec::with_capacity(array.len() + 1), Vec::with_capacity(most_bytes));
    offsets.push(0);
    stretches(array.len(), patches, |source, rows| {
        let (ends, bytes) = (&parts[source].0[rows.start..=rows.end], parts[source].1);
        let shift = data.len() as i32 - ends[0];
        data.extend_from_slice(&bytes[ends[0] as usize..ends[rows.len()] as usize]);
        offsets.extend(ends[1..].iter().map(|end| end + shift));
        Ok(())
    })?;
    let nulls = overlay_nulls(array, patches);
    // SAFETY: there is one whole value of a valid array for each row, and their total length fits.
    Ok(Arc::new(unsafe {
        StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), data.into(), nulls)
    }))
}
