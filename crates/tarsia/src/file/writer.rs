//! Writing one Parquet file, with its row groups encoded on all cores.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::SchemaDescPtr;

use super::chunk::EncodedChunk;
use super::map::{self, ColumnMap};
use super::{Kind, Staging, direct, frame, stock};
use crate::format::{FileRef, Slice, Stats};
use crate::store::{Sink, Store};
use crate::task::{self, Task};
use crate::{Result, arrays};

/// A column's part of a row group that is worth a read.
const CHUNK_BYTES: usize = 16 << 10;
/// Less than this is encoded sooner than it is handed to another thread.
const TASK_BYTES: usize = 256 << 10;

/// Per column, the arrays that make up its part of a row group.
type Pieces = Vec<Vec<ArrayRef>>;

enum Encoding {
    Done(Vec<EncodedChunk>),
    Running(Vec<Task<Vec<EncodedChunk>>>),
}

impl Encoding {
    async fn chunks(self) -> Result<Vec<EncodedChunk>> {
        Ok(match self {
            Self::Done(chunks) => chunks,
            Self::Running(tasks) => {
                futures::future::try_join_all(tasks).await?.into_iter().flatten().collect()
            }
        })
    }
}

pub(crate) struct FileWriter {
    path: Arc<str>,
    sink: Box<dyn Sink>,
    schema: Schema,
    descriptor: SchemaDescPtr,
    group_rows: usize,
    group_bytes: usize,
    stripe_groups: usize,
    pending: Pieces,
    pending_rows: usize,
    pending_bytes: usize,
    encoding: VecDeque<Encoding>,
    /// Bytes that have their place in the file, and go out with the next write.
    unsent: Vec<Bytes>,
    offset: u64,
    frame: crc32fast::Hasher,
    columns: Vec<ColumnMap>,
    groups: Vec<RowGroupMetaData>,
    rows: u32,
    decoded_bytes: u64,
}

/// A finished file.
pub(crate) struct Written {
    pub file: FileRef,
    columns: Vec<ColumnMap>,
}

impl FileWriter {
    /// Starts a file whose columns have these names and stored types.
    pub async fn create(staging: &Staging, kind: Kind, fields: Vec<Field>) -> Result<Self> {
        let schema = Schema::new(fields);
        let descriptor = stock::descriptor(&schema)?;
        let (path, sink) = staging.create(kind).await?;
        let empty_map = |field: &Arc<Field>| ColumnMap {
            data_type: field.data_type().clone(),
            chunks: Vec::new(),
            schema: None,
        };
        let mut writer = Self {
            path,
            sink,
            descriptor,
            group_rows: staging.store.options.group_rows.max(1) as usize,
            group_bytes: group_bytes(&staging.store, schema.fields.len()),
            stripe_groups: staging.store.stripe_groups(),
            pending: vec![Vec::new(); schema.fields.len()],
            pending_rows: 0,
            pending_bytes: 0,
            encoding: VecDeque::new(),
            unsent: Vec::new(),
            offset: 0,
            frame: crc32fast::Hasher::new(),
            columns: schema.fields.iter().map(empty_map).collect(),
            groups: Vec::new(),
            rows: 0,
            decoded_bytes: 0,
            schema,
        };
        writer.place(Bytes::from_static(b"PAR1"));
        Ok(writer)
    }

    /// About the most that a writer holds: the row group being filled, and those being encoded.
    pub fn most_held_bytes(store: &Store) -> usize {
        (queued_groups(store.stripe_groups()) + 1) * store.options.group_bytes()
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.decoded_bytes
    }

