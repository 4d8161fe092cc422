//! The checksum of a file's frame: every byte that lies in none of its mapped pages.
//!
//! No scan reads those bytes, but other Parquet readers do. With the pages' own checksums this
//! covers the whole file, and no value is hashed twice.

use std::ops::Range;

use crc32fast::Hasher;

use super::map::{ColumnMap, Leaf};
use crate::Result;
use crate::store::Source;

const READ_BYTES: u64 = 16 << 20;
const RANGES_PER_READ: usize = 16;

/// Where a leaf's pages are.
pub(super) fn pages_of(leaf: &Leaf) -> impl Iterator<Item = Range<u64>> {
    leaf.all_pages().map(|page| page.offset..page.offset + u64::from(page.len))
}

pub(super) fn all_pages_of(column: &ColumnMap) -> impl Iterator<Item = Range<u64>> {
    column.chunks.iter().flat_map(|chunk| &chunk.leaves).flat_map(pages_of)
}

/// The parts of `whole` that lie outside `pages`, which are sorted by their start.
fn gaps(whole: Range<u64>, pages: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
    let (mut next, end) = (whole.start, whole.end);
    let inside = pages.iter().take_while(move |page| page.start < end).cloned();
    inside.chain(std::iter::once(end..end)).filter_map(move |page| {
        let gap = next..page.start;
        next = next.max(page.end);
        (!gap.is_empty()).then_some(gap)
    })
}

/// Hashes what `bytes`, which start at `offset`, have outside `pages`.
pub(super) fn add(hasher: &mut Hasher, offset: u64, bytes: &[u8], pages: &[Range<u64>]) {
    let pages = &pages[pages.partition_point(|page| page.end <= offset)..];
    for gap in gaps(offset..offset + bytes.len() as u64, pages) {
        hasher.update(&bytes[(gap.start - offset) as usize..(gap.end - offset) as usize]);
    }
}

/// The checksum of a stored file that has these pages.
pub(super) async fn read(source: &dyn Source, size: u64, mut pages: Vec<Range<u64>>) -> Result<u32> {
    pages.sort_unstable_by_key(|page| page.start);
    let pieces = |gap: Range<u64>| {
        gap.clone().step_by(READ_BYTES as usize).map(move |start| start..gap.end.min(start + READ_BYTES))
    };
    let ranges: Vec<_> = gaps(0..size, &pages).flat_map(pieces).collect();
    let mut hasher = Hasher::new();
    for ranges in ranges.chunks(RANGES_PER_READ) {
        source.read(ranges).await?.iter().for_each(|bytes| hasher.update(bytes));
    }
    Ok(hasher.finalize())
}
