//! Which rows differ between two states of a segment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::Result;
use crate::file::{Files, bitmap};
use crate::format::{Field, Layer, Segment};
use crate::layer::Stacks;

#[derive(Default)]
pub(super) struct Diff {
    pub deleted: RoaringBitmap,
    pub inserted: RoaringBitmap,
    /// Columns, by their index among those asked for, with the rows in which they were written.
    pub written: Vec<(Vec<usize>, RoaringBitmap)>,
}

async fn live(files: &Files, segment: Option<&Arc<Segment>>) -> Result<RoaringBitmap> {
    match segment {
        Some(segment) => bitmap::live(files.store(), segment).await,
        None => Ok(RoaringBitmap::new()),
    }
}

/// It reads bitmaps and patches' positions, and no values.
pub(super) async fn diff(
    files: &Files,
    old: Option<&Arc<Segment>>,
    new: Option<&Arc<Segment>>,
    fields: &[Field],
) -> Result<Diff> {
    let (was, is) = futures::try_join!(live(files, old), live(files, new))?;
    let mut diff = Diff { deleted: &was - &is, inserted: &is - &was, written: Vec::new() };
    let (Some(old), Some(new)) = (old, new) else { return Ok(diff) };

    // By the patches that one side has and the other lacks. `None` if they differ at the bottom.
    let (mut groups, mut patches) = (BTreeMap::<Option<BTreeSet<_>>, Vec<usize>>::new(), BTreeMap::new());
    for (index, field) in fields.iter().enumerate() {
        let (before, after) = (old.stack(field.id), new.stack(field.id));
        let shared = before.iter().zip(after).take_while(|(a, b)| a == b).count();
        let differing: Vec<_> = before[shared..].iter().chain(&after[shared..]).collect();
        let keys = differing.iter().map(|layer| match layer {
            Layer::Patch(patch) => {
                Some(patches.entry((&patch.file.path, patch.start)).insert_entry(patch).key().to_owned())
            }
            _ => None,
        });
        let keys = keys.collect();
        if !differing.is_empty() {
            groups.entry(keys).or_default().push(index);
        }
    }
    let (kept, stacks) = (was & is, Stacks::new(files, new));
    for (keys, columns) in groups {
        let mut rows = if keys.is_some() { RoaringBitmap::new() } else { kept.clone() };
        for key in keys.unwrap_or_default() {
            rows.extend(stacks.positions(patches[&key]).await?.iter());
        }
        diff.written.push((columns, rows & &kept));
    }
    Ok(diff)
}
