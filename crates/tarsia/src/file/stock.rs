//! Nested and rare types, through the `parquet` crate's own encoder and decoder.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Type as PhysicalType;
use parquet::column::page::{PageIterator, PageReader};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::SchemaDescPtr;

use super::adopted;
use super::chunk::EncodedLeaf;
use super::direct::PAGE_ROWS;
use super::map::{Leaf, Page, block_crcs};
use super::pages::Selected;
use crate::rows::Rows;
use crate::{Error, Result, arrays};

pub(super) fn descriptor(schema: &Schema) -> Result<SchemaDescPtr> {
    Ok(Arc::new(ArrowSchemaConverter::new().convert(schema)?))
}

fn schema_of(data_type: &DataType) -> Schema {
    Schema::new(vec![Field::new("value", data_type.clone(), true)])
}

/// Fails if Parquet cannot hold the stored type.
pub(crate) fn check_writable(data_type: &DataType) -> Result<()> {
    descriptor(&schema_of(data_type)).map(drop).map_err(|error| Error::unsupported(error.to_string()))
}

/// Has the crate write a one-column file, and cuts the column chunks out of it.
pub(super) fn encode(array: &ArrayRef) -> Result<Vec<EncodedLeaf>> {
    let schema = Arc::new(schema_of(array.data_type()));
    let mut properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(None)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_data_page_size_limit(256 << 10)
        .set_dictionary_page_size_limit(256 << 10);
    for leaf in descriptor(&schema)?.columns() {
        if matches!(leaf.physical_type(), PhysicalType::FLOAT | PhysicalType::DOUBLE) {
            properties = properties.set_column_dictionary_enabled(leaf.path().clone(), false);
        }
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut file = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut file, schema.clone(), options)?;
    writer.write(&RecordBatch::try_new(schema, vec![array.clone()])?)?;
    let metadata = writer.close()?;
    let (file, index) = (Bytes::from(file), metadata.page_index_for_row_group(0));
    let cut = |(leaf, about)| {
        let locations = index.page_locations(leaf).ok_or_else(|| Error::unsupported("no page locations"))?;
        Ok(cut_leaf(&file, about, locations, array.len() as u32))
    };
    metadata.row_group(0).columns().iter().enumerate().map(cut).collect()
}

fn cut_leaf(file: &Bytes, about: &ColumnChunkMetaData, locations: &[PageLocation], rows: u32) -> EncodedLeaf {
    let (start, len) = about.byte_range();
    let bytes = file.slice(start as usize..(start + len) as usize);
    let page = |offset: u64, len: u32, first_row, rows| {
        let crcs = block_crcs(&[&bytes[offset as usize..][..len as usize]]);
        Page { offset, len, first_row, rows, nulls: 0, raw_len: 0, crcs }
    };
    let ends = locations.iter().skip(1).map(|next| next.first_row_index as u32).chain([rows]);
    let pages = locations.iter().zip(ends).map(|(at, end)| {
        let first_row = at.first_row_index as u32;
        page(at.offset as u64 - start, at.compressed_page_size as u32, first_row, end - first_row)
    });
    let data_offset = about.data_page_offset() as u64 - start;
    let dictionary = (data_offset > 0).then(|| page(0, data_offset as u32, 0, 0));
    EncodedLeaf {
        map: Leaf { head: dictionary, pages: pages.collect(), ..Leaf::default() },
        parts: vec![bytes.clone()],
        len,
        data_offset,
        raw_len: len,
        levels: about.num_values() as u64,
        encodings: about.encodings().collect(),
    }
}

/// Decodes `rows` of one chunk from just the pages that hold them.
pub(super) fn decode(
    data_type: &DataType,
    adopted: Option<&SchemaDescPtr>,
    leaves: &[Selected],
    rows: &Rows,
) -> Result<ArrayRef> {
    arrays::concat(&batches(data_type, adopted, leaves, rows, rows.len())?.collect::<Result<Vec<_>>>()?)
}

