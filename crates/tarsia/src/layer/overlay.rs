//! Laying patches over an array.

use arrow::array::{Array, ArrayData, ArrayRef, BooleanBufferBuilder, MutableArrayData, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer, ScalarBuffer};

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

/// Builds the array anew from runs of old values and patched ones, for any type.
fn splice(array: &ArrayRef, patches: &[Cells]) -> Result<ArrayRef> {
    // Row, source (0 is the array) and index in the source. The sort is stable, so newer stays later.
    let mut cells: Vec<(usize, usize, usize)> = Vec::new();
    for (patch, source) in patches.iter().zip(1..) {
        cells.extend(patch.rows().enumerate().map(|(index, row)| (row, source, index)));
    }
    cells.sort_by_key(|&(row, ..)| row);
    let winners: Vec<_> =
        cells.chunk_by(|a, b| a.0 == b.0).map(|same_row| same_row[same_row.len() - 1]).collect();

    let sources: Vec<_> =
        [array].into_iter().chain(patches.iter().map(|patch| &patch.values)).map(Array::to_data).collect();
    let mut out = MutableArrayData::new(sources.iter().collect(), false, array.len());
    let mut next_row = 0;
    for run in winners.chunk_by(|a, b| (a.0 + 1, a.1, a.2 + 1) == *b) {
        let (row, source, index) = run[0];
        if next_row < row {
            out.try_extend(0, next_row, row)?;
        }
        out.try_extend(source, index, index + run.len())?;
        next_row = row + run.len();
    }
    out.try_extend(0, next_row, array.len())?;
    Ok(make_array(out.freeze()))
}
