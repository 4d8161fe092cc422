//! Describing a table: its history, files, columns and partitions.

mod usage;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array, new_empty_array};
use arrow::datatypes::{DataType, Field, Schema};
use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt};
pub use usage::ByteUsage;
pub use verify::Verification;

use crate::file::Files;
use crate::format::{Layer, Segment};
use crate::partition::{Partitioning, instant_type};
use crate::{PartitionBy, Result, Snapshot, Table, arrays, log};

/// One version in a table's history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The version's number.
    pub version: u64,
    /// When it was committed, in microseconds since 1970.
    pub time: i64,
    /// What made it, such as `APPEND` or `UPDATE`.
    pub operation: String,
    /// The start of the SQL statement, if there was one.
    pub statement: Option<String>,
    /// The columns that updates set.
    pub columns: Vec<String>,
    /// Rows inserted, updated or deleted.
    pub rows: u64,
    /// Bytes written.
    pub bytes: u64,
}

/// A file of a table version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileInfo {
    /// Relative to the table's folder.
    pub path: String,
    /// `base`, `layers`, `deletes`, `moves`, `maps` or `adopted`.
    pub kind: String,
    /// The file's size.
    pub bytes: u64,
    /// The segments that use it.
    pub segments: Vec<u32>,
    /// For a sidecar, the columns that it supplies.
    pub columns: Vec<String>,
}

/// Where one column's values lie, summed over segments.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ColumnInfo {
    /// The column's name.
    pub name: String,
    /// Its bytes in base files, where no layer hides them all.
    pub base_bytes: u64,
    /// Its dense layers.
    pub dense: usize,
    /// Its patches.
    pub patches: usize,
    /// Its constant layers.
    pub constants: usize,
    /// The bytes of its dense layers and patches.
    pub layer_bytes: u64,
    /// The bytes of its patches alone.
    pub patch_bytes: u64,
    /// The most layers that any segment has.
    pub depth: usize,
    /// The rows that its backfill has still to do, if it has one.
    pub pending_rows: Option<u64>,
}

impl Table {
    /// The name of the table's folder in its database.
    pub fn folder(&self) -> &str {
        &self.store.folder
    }

    /// The versions since the oldest that vacuum kept, oldest first.
    pub async fn history(&self) -> Result<Vec<HistoryEntry>> {
        let latest = self.existing().await?;
        let records = futures::stream::iter(latest.oldest..=latest.version)
            .map(|version| log::read_record(&self.store, version));
        let records: Vec<_> = records.buffered(self.store.read_ahead()).boxed().try_collect().await?;
        let entries = records.into_iter().flatten().map(|(record, record_bytes)| HistoryEntry {
            version: record.version,
            time: record.time,
            operation: record.operation.clone(),
            statement: record.statement.clone(),
            columns: record.columns.clone(),
            rows: record.rows,
            bytes: record.bytes.saturating_add(record_bytes as u64),
        });
        Ok(entries.collect())
    }
}

impl Snapshot {
    /// The number of segments.
    pub fn segments(&self) -> usize {
        self.state.segments.len()
    }

    /// The data files that this version needs, by path.
    pub fn files(&self) -> Result<Vec<FileInfo>> {
        let mut files = BTreeMap::new();
        for (path, bytes) in self.state.files()? {
            let kind =
                path.split('/').next().filter(|folder| !folder.is_empty()).unwrap_or("adopted").to_owned();
            files.entry(path).or_insert_with(|| FileInfo {
                path: path.to_string(),
                kind,
                bytes,
                segments: vec![],
                columns: vec![],
            });
        }
        let mut supplied = HashSet::default();
        for segment in self.state.segments.all()? {
            for (path, _) in segment.files() {
                let users = files.get_mut(path).map(|file| &mut file.segments);
                users
                    .into_iter()
                    .filter(|users| users.last() != Some(&segment.id))
                    .for_each(|users| users.push(segment.id));
            }
            for (&field, stack) in &segment.layers {
                for (path, _) in
                    stack.iter().filter_map(Layer::file).filter(|(path, _)| supplied.insert((*path, field)))
                {
                    let name = self.state.schema().by_id(field).map(|field| field.name.clone());
                    files.get_mut(path).into_iter().for_each(|file| file.columns.extend(name.clone()));
                }
            }
        }
        Ok(files.into_values().collect())
    }

