//! The page map: where each page of a column is, its checksums, and each row group's bounds.
//!
//! A directory of fixed-size slots leads to one entry per column, so reading a few columns of
//! thousands parses only those.

use std::ops::Range;

use arrow::datatypes::DataType;
use parquet::schema::types::SchemaDescPtr;

use super::adopted::schema;
use crate::format::varint::{self, Cursor};
use crate::format::{Stats, types};
use crate::{Error, Result};

/// A page has one checksum per block, so that a few rows of a large page can be read alone.
pub(super) const BLOCK_BYTES: usize = 8 << 10;
pub(super) const SLOT_BYTES: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    /// Whatever the page headers say.
    Stock = 0,
    Plain = 1,
    Dictionary = 2,
    Delta = 3,
    /// Byte strings: delta-encoded lengths as the leaf's head, and the bytes as its one page.
    Lengths = 4,
    /// Small compressed pages, each with its own lengths.
    LengthsLz4 = 5,
    /// As `Stock`, with a schema and codecs of another writer's choosing.
    Adopted = 6,
    /// Lists of numbers, mapped as `Lengths` maps the bytes of their items.
    Lists = 7,
}

/// The bytes that a decoder needs of one page.
#[derive(Clone, Debug)]
pub(super) struct Page {
    pub offset: u64,
    pub len: u32,
    /// The row in the chunk at which the page starts.
    pub first_row: u32,
    pub rows: u32,
    pub nulls: u32,
    /// The length of the values once decompressed, or 0.
    pub raw_len: u32,
    pub crcs: Vec<u32>,
}

/// The pages of one Parquet column chunk.
#[derive(Clone, Debug, Default)]
pub(super) struct Leaf {
    /// What every page needs: a dictionary, whose `rows` are its entries, or the lengths of byte strings.
    pub head: Option<Page>,
    pub pages: Vec<Page>,
    /// With such lengths there is one page. This is the row that each block after its first starts in.
    pub block_rows: Vec<u32>,
    /// Parquet's number for the codec. Stored only for an adopted file.
    pub codec: u8,
}

/// One column in one row group.
#[derive(Clone, Debug)]
pub(super) struct Chunk {
    pub first_row: u32,
    pub rows: u32,
    pub decoded_bytes: u64,
    pub stats: Stats,
    pub encoding: Encoding,
    pub leaves: Vec<Leaf>,
}

/// One column's entry.
#[derive(Debug)]
pub(super) struct ColumnMap {
    pub data_type: DataType,
    pub chunks: Vec<Chunk>,
    /// The column's own Parquet schema, if the file was adopted.
    pub schema: Option<SchemaDescPtr>,
}

pub(super) fn block_crcs(parts: &[&[u8]]) -> Vec<u32> {
    let mut crcs = Vec::new();
    let (mut hasher, mut filled) = (crc32fast::Hasher::new(), 0);
    for mut part in parts.iter().copied() {
        while !part.is_empty() {
            let (head, rest) = part.split_at(part.len().min(BLOCK_BYTES - filled));
            hasher.update(head);
            (part, filled) = (rest, (filled + head.len()) % BLOCK_BYTES);
            if filled == 0 {
                crcs.push(std::mem::take(&mut hasher).finalize());
            }
        }
    }
    crcs.extend((filled > 0).then(|| hasher.finalize()));
    crcs
}

impl Page {
    pub fn row_range(&self) -> Range<u32> {
        self.first_row..self.first_row + self.rows
    }

    fn write(&self, out: &mut Vec<u8>) {
        varint::put(out, self.offset);
        for number in [self.len, self.rows, self.nulls, self.raw_len] {
            varint::put(out, number.into());
        }
        out.extend(self.crcs.iter().flat_map(|crc| crc.to_le_bytes()));
    }

    fn read(input: &mut Cursor, first_row: u32, file_size: u64) -> Result<Self> {
        let (offset, len, rows) = (input.varint()?, input.varint32()?, input.varint32()?);
        let (nulls, raw_len) = (input.varint32()?, input.varint32()?);
        let crcs = input.take(4 * (len as usize).div_ceil(BLOCK_BYTES))?;
        let crcs = crcs.as_chunks().0.iter().map(|crc| u32::from_le_bytes(*crc)).collect();
        if offset.saturating_add(len.into()) > file_size
            || nulls > rows
            || first_row.checked_add(rows).is_none()
        {
            return Err(Error::corrupt("its page map names an impossible page"));
        }
        Ok(Self { offset, len, first_row, rows, nulls, raw_len, crcs })
    }
}

impl Leaf {
    pub fn has_nulls(&self) -> bool {
        self.pages.iter().any(|page| page.nulls > 0)
    }

    pub fn all_pages(&self) -> impl Iterator<Item = &Page> {
        self.head.iter().chain(&self.pages)
    }

    fn read(input: &mut Cursor, rows: u32, encoding: Encoding, file_size: u64) -> Result<Self> {
        let codec = if encoding == Encoding::Adopted { input.byte()? } else { 0 };
        let head = (input.byte()? != 0).then(|| Page::read(input, 0, file_size)).transpose()?;
        let (mut pages, mut next_row) = (Vec::new(), 0);
        for _ in 0..input.varint()? {
            let page = Page::read(input, next_row, file_size)?;
            next_row += page.rows;
            pages.push(page);
        }
        if next_row != rows {
            return Err(Error::corrupt("its pages do not add up to their row group"));
        }
        let (mut block_rows, mut row) = (Vec::new(), 0u32);
        for _ in pages
            .iter()
            .filter(|_| matches!(encoding, Encoding::Lengths | Encoding::Lists))
            .flat_map(|page| &page.crcs)
            .skip(1)
        {
            row = row.saturating_add(input.varint32()?);
            block_rows.push(row);
        }
        Ok(Self { head, pages, block_rows, codec })
    }
}

