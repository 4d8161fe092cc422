//! Finding the pages of one column in one row group, and decoding them all.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::SchemaDescPtr;

use super::header::Header;
use super::{levels, schema};
use crate::file::map::{Chunk, Encoding, Leaf, Page, block_crcs};
use crate::file::{pages, stock};
use crate::format::Stats;
use crate::rows::Rows;
use crate::store::{GROUP_BYTES, Source};
use crate::{Error, Result, arrays};

const BATCH_ROWS: u64 = 8192;

/// One top-level column in one row group.
pub(super) struct Survey {
    pub source: Arc<dyn Source>,
    pub file_size: u64,
    pub schema: SchemaDescPtr,
    pub data_type: DataType,
    pub rows: Range<u32>,
    pub leaves: Vec<ColumnChunkMetaData>,
}

impl Survey {
    /// Shows every value to `visit`, decoded as a scan will decode it. Bounds come from the values,
    /// since writers have been known to get a footer's wrong.
    pub async fn run(self, mut visit: impl FnMut(&ArrayRef)) -> Result<Chunk> {
        let ranges = self.leaves.iter().map(|about| self.place(about)).collect::<Result<Vec<_>>>()?;
        let (stored, rows) = (self.source.read(&ranges).await?, self.rows.len() as u32);
        let found = self.leaves.iter().zip(&ranges).zip(&stored);
        let leaves = found.map(|((about, range), bytes)| map_leaf(about, range.start, bytes, rows));
        let leaves = leaves.collect::<Result<Vec<_>>>()?;

        let (all, mut selected) = (Rows::Range(self.rows.clone()), Vec::new());
        for ((leaf, range), bytes) in leaves.iter().zip(&ranges).zip(&stored) {
            let mut whole = pages::select(leaf, self.rows.start, &all, pages::Addressing::Whole)?;
            whole.fill(range.start, bytes);
            selected.push(whole);
        }
        let raw_bytes = self.leaves.iter().map(|about| about.uncompressed_size().unsigned_abs());
        let row_bytes = raw_bytes.fold(0, u64::saturating_add) / u64::from(rows);
        let batch_rows = (GROUP_BYTES as u64 / row_bytes.max(1)).clamp(1, BATCH_ROWS) as usize;
        let (mut stats, mut decoded_bytes, mut decoded_rows) = (Stats::EMPTY, 0, 0);
        for array in stock::batches(&self.data_type, Some(&self.schema), &selected, &all, batch_rows)? {
            let array = array?;
            visit(&array);
            stats = stats.union(Stats::of(&array));
            decoded_bytes += arrays::bytes_of(&array, 0..array.len()) as u64;
            decoded_rows += array.len();
        }
        if decoded_rows != all.len() {
            return Err(Error::corrupt("it has fewer rows than the footer says"));
        }
        drop(selected);
        Ok(Chunk {
            first_row: self.rows.start,
            rows,
            decoded_bytes,
            stats,
            encoding: Encoding::Adopted,
            leaves,
        })
    }

    fn place(&self, about: &ColumnChunkMetaData) -> Result<Range<u64>> {
        if about.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(Error::unsupported("its pages are in another file"));
        }
        // Some writers put 0 for a page that is not there.
        let offsets = about.dictionary_page_offset().into_iter().chain([about.data_page_offset()]);
        let start = offsets.filter(|&offset| offset > 0).min().map(i64::unsigned_abs);
        match (start, u64::try_from(about.compressed_size())) {
            (Some(start), Ok(len)) if start + len <= self.file_size => Ok(start..start + len),
            _ => Err(Error::corrupt("its pages lie outside the file")),
        }
    }
}

/// Maps each page of a leaf that starts at `start` or, unless each begins a row, all as one.
fn map_leaf(about: &ColumnChunkMetaData, start: u64, bytes: &Bytes, rows: u32) -> Result<Leaf> {
    let page = |at: Range<usize>, first_row, rows| -> Result<Page> {
        let too_long = |_| Error::unsupported("it has 4 GiB of pages that cannot be read apart");
        let (offset, len) = (start + at.start as u64, u32::try_from(at.len()).map_err(too_long)?);
        Ok(Page { offset, len, first_row, rows, nulls: 0, raw_len: 0, crcs: block_crcs(&[&bytes[at]]) })
    };
    let mut leaf = Leaf { codec: schema::codec_number(about.compression())?, ..Leaf::default() };
    let (mut next, mut next_row) = (0, 0u32);
    while next < bytes.len() {
        let header = Header::read(&bytes[next..])?;
        let at = next..next + header.len;
        next = at.end;
        if header.is_dictionary {
            if leaf.all_pages().next().is_some() {
                return Err(Error::corrupt("a dictionary is not its first page"));
            }
            leaf.head = Some(page(at, 0, 0)?);
        } else if header.levels > 0 {
            let Some(count) = rows_in(about, bytes.slice(at.clone()), header.levels)? else {
                return Ok(Leaf { head: None, pages: vec![page(0..bytes.len(), 0, rows)?], ..leaf });
            };
            leaf.pages.push(page(at, next_row, count)?);
            next_row = next_row.saturating_add(count);
        }
    }
    if next_row == rows {
        Ok(leaf)
    } else {
        Err(Error::corrupt("its pages do not add up to their row group"))
    }
}

fn rows_in(about: &ColumnChunkMetaData, page: Bytes, levels: u32) -> Result<Option<u32>> {
    let max_level = about.column_descr().max_rep_level();
    if max_level == 0 {
        return Ok(Some(levels));
    }
    let alone = ColumnChunkMetaData::builder(about.column_descr_ptr())
        .set_compression(about.compression())
        .set_total_compressed_size(page.len() as i64)
        .build()?;
    let page = SerializedPageReader::new(Arc::new(page), &alone, 0, None)?.get_next_page()?;
    page.map_or(Ok(None), |page| levels::rows_in(&page, max_level))
}