    /// Each column's layers and bytes. It reads the page map of every base file.
    pub async fn column_info(&self) -> Result<Vec<ColumnInfo>> {
        match self.measure_columns().await {
            Err(error) => self.clone().explain(error).await,
            measured => measured,
        }
    }

    async fn measure_columns(&self) -> Result<Vec<ColumnInfo>> {
        let fields = self.state.schema().fields();
        let mut columns: Vec<_> = fields
            .iter()
            .map(|field| ColumnInfo { name: field.name.clone(), ..ColumnInfo::default() })
            .collect();
        for info in &mut columns {
            info.pending_rows = self.pending_rows(&info.name).await?;
        }
        let files = Files::new(&self.store);
        for segment in self.state.segments.all()? {
            let mut keep_open = None;
            for (field, info) in fields.iter().zip(&mut columns) {
                let stack = segment.stack(field.id);
                info.depth = info.depth.max(stack.len());
                for layer in stack {
                    info.layer_bytes += layer.slice().map_or(0, |slice| slice.bytes);
                    match layer {
                        Layer::Dense(_) => info.dense += 1,
                        Layer::Patch(slice) => {
                            info.patches += 1;
                            info.patch_bytes += slice.bytes;
                        }
                        Layer::Constant(_) => info.constants += 1,
                    }
                }
                if let Some(index) = segment.base_column(field.id) {
                    let column = keep_open.insert(files.column(&segment.base, index, 0).await?);
                    info.base_bytes += column.stored_bytes(0..segment.rows);
                }
            }
        }
        Ok(columns)
    }

    /// One row for each partition: its values, then its `rows`, `segments` and `bytes`.
    /// A time partition's value is its `_PARTITIONTIME`.
    pub fn partitions(&self) -> Result<RecordBatch> {
        let (mut groups, mut by_value) = (Vec::<Vec<&Arc<Segment>>>::new(), HashMap::default());
        for segment in self.state.segments.all()? {
            let index = *by_value.entry(&segment.partition).or_insert(groups.len());
            groups.resize(groups.len().max(index + 1), Vec::new());
            groups[index].push(segment);
        }
        let (partitioning, mut fields, mut columns) =
            (Partitioning::new(&self.state.definition)?, Vec::new(), Vec::new());
        for (index, part) in self.partition_by().into_iter().enumerate() {
            let (field, by_value) = match part {
                PartitionBy::Value(name) => {
                    (Field::new(&name, self.state.field(&name)?.stored_type(), true), true)
                }
                _ => (Field::new(crate::PARTITION_TIME, instant_type(), true), false),
            };
            let value = |group: &Vec<&Arc<Segment>>| match by_value {
                true => group[0].partition[index].to_array(field.data_type()),
                false => partitioning.time(&group[0].partition),
            };
            let values = [Ok(new_empty_array(field.data_type()))].into_iter().chain(groups.iter().map(value));
            columns.push(arrays::concat(&values.collect::<Result<Vec<_>>>()?)?);
            fields.push(field);
        }
        type Measure<'a> = &'a dyn Fn(&Segment) -> u64;
        let measures: [(&str, Measure); 3] = [
            ("rows", &|segment| segment.live_rows().into()),
            ("segments", &|_| 1),
            ("bytes", &Segment::bytes),
        ];
        for (name, measure) in measures {
            let totals = groups.iter().map(|group| group.iter().map(|segment| measure(segment)).sum());
            columns.push(Arc::new(UInt64Array::from_iter_values(totals)) as ArrayRef);
            fields.push(Field::new(name, DataType::UInt64, false));
        }
        arrays::batch(&Arc::new(Schema::new(fields)), columns, groups.len())
    }
}