/// The same in pieces. A column of an `adopted` file has its own Parquet schema.
pub(super) fn batches(
    data_type: &DataType,
    adopted: Option<&SchemaDescPtr>,
    leaves: &[Selected],
    rows: &Rows,
    batch_rows: usize,
) -> Result<impl Iterator<Item = Result<ArrayRef>>> {
    let descriptor = adopted.cloned().map_or_else(|| descriptor(&schema_of(data_type)), Ok)?;
    let name = descriptor.root_schema().get_fields().first().map_or("", |column| column.name());
    let schema = Schema::new(vec![Field::new(name, data_type.clone(), true)]);
    if descriptor.num_columns() != leaves.len() || leaves.is_empty() {
        return Err(Error::corrupt("its page map does not fit the column's type"));
    }
    let levels = parquet_to_arrow_field_levels(&descriptor, ProjectionMask::all(), Some(&schema.fields))?;
    let about = FileMetaData::new(2, 0, None, None, descriptor.clone(), None);
    let chunk = Chunk { leaves, descriptor, metadata: ParquetMetaData::new(about, Vec::new()) };
    let origin = leaves[0].origin as usize;
    let relative = |range: std::ops::Range<u32>| range.start as usize - origin..range.end as usize - origin;
    let selection = RowSelection::from_consecutive_ranges(
        rows.runs().into_iter().map(relative),
        relative(rows.span()).end,
    );
    let reader =
        ParquetRecordBatchReader::try_new_with_row_groups(&levels, &chunk, batch_rows, Some(selection))?;
    Ok(reader.map(move |batch| arrays::convert(batch?.column(0), data_type)))
}

/// One chunk, presented as a row group. Pages that were not fetched have a place but no bytes.
struct Chunk<'a> {
    leaves: &'a [Selected<'a>],
    descriptor: SchemaDescPtr,
    metadata: ParquetMetaData,
}

impl Chunk<'_> {
    fn page_reader(&self, index: usize) -> Result<SerializedPageReader<Bytes>> {
        let leaf = &self.leaves[index];
        let open = |bytes: Bytes, locations| {
            let about = ColumnChunkMetaData::builder(self.descriptor.column(index))
                .set_compression(adopted::schema::codec(leaf.map.codec)?)
                .set_total_compressed_size(bytes.len() as i64)
                .build()?;
            Ok(SerializedPageReader::new(Arc::new(bytes), &about, self.num_rows(), locations)?)
        };
        // In an adopted file this may be many pages, with rows that run from one into the next.
        if let (None, [only], 1) = (&leaf.head, leaf.parts.as_slice(), leaf.map.pages.len()) {
            return open(only.verified()?.clone(), None);
        }
        let mut bytes = Vec::new();
        if let Some(dictionary) = &leaf.head {
            bytes.extend_from_slice(dictionary.verified()?);
        }
        let mut parts = leaf.parts.iter().peekable();
        let mut locations = Vec::new();
        for page in &leaf.map.pages {
            let offset = bytes.len();
            if let Some(part) = parts.next_if(|part| std::ptr::eq(part.page, page)) {
                bytes.extend_from_slice(part.verified()?);
            }
            let (compressed_page_size, first_row_index) =
                ((bytes.len() - offset) as i32, page.first_row.into());
            locations.push(PageLocation { offset: offset as i64, compressed_page_size, first_row_index });
        }
        open(bytes.into(), Some(locations))
    }
}

impl RowGroups for Chunk<'_> {
    fn num_rows(&self) -> usize {
        self.leaves[0].map.pages.last().map_or(0, |page| page.row_range().end as usize)
    }

    fn column_chunks(&self, index: usize) -> parquet::errors::Result<Box<dyn PageIterator>> {
        let reader =
            self.page_reader(index).map_err(|error| parquet::errors::ParquetError::External(error.into()))?;
        Ok(Box::new(OneChunk(Some(Box::new(reader)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = parquet::errors::Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
