//! Putting pages together: their Thrift headers, their levels and their page map entries.

use std::ops::Range;

use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::Encoding as Parquet;

use super::{ALIGNMENT, bits};
use crate::file::chunk::EncodedLeaf;
use crate::file::map::{Encoding, Page, block_crcs};
use crate::format::varint;

/// The rows of one page.
pub(super) struct Span {
    pub rows: Range<usize>,
    /// Where the page's values lie among the chunk's values that are not NULL.
    pub values: Range<usize>,
    /// Present only if the page has a NULL.
    nulls: Option<NullBuffer>,
}

/// Cuts `len` rows into pages; `page_end` is given the first row of each.
pub(super) fn spans(len: usize, nulls: Option<&NullBuffer>, page_end: impl Fn(usize) -> usize) -> Vec<Span> {
    let (mut spans, mut row, mut value) = (Vec::new(), 0, 0);
    while row < len {
        let rows = row..page_end(row).clamp(row + 1, len);
        let nulls = nulls.map(|nulls| nulls.slice(row, rows.len())).filter(|nulls| nulls.null_count() > 0);
        let values = value..value + rows.len() - nulls.as_ref().map_or(0, NullBuffer::null_count);
        (row, value) = (rows.end, values.end);
        spans.push(Span { rows, values, nulls });
    }
    spans
}

/// The byte strings of a page.
pub(super) struct Strings {
    /// Delta-encoded, without the NULLs.
    pub lengths: Bytes,
    pub bytes: Bytes,
    /// The row that each block of the bytes starts in, but for the first block.
    pub block_rows: Vec<u32>,
}

/// Builds one column chunk.
pub(super) struct LeafBuilder {
    encoding: Encoding,
    leaf: EncodedLeaf,
}

/// What precedes a data page's values.
#[derive(Default)]
struct Levels {
    bytes: Vec<u8>,
    count: usize,
    repetition_len: usize,
    /// How many of the last bytes are a validity bitmap.
    bitmap_len: usize,
}

impl Levels {
    fn of(span: &Span) -> Self {
        let mut levels = Self { count: span.rows.len(), ..Self::default() };
        match &span.nulls {
            Some(nulls) if !span.values.is_empty() => {
                bits::put_packed_run_header(&mut levels.bytes, levels.count);
                levels.bitmap_len = levels.count.div_ceil(8);
                levels.bytes.extend_from_slice(&nulls.inner().sliced()[..levels.bitmap_len]);
                if let (Some(last), used @ 1..) = (levels.bytes.last_mut(), levels.count % 8) {
                    *last &= (1 << used) - 1;
                }
            }
            nulls => bits::put_repeated_run(&mut levels.bytes, levels.count, nulls.is_none().into(), 1),
        }
        levels
    }
}

impl LeafBuilder {
    pub fn new(encoding: Encoding) -> Self {
        let mut encodings = vec![Parquet::PLAIN, Parquet::RLE];
        encodings.extend(Some(parquet_encoding(encoding).0).filter(|used| *used != Parquet::PLAIN));
        Self { encoding, leaf: EncodedLeaf { encodings, ..EncodedLeaf::default() } }
    }

    pub fn finish(self) -> (Encoding, EncodedLeaf) {
        (self.encoding, self.leaf)
    }

    /// Adds the dictionary page, before any other.
    pub fn dictionary(&mut self, entries: usize, values: Bytes) {
        let mut header = page_header(2, values.len(), values.len());
        header.push(struct_field(4));
        put_i32_fields(&mut header, &[entries, 0]);
        header.extend([STOP, STOP]);
        let page = self.add(header, &Levels::default(), values, 0..entries);
        self.leaf.map.head = Some(page);
        self.leaf.data_offset = self.leaf.len;
    }

    /// Adds a page of a flat column. `values` leaves NULLs out, and is not compressed.
    pub fn page(&mut self, span: &Span, values: Bytes) {
        let values = if span.values.is_empty() { Bytes::new() } else { values };
        let page = self.data_page(span, &Levels::of(span), values, 0);
        self.leaf.map.pages.push(page);
    }

