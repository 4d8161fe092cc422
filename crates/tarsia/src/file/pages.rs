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
    pub dictionary: Option<Part<'a>>,
    pub parts: Vec<Part<'a>>,
}

impl Selected<'_> {
    /// Takes every part from the leaf's bytes, which are at hand and start at `offset` in the file.
    pub fn fill(&mut self, offset: u64, bytes: &Bytes) {
        for part in self.dictionary.iter_mut().chain(&mut self.parts) {
            let start = (part.page.offset - offset) as usize;
            part.bytes = bytes.slice(start + part.window.start..start + part.window.end);
        }
    }
}

/// Finds `rows` in a leaf whose chunk starts at `origin`.
///
/// With a `row_bytes`, a leaf without NULLs is an array, and only blocks with wanted rows are read.
pub(super) fn select<'a>(
    leaf: &'a Leaf,
    origin: u32,
    rows: &Rows,
    row_bytes: Option<usize>,
) -> Result<Selected<'a>> {
    let row_bytes = row_bytes.filter(|_| !leaf.has_nulls());
    let span = rows.span();
    let first = leaf.pages.partition_point(|page| origin + page.row_range().end <= span.start);
    let mut parts = Vec::new();
    for page in leaf.pages[first..].iter().take_while(|page| origin + page.first_row < span.end) {
        let origin = origin + page.first_row;
        let rows = rows.within(origin..origin + page.rows);
        match row_bytes {
            _ if rows.is_empty() => {}
            Some(row_bytes) => select_blocks(page, origin, rows, row_bytes, &mut parts)?,
            None => parts.push(Part { rows, ..Part::whole(page, origin) }),
        }
    }
    Ok(Selected {
        map: leaf,
        origin,
        dictionary: leaf.dictionary.as_ref().map(|page| Part::whole(page, 0)),
        parts,
    })
}

fn select_blocks<'a>(
    page: &'a Page,
    origin: u32,
    rows: Rows,
    row_bytes: usize,
    parts: &mut Vec<Part<'a>>,
) -> Result<()> {
    if page.len as usize != page.rows as usize * row_bytes {
        return Err(Error::corrupt("a plain page has the wrong length"));
    }
    let window = |span: Range<u32>| {
        let (start, end) =
            ((span.start - origin) as usize * row_bytes, (span.end - origin) as usize * row_bytes);
        start - start % BLOCK_BYTES..end.next_multiple_of(BLOCK_BYTES).min(page.len as usize)
    };
    let mut push = |rows: Rows| parts.push(Part::new(page, rows.clone(), origin, window(rows.span())));
    let mut run_start = 0;
    // Fewer rows left out than fill a block leave no block out.
    if let (Rows::Picks(picks), true) = (&rows, (rows.span().len() - rows.len()) * row_bytes >= BLOCK_BYTES) {
        for (index, pair) in picks.windows(2).enumerate() {
            if (pair[1] - pair[0]) as usize * row_bytes > BLOCK_BYTES
                && window(pair[0]..pair[0] + 1).end < window(pair[1]..pair[1] + 1).start
            {
                push(rows.slice(run_start..index + 1));
                run_start = index + 1;
            }
        }
    }
    push(rows.slice(run_start..rows.len()));
    Ok(())
}

/// Fills in the bytes of every part, with one call to the source.
pub(super) async fn fetch<'a>(source: &dyn Source, leaves: Vec<&mut Selected<'a>>) -> Result<()> {
    let mut parts: Vec<&mut Part<'a>> = Vec::new();
    for leaf in leaves {
        parts
            .extend(leaf.dictionary.iter_mut().chain(&mut leaf.parts).filter(|part| !part.window.is_empty()));
    }
    let mut ranges = Vec::with_capacity(parts.len());
    for Part { page, window, .. } in &parts {
        ranges.push(page.offset + window.start as u64..page.offset + window.end as u64);
    }
    let fetched = source.read(&ranges).await?;
    parts.into_iter().zip(fetched).for_each(|(part, bytes)| part.bytes = bytes);
    Ok(())
}