impl Chunk {
    pub fn row_range(&self) -> Range<u32> {
        self.first_row..self.first_row + self.rows
    }

    fn write(&self, out: &mut Vec<u8>) {
        varint::put(out, self.rows.into());
        varint::put(out, self.decoded_bytes);
        self.stats.write(out);
        out.push(self.encoding as u8);
        varint::put(out, self.leaves.len() as u64);
        for leaf in &self.leaves {
            out.extend((self.encoding == Encoding::Adopted).then_some(leaf.codec));
            out.push(leaf.head.is_some().into());
            leaf.head.iter().for_each(|page| page.write(out));
            varint::put(out, leaf.pages.len() as u64);
            leaf.pages.iter().for_each(|page| page.write(out));
            for (row, before) in leaf.block_rows.iter().zip([&0].into_iter().chain(&leaf.block_rows)) {
                varint::put(out, (row - before).into());
            }
        }
    }

    fn read(input: &mut Cursor, first_row: u32, file_size: u64) -> Result<Self> {
        use Encoding::*;
        let (rows, decoded_bytes, stats) = (input.varint32()?, input.varint()?, Stats::read(input)?);
        let encodings = [Stock, Plain, Dictionary, Delta, Lengths, LengthsLz4, Adopted, Lists];
        let impossible = || Error::corrupt("its page map names an impossible row group");
        let encoding = *encodings.get(usize::from(input.byte()?)).ok_or_else(impossible)?;
        let leaves = (0..input.varint()?).map(|_| Leaf::read(input, rows, encoding, file_size));
        let leaves = leaves.collect::<Result<Vec<_>>>()?;
        if leaves.is_empty() || first_row.checked_add(rows).is_none() {
            return Err(impossible());
        }
        Ok(Self { first_row, rows, decoded_bytes, stats, encoding, leaves })
    }
}

impl ColumnMap {
    pub fn rows(&self) -> u32 {
        self.chunks.last().map_or(0, |chunk| chunk.row_range().end)
    }

    pub fn chunks_in(&self, rows: &Range<u32>) -> &[Chunk] {
        let first = self.chunks.partition_point(|chunk| chunk.row_range().end <= rows.start);
        let end = self.chunks.partition_point(|chunk| chunk.first_row < rows.end);
        &self.chunks[first..end.max(first)]
    }

    /// The bounds of the row groups that hold `rows`.
    pub fn stats(&self, rows: Range<u32>) -> Stats {
        self.chunks_in(&rows).iter().map(|chunk| chunk.stats.clone()).fold(Stats::EMPTY, Stats::union)
    }

    /// The share of `rows` in a measure of each row group.
    pub fn share(&self, rows: Range<u32>, measure: impl Fn(&Chunk) -> u64) -> u64 {
        let share = |chunk: &Chunk| {
            let overlap = rows.end.min(chunk.row_range().end) - rows.start.max(chunk.first_row);
            measure(chunk).saturating_mul(overlap.into()) / u64::from(chunk.rows.max(1))
        };
        self.chunks_in(&rows).iter().map(share).fold(0, u64::saturating_add)
    }

    pub fn stored_bytes(&self, rows: Range<u32>) -> u64 {
        self.share(rows, |chunk| {
            chunk.leaves.iter().flat_map(Leaf::all_pages).map(|page| u64::from(page.len)).sum()
        })
    }

    pub fn read(entry: &[u8], file_size: u64) -> Result<Self> {
        let input = &mut Cursor(entry);
        let mut map = Self { data_type: types::from_json(input.bytes()?)?, chunks: Vec::new(), schema: None };
        for _ in 0..input.varint()? {
            map.chunks.push(Chunk::read(input, map.rows(), file_size)?);
        }
        if map.chunks.iter().any(|chunk| chunk.encoding == Encoding::Adopted) {
            map.schema = Some(schema::read(input.bytes()?)?);
        }
        Ok(map)
    }
}

/// The directory, followed by the entries.
pub(super) fn write(columns: &[ColumnMap]) -> Result<Vec<u8>> {
    let mut out = vec![0; columns.len() * SLOT_BYTES as usize];
    for (index, column) in columns.iter().enumerate() {
        let start = out.len();
        varint::put_bytes(&mut out, &types::to_json(&column.data_type)?);
        varint::put(&mut out, column.chunks.len() as u64);
        column.chunks.iter().for_each(|chunk| chunk.write(&mut out));
        if let Some(own) = &column.schema {
            varint::put_bytes(&mut out, &schema::write(own)?);
        }
        let (len, crc) = ((out.len() - start) as u32, crc32fast::hash(&out[start..]));
        let slot = &mut out[index * SLOT_BYTES as usize..][..SLOT_BYTES as usize];
        slot[..8].copy_from_slice(&(start as u64).to_le_bytes());
        slot[8..12].copy_from_slice(&len.to_le_bytes());
        slot[12..].copy_from_slice(&crc.to_le_bytes());
    }
    Ok(out)
}

/// Where in the map a slot's entry is, and the entry's checksum.
pub(super) fn read_slot(slot: &[u8]) -> Result<(Range<u64>, u32)> {
    let input = &mut Cursor(slot);
    let (start, len) = (u64::from_le_bytes(input.array()?), u32::from_le_bytes(input.array()?));
    Ok((start..start.saturating_add(len.into()), u32::from_le_bytes(input.array()?)))
}
