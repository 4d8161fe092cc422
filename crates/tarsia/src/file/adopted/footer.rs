//! A file to adopt: the columns that its footer declares, and the page map made for them.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, TimeUnit};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::{SchemaDescPtr, TypePtr};

use super::schema::{self, TAIL_BYTES};
use super::survey::Survey;
use crate::file::map::{self, ColumnMap};
use crate::file::{Kind, Staging, frame};
use crate::format::{FileRef, Stats};
use crate::store::{Source, Storage, read_one};
use crate::{Error, Result, int96, task};

/// A segment counts its rows in 32 bits, with room to spare.
const MAX_ROWS: u32 = 1 << 31;

/// An open Parquet file of another writer.
pub(crate) struct Foreign {
    path: Arc<str>,
    size: u64,
    source: Arc<dyn Source>,
    metadata: ParquetMetaData,
    /// The index and the rows of each row group that has any.
    groups: Vec<(usize, Range<u32>)>,
    /// The leaves of each top-level column.
    leaves: Vec<Range<usize>>,
    pub fields: Fields,
}

impl Foreign {
    pub async fn open(storage: &dyn Storage, path: &Arc<str>, size: u64) -> Result<Self> {
        let source = storage.open(path, size).await?;
        let metadata = read_footer(&*source, size).await?;
        let (about, descriptor) = (metadata.file_metadata(), metadata.file_metadata().schema_descr());
        let fields = parquet_to_arrow_schema(descriptor, about.key_value_metadata())?.fields;
        let columns = descriptor.root_schema().get_fields();
        if fields.len() != columns.len() || columns.is_empty() {
            return Err(Error::unsupported("a table cannot hold a group without columns"));
        }
        let roots: Vec<_> =
            (0..descriptor.num_columns()).map(|leaf| descriptor.get_column_root_idx(leaf)).collect();
        let first_leaf = |column| roots.partition_point(|&root| root < column);
        let leaves = (0..columns.len()).map(|column| first_leaf(column)..first_leaf(column + 1)).collect();

        // The footer's own total is zero from some writers.
        let (mut groups, mut start) = (Vec::new(), 0);
        for (index, group) in
            metadata.row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() != 0)
        {
            let rows = u32::try_from(group.num_rows()).ok().filter(|&rows| rows <= MAX_ROWS - start);
            let rows =
                rows.ok_or_else(|| Error::unsupported(format!("a file has at most {MAX_ROWS} rows")))?;
            if group.num_columns() != roots.len() {
                return Err(Error::corrupt("a row group does not fit the schema"));
            }
            groups.push((index, start..start + rows));
            start += rows;
        }
        Ok(Self { path: path.clone(), size, source, metadata, groups, leaves, fields })
    }

    pub fn rows(&self) -> u32 {
        self.groups.last().map_or(0, |(_, rows)| rows.end)
    }

    fn stored(&self, column: usize) -> &TypePtr {
        &self.metadata.file_metadata().schema_descr().root_schema().get_fields()[column]
    }

    /// `read_as`, with microseconds for the column's INT96 values, if it has any.
    pub fn in_micros(&self, column: usize, read_as: &DataType) -> Option<DataType> {
        int96::in_unit(read_as, self.stored(column), TimeUnit::Microsecond)
    }

    /// Whether the column has INT96 values that need microseconds.
    pub async fn overflows(&self, column: usize, read_as: &DataType) -> Result<bool> {
        let Some(in_seconds) = int96::in_unit(read_as, self.stored(column), TimeUnit::Second) else {
            return Ok(false);
        };
        let (schema, mut overflows) = (schema::alone(self.stored(column))?, false);
        for group in 0..self.groups.len() {
            let survey = self.survey(column, group, &schema, &in_seconds);
            survey.run(|seconds| overflows |= int96::overflows(seconds)).await?;
        }
        Ok(overflows)
    }

    fn survey(&self, column: usize, group: usize, schema: &SchemaDescPtr, data_type: &DataType) -> Survey {
        let (index, rows) = self.groups[group].clone();
        Survey {
            source: self.source.clone(),
            file_size: self.size,
            schema: schema.clone(),
            data_type: data_type.clone(),
            rows,
            leaves: self.metadata.row_group(index).columns()[self.leaves[column].clone()].to_vec(),
        }
    }

    /// Writes a page map whose entries are these columns, read as these stored types. Returns the
    /// file as a segment names it, and the bounds of each entry.
    pub async fn map(
        &self,
        staging: &Staging,
        columns: &[(usize, DataType)],
    ) -> Result<(FileRef, Vec<Stats>)> {
        let schemas = columns.iter().map(|(column, _)| schema::alone(self.stored(*column)));
        let schemas = schemas.collect::<Result<Vec<_>>>()?;
        let empty = |((_, data_type), schema): (&(usize, DataType), &SchemaDescPtr)| ColumnMap {
            data_type: data_type.clone(),
            chunks: Vec::new(),
            schema: Some(schema.clone()),
        };
        let mut maps: Vec<_> = columns.iter().zip(&schemas).map(empty).collect();
        let work = stream::iter(0..self.groups.len() * columns.len()).map(Ok);
        let chunks = task::map_ordered(work, staging.store.read_ahead(), |index| {
            let (group, entry) = (index / columns.len(), index % columns.len());
            let (column, data_type) = &columns[entry];
            let survey = self.survey(*column, group, &schemas[entry], data_type);
            let subject = format!("column {:?}", self.fields[*column].name());
            async move { Ok((entry, survey.run(|_| {}).await.map_err(|error| error.context(subject))?)) }
        });
        let mut chunks = chunks.boxed();
        while let Some((entry, chunk)) = chunks.try_next().await? {
            maps[entry].chunks.push(chunk);
        }

        let pages = maps.iter().flat_map(frame::all_pages_of).collect();
        let frame = Some(frame::read(&*self.source, self.size, pages).await?);
        let page_map = map::write(&maps)?;
        let (map, (map_file, mut sink)) = ((0, page_map.len() as u64), staging.create(Kind::PageMap).await?);
        sink.write(vec![page_map.into()]).await?;
        sink.finish().await?;
        let file = FileRef { path: self.path.clone(), size: self.size, map, map_file: Some(map_file), frame };
        Ok((file, maps.iter().map(|map| map.stats(0..map.rows())).collect()))
    }
}

async fn read_footer(source: &dyn Source, size: u64) -> Result<ParquetMetaData> {
    let not_parquet = || Error::invalid("it is not a Parquet file, or is cut short");
    let end = size.checked_sub(TAIL_BYTES as u64).ok_or_else(not_parquet)?;
    let len = match read_one(source, end..size).await?.split_first_chunk() {
        Some((len, b"PAR1")) => u32::from_le_bytes(*len),
        Some((_, b"PARE")) => return Err(Error::unsupported("it is encrypted")),
        _ => return Err(not_parquet()),
    };
    let start = end.checked_sub(len.into()).filter(|_| len > 0).ok_or_else(not_parquet)?;
    Ok(ParquetMetaDataReader::decode_metadata(&read_one(source, start..end).await?)?)
}