    /// Adds the only page of byte strings. The map names its lengths and its bytes apart.
    pub fn strings_page(&mut self, span: &Span, strings: Strings) {
        self.leaf.map.head =
            Some(self.data_page(span, &Levels::of(span), strings.lengths, strings.bytes.len()));
        let page = self.add(Vec::new(), &Levels::default(), strings.bytes, span.rows.clone());
        (self.leaf.map.pages, self.leaf.map.block_rows) = (vec![page], strings.block_rows);
    }

    /// Adds the only page of lists, which have so many items or are NULL. Their lengths follow the column chunk.
    pub fn lists_page(
        &mut self,
        span: &Span,
        lists: &[Option<usize>],
        nullable_items: bool,
        strings: Strings,
    ) {
        let levels_of = |list: &Option<usize>| list.unwrap_or(0).max(1);
        let count = lists.iter().map(levels_of).sum();
        let mut bytes = Vec::new();
        bits::put_packed_run_header(&mut bytes, count);
        let mut at = 8 * bytes.len();
        bytes.resize(bytes.len() + count.div_ceil(8), u8::MAX);
        for list in lists {
            bytes[at / 8] &= !(1 << (at % 8));
            at += levels_of(list);
        }
        let repetition_len = bytes.len();
        let depth = |list: &Option<usize>| {
            list.map_or(0, |items| if items == 0 { 1 } else { 2 + u32::from(nullable_items) })
        };
        for run in lists.chunk_by(|a, b| depth(a) == depth(b)) {
            bits::put_repeated_run(&mut bytes, run.iter().map(levels_of).sum(), depth(&run[0]), 2);
        }
        let filled = Span {
            rows: span.rows.clone(),
            values: 0..lists.iter().filter(|list| depth(list) > 1).count(),
            nulls: None,
        };
        let page = self.data_page(
            &filled,
            &Levels { bytes, count, repetition_len, bitmap_len: 0 },
            strings.bytes,
            0,
        );
        (self.leaf.map.pages, self.leaf.map.block_rows) =
            (vec![Page { nulls: 0, ..page }], strings.block_rows);

        let (chunk_len, levels) = (self.leaf.len, Levels::of(span));
        let head = self.add(Vec::new(), &levels, strings.lengths, span.rows.clone());
        self.leaf.map.head = Some(Page { nulls: (span.rows.len() - span.values.len()) as u32, ..head });
        (self.leaf.len, self.leaf.raw_len) = (chunk_len, chunk_len);
    }

    /// Adds a page of vectors with no NULL at any level.
    pub fn vector_page(&mut self, span: &Span, size: usize, nullable_items: bool, values: Bytes) {
        let count = span.rows.len() * size;
        let mut bytes = Vec::new();
        if size >= 32 {
            bits::put_repeated_run(&mut bytes, 1, 0, 1);
            bits::put_repeated_run(&mut bytes, size - 1, 1, 1);
            bytes = bytes.repeat(span.rows.len());
        } else {
            bits::put_packed_run_header(&mut bytes, count);
            // The levels of eight rows fill `size` bytes.
            let repeats = |bit: usize| u8::from(!bit.is_multiple_of(size));
            let pattern = (0..size).map(|byte| (0..8).map(|bit| repeats(8 * byte + bit) << bit).sum::<u8>());
            bytes.extend(
                &pattern.collect::<Vec<_>>().repeat(span.rows.len().div_ceil(8))[..count.div_ceil(8)],
            );
        }
        let repetition_len = bytes.len();
        bits::put_repeated_run(&mut bytes, count, 2 + u32::from(nullable_items), 2);
        let page = self.data_page(span, &Levels { bytes, count, repetition_len, bitmap_len: 0 }, values, 0);
        self.leaf.map.pages.push(page);
    }