    /// Appends rows. The arrays have the file's types, and one length.
    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let (mut start, len) = (0, columns.first().map_or(0, |column| column.len()));
        while start < len {
            let room = (self.group_rows - self.pending_rows).min(len - start);
            let bytes_of_first = |rows| arrays::bytes_of_all(columns, start..start + rows);
            let rows = arrays::rows_that_fit(room, self.group_bytes, bytes_of_first);
            let bytes = bytes_of_first(rows);
            if self.pending_bytes + bytes > self.group_bytes {
                self.end_group().await?;
            }
            self.pending
                .iter_mut()
                .zip(columns)
                .for_each(|(pieces, column)| pieces.push(column.slice(start, rows)));
            self.pending_rows += rows;
            self.pending_bytes += bytes;
            self.rows += rows as u32;
            self.decoded_bytes += bytes as u64;
            start += rows;
            if self.pending_rows == self.group_rows {
                self.end_group().await?;
            }
        }
        Ok(())
    }

    /// Makes the next row start a row group.
    pub async fn end_group(&mut self) -> Result<()> {
        if self.pending_rows > 0 {
            let pieces = std::mem::replace(&mut self.pending, vec![Vec::new(); self.columns.len()]);
            self.encoding.push_back(encode(pieces, self.pending_bytes)?);
            (self.pending_rows, self.pending_bytes) = (0, 0);
        }
        while self.encoding.len() > queued_groups(self.stripe_groups) {
            self.place_next_stripe().await?;
            self.sink.write(std::mem::take(&mut self.unsent)).await?;
        }
        Ok(())
    }

    /// Writes the rest, the page map and the footer, and makes the file durable.
    pub async fn finish(self) -> Result<Written> {
        self.close().await?.await
    }

    /// Writes the rest. What it returns makes the file durable, and holds no rows.
    pub async fn close(mut self) -> Result<impl Future<Output = Result<Written>> + use<>> {
        self.end_group().await?;
        while !self.encoding.is_empty() {
            self.place_next_stripe().await?;
            if !self.encoding.is_empty() {
                self.sink.write(std::mem::take(&mut self.unsent)).await?;
            }
        }
        let page_map = map::write(&self.columns)?;
        let map = (self.offset, page_map.len() as u64);
        self.place(page_map.into());

        let arrow_schema = KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&self.schema));
        let created_by = concat!("tarsia version ", env!("CARGO_PKG_VERSION")).to_owned();
        let descriptor = self.descriptor.clone();
        let about = FileMetaData::new(
            2,
            self.rows.into(),
            Some(created_by),
            Some(vec![arrow_schema]),
            descriptor,
            None,
        );
        let mut footer = Vec::new();
        ParquetMetaDataWriter::new(
            &mut footer,
            &ParquetMetaData::new(about, std::mem::take(&mut self.groups)),
        )
        .finish()?;
        self.place(footer.into());

        self.sink.write(self.unsent).await?;
        let frame = Some(self.frame.finalize());
        let file = FileRef { path: self.path, size: self.offset, map, map_file: None, frame };
        let (sink, columns) = (self.sink, self.columns);
        Ok(async move { sink.finish().await.map(|()| Written { file, columns }) })
    }

    fn place(&mut self, bytes: Bytes) {
        self.place_among(bytes, &[]);
    }

    fn place_among(&mut self, bytes: Bytes, pages: &[Range<u64>]) {
        frame::add(&mut self.frame, self.offset, &bytes, pages);
        self.offset += bytes.len() as u64;
        self.unsent.push(bytes);
    }

    async fn place_next_stripe(&mut self) -> Result<()> {
        let mut stripe = Vec::with_capacity(self.stripe_groups);
        for group in self.encoding.drain(..self.stripe_groups.min(self.encoding.len())) {
            let chunks = group.chunks().await?;
            let rows = chunks.first().map_or(0, |chunk| chunk.map.rows);
            stripe.push((rows, chunks.into_iter(), Vec::with_capacity(self.descriptor.num_columns())));
        }
        for column in 0..self.columns.len() {
            for (_, chunks, footer) in &mut stripe {
                chunks.next().map_or(Ok(()), |chunk| self.place_chunk(column, chunk, footer))?;
            }
        }
        for (rows, _, footer) in stripe {
            let bytes = footer.iter().map(ColumnChunkMetaData::uncompressed_size).sum();
            let group = RowGroupMetaData::builder(self.descriptor.clone()).set_num_rows(rows.into());
            self.groups.push(group.set_total_byte_size(bytes).set_column_metadata(footer).build()?);
        }
        Ok(())
    }

    fn place_chunk(
        &mut self,
        column: usize,
        chunk: EncodedChunk,
        footer: &mut Vec<ColumnChunkMetaData>,
    ) -> Result<()> {
        let compression = chunk.compression();
        let mut map = chunk.map;
        map.first_row = self.columns[column].rows();
        for mut leaf in chunk.leaves {
            let padding = self.offset.next_multiple_of(direct::ALIGNMENT) - self.offset;
            self.place(Bytes::from_static(&[0; direct::ALIGNMENT as usize][..padding as usize]));
            let start = self.offset;
            leaf.map.head.iter_mut().chain(&mut leaf.map.pages).for_each(|page| page.offset += start);
            let mut pages: Vec<_> = frame::pages_of(&leaf.map).collect();
            pages.sort_by_key(|page| page.start);
            leaf.parts.into_iter().for_each(|part| self.place_among(part, &pages));
            map.leaves.push(leaf.map);
            let about = ColumnChunkMetaData::builder(self.descriptor.column(footer.len()))
                .set_encodings(leaf.encodings)
                .set_compression(compression)
                .set_num_values(leaf.levels as i64)
                .set_total_compressed_size(leaf.len as i64)
                .set_total_uncompressed_size(leaf.raw_len as i64)
                .set_dictionary_page_offset((leaf.data_offset > 0).then_some(start as i64))
                .set_data_page_offset((start + leaf.data_offset) as i64);
            footer.push(about.build()?);
        }
        self.columns[column].chunks.push(map);
        Ok(())
    }
}

fn queued_groups(stripe_groups: usize) -> usize {
    task::cores().min(4).max(stripe_groups)
}

/// With thousands of columns, each chunk would be too small to be worth a read. Stripes see to that too.
fn group_bytes(store: &Store, columns: usize) -> usize {
    let usual = store.options.group_bytes();
    if store.stripe_groups() > 1 { usual } else { (columns * CHUNK_BYTES).clamp(usual, 4 * usual) }
}

/// Starts on a row group, its columns spread over several tasks.
fn encode(mut pieces: Pieces, bytes: usize) -> Result<Encoding> {
    fn encode_all(pieces: &[Vec<ArrayRef>]) -> Result<Vec<EncodedChunk>> {
        pieces.iter().map(|column| EncodedChunk::new(&arrays::concat(column)?)).collect()
    }
    if bytes < TASK_BYTES {
        return encode_all(&pieces).map(Encoding::Done);
    }
    let columns_per_task = pieces.len().div_ceil((bytes / TASK_BYTES).min(2 * task::cores()));
    let mut tasks = Vec::new();
    while !pieces.is_empty() {
        let share: Pieces = pieces.drain(..columns_per_task.min(pieces.len())).collect();
        tasks.push(task::spawn(async move { encode_all(&share) }));
    }
    Ok(Encoding::Running(tasks))
}

impl Written {
    /// The bounds of each whole column.
    pub fn stats(&self) -> impl Iterator<Item = Stats> {
        self.columns.iter().map(|column| column.stats(0..column.rows()))
    }

    pub fn slice(&self, column: usize, rows: Range<u32>) -> Slice {
        let map = &self.columns[column];
        Slice {
            file: self.file.clone(),
            column: column as u32,
            start: rows.start,
            rows: rows.len() as u32,
            bytes: map.stored_bytes(rows.clone()),
            bounds: map.stats(rows).to_text().into(),
        }
    }
}
