//! Fetching the pages that hold some rows, and checking them before anything decodes them.

use std::ops::Range;

use bytes::Bytes;

use super::map::{BLOCK_BYTES, Leaf, Page};
use crate::rows::Rows;
use crate::store::Source;
use crate::{Error, Result};

/// A run of whole blocks of a page, and the rows wanted from it.
pub(super) struct Part<'a> {
    pub page: &'a Page,
    /// Positions in the file.
    pub rows: Rows,
    /// The position in the file of the page's first row.
    pub origin: u32,
    /// Where in the page the run lies.
    pub window: Range<usize>,
    bytes: Bytes,
}

impl<'a> Part<'a> {
    fn new(page: &'a Page, rows: Rows, origin: u32, window: Range<usize>) -> Self {
        Self { page, rows, origin, window, bytes: Bytes::new() }
    }

    pub fn whole(page: &'a Page, origin: u32) -> Self {
        Self::new(page, Rows::Range(origin..origin + page.rows), origin, 0..page.len as usize)
    }

    /// The only way to the bytes. Decoders call it page by page, so checking also warms the cache.
    pub fn verified(&self) -> Result<&Bytes> {
        let crcs = self.page.crcs.iter().skip(self.window.start / BLOCK_BYTES);
        let intact = self.bytes.len() == self.window.len()
            && self.bytes.chunks(BLOCK_BYTES).zip(crcs).all(|(block, crc)| crc32fast::hash(block) == *crc);
        if intact {
            return Ok(&self.bytes);
        }
        Err(Error::corrupt(format!("the checksum of the page at byte {} does not match", self.page.offset)))
    }
}

/// What is wanted of one leaf.
pub(super) struct Selected<'a> {
    pub map: &'a Leaf,
    /// The position in the file of the chunk's first row.
    pub origin: u32,
    pub head: Option<Part<'a>>,
    pub parts: Vec<Part<'a>>,
}

impl Selected<'_> {
    /// Takes every part from the leaf's bytes, which are at hand and start at `offset` in the file.
    pub fn fill(&mut self, offset: u64, bytes: &Bytes) {
        for part in self.head.iter_mut().chain(&mut self.parts) {
            let start = (part.page.offset - offset) as usize;
            part.bytes = bytes.slice(start + part.window.start..start + part.window.end);
        }
    }
}

/// How a row's bytes are found in a page, so that only the blocks with wanted rows are read.
#[derive(Clone, Copy)]
pub(super) enum Addressing {
    /// They are not: the page is decoded from its start.
    Whole,
    /// Rows have this many bytes each, unless the leaf has NULLs.
    Array(usize),
    /// Through the leaf's `block_rows`.
    Listed,
}

/// Finds `rows` in a leaf whose chunk starts at `origin`.
pub(super) fn select<'a>(
    leaf: &'a Leaf,
    origin: u32,
    rows: &Rows,
    addressing: Addressing,
) -> Result<Selected<'a>> {
    let (span, has_nulls) = (rows.span(), leaf.has_nulls());
    let first = leaf.pages.partition_point(|page| origin + page.row_range().end <= span.start);
    let mut parts = Vec::new();
    for page in leaf.pages[first..].iter().take_while(|page| origin + page.first_row < span.end) {
        let origin = origin + page.first_row;
        let rows = rows.within(origin..origin + page.rows);
        match addressing {
            _ if rows.is_empty() => {}
            Addressing::Array(row_bytes) if !has_nulls => {
                if page.len as usize != page.rows as usize * row_bytes {
                    return Err(Error::corrupt("a plain page has the wrong length"));
                }
                let byte = |row: u32| (row - origin) as usize * row_bytes;
                let blocks =
                    |rows: Range<u32>| byte(rows.start) / BLOCK_BYTES..byte(rows.end).div_ceil(BLOCK_BYTES);
                select_blocks(page, origin, rows, blocks, &mut parts);
            }
            Addressing::Listed => {
                let block = |row: u32| leaf.block_rows.partition_point(|&other| other < row - origin);
                select_blocks(page, origin, rows, |rows| block(rows.start)..block(rows.end) + 1, &mut parts);
            }
            _ => parts.push(Part { rows, ..Part::whole(page, origin) }),
        }
    }
    Ok(Selected { map: leaf, origin, head: leaf.head.as_ref().map(|page| Part::whole(page, 0)), parts })
}

/// Makes a part of each run of blocks that hold wanted rows. `blocks` finds those of a range of rows.
fn select_blocks<'a>(
    page: &'a Page,
    origin: u32,
    rows: Rows,
    blocks: impl Fn(Range<u32>) -> Range<usize>,
    parts: &mut Vec<Part<'a>>,
) {
    let mut push = |span: Range<u32>| {
        let (blocks, byte) =
            (blocks(span.clone()), |block: usize| (block * BLOCK_BYTES).min(page.len as usize));
        parts.push(Part::new(page, rows.within(span), origin, byte(blocks.start)..byte(blocks.end)));
    };
    let (Range { mut start, end }, rows_per_block) =
        (rows.span(), BLOCK_BYTES * page.rows as usize / page.len.max(1) as usize);
    for gap in rows.gaps(rows_per_block.max(1)) {
        if blocks(start..gap.start).end < blocks(gap.end..end).start {
            push(start..gap.start);
            start = gap.end;
        }
    }
    push(start..end);
}

/// Fills in the bytes of every part, with one call to the source.
pub(super) async fn fetch<'a>(source: &dyn Source, leaves: Vec<&mut Selected<'a>>) -> Result<()> {
    let mut parts: Vec<&mut Part<'a>> = Vec::new();
    for leaf in leaves {
        parts.extend(leaf.head.iter_mut().chain(&mut leaf.parts).filter(|part| !part.window.is_empty()));
    }
    let mut ranges = Vec::with_capacity(parts.len());
    for Part { page, window, .. } in &parts {
        ranges.push(page.offset + window.start as u64..page.offset + window.end as u64);
    }
    let fetched = source.read(&ranges).await?;
    parts.into_iter().zip(fetched).for_each(|(part, bytes)| part.bytes = bytes);
    Ok(())
}