    /// The caller adds `more` bytes of the page afterwards.
    fn data_page(&mut self, span: &Span, levels: &Levels, mut values: Bytes, more: usize) -> Page {
        let (raw_len, nulls) = (values.len(), span.rows.len() - span.values.len());
        let compressed = self.encoding == Encoding::LengthsLz4 && raw_len > 0;
        if compressed {
            values = lz4_flex::block::compress(&values).into();
            self.leaf.raw_len =
                self.leaf.raw_len.wrapping_add(raw_len as u64).wrapping_sub(values.len() as u64);
        }
        let encoding = if span.values.is_empty() { Encoding::Plain } else { self.encoding };
        let level_len = levels.bytes.len();
        let mut header = page_header(3, level_len + raw_len + more, level_len + values.len() + more);
        header.push(struct_field(5));
        let (code, definition_len) = (parquet_encoding(encoding).1, level_len - levels.repetition_len);
        put_i32_fields(
            &mut header,
            &[levels.count, nulls, span.rows.len(), code, definition_len, levels.repetition_len],
        );
        header.extend([bool_field(compressed), STOP]);
        if encoding == Encoding::Plain && nulls == 0 || encoding == Encoding::Lists {
            pad(&mut header, self.leaf.len + level_len as u64);
        }
        header.push(STOP);
        let page = self.add(header, levels, values, span.rows.clone());
        let raw_len = if compressed { raw_len as u32 } else { 0 };
        self.leaf.levels += levels.count as u64;
        Page { nulls: nulls as u32, raw_len, ..page }
    }

    fn add(&mut self, mut head: Vec<u8>, levels: &Levels, values: Bytes, rows: Range<usize>) -> Page {
        head.extend_from_slice(&levels.bytes);
        let (skipped, bitmap) = head.split_at(head.len() - levels.bitmap_len);
        let page = Page {
            offset: self.leaf.len + skipped.len() as u64,
            len: (bitmap.len() + values.len()) as u32,
            first_row: rows.start as u32,
            rows: rows.len() as u32,
            nulls: 0,
            raw_len: 0,
            crcs: block_crcs(&[bitmap, &values]),
        };
        let len = (head.len() + values.len()) as u64;
        self.leaf.len += len;
        self.leaf.raw_len = self.leaf.raw_len.wrapping_add(len);
        self.leaf.parts.extend([head.into(), values]);
        page
    }
}

/// The encoding, and its number in Parquet's Thrift definition.
fn parquet_encoding(encoding: Encoding) -> (Parquet, usize) {
    match encoding {
        Encoding::Plain | Encoding::Lists | Encoding::Stock | Encoding::Adopted => (Parquet::PLAIN, 0),
        Encoding::Delta => (Parquet::DELTA_BINARY_PACKED, 5),
        Encoding::Lengths | Encoding::LengthsLz4 => (Parquet::DELTA_LENGTH_BYTE_ARRAY, 6),
        Encoding::Dictionary => (Parquet::RLE_DICTIONARY, 8),
    }
}

// Thrift's compact protocol: a field starts with the step from the last field's id, and its type.
const STOP: u8 = 0;

fn struct_field(step: u8) -> u8 {
    step << 4 | 12
}

fn bool_field(value: bool) -> u8 {
    1 << 4 | if value { 1 } else { 2 }
}

fn put_i32_fields(out: &mut Vec<u8>, values: &[usize]) {
    for &value in values {
        out.push(1 << 4 | 5);
        varint::put_signed(out, value as i64);
    }
}

fn page_header(page_type: usize, raw_len: usize, len: usize) -> Vec<u8> {
    let mut header = Vec::with_capacity(64);
    put_i32_fields(&mut header, &[page_type, raw_len, len]);
    header
}

/// Aligns what follows the header and `other_bytes`, with the binary field 32767 that Parquet
/// reserves for extensions and every reader skips.
fn pad(header: &mut Vec<u8>, other_bytes: u64) {
    header.push(8);
    varint::put_signed(header, i16::MAX.into());
    // The field's length and the header's stop byte are still to come.
    let end = other_bytes + header.len() as u64 + 2;
    varint::put_bytes(header, &[0; ALIGNMENT as usize][..(end.next_multiple_of(ALIGNMENT) - end) as usize]);
}
