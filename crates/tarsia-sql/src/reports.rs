//! What the engine says about a table or a write, as rows.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ListBuilder, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray, UInt64Array,
};
use tarsia::{Commit, Estimate, HistoryEntry, Result, Snapshot, Vacuumed};

pub(crate) fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

pub(crate) fn numbers(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

fn lists<'a>(values: impl IntoIterator<Item = &'a Vec<String>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    values.into_iter().for_each(|list| lists.append_value(list.iter().map(Some)));
    Arc::new(lists.finish())
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

pub(crate) fn history(entries: &[HistoryEntry]) -> Result<RecordBatch> {
    let times = TimestampMicrosecondArray::from_iter_values(entries.iter().map(|entry| entry.time))
        .with_timezone("UTC");
    batch([
        ("version", numbers(entries.iter().map(|entry| entry.version))),
        ("time", Arc::new(times)),
        ("operation", texts(entries.iter().map(|entry| Some(&entry.operation)))),
        (
            "statement",
            texts(entries.iter().map(|entry| entry.statement.as_ref().filter(|text| !text.is_empty()))),
        ),
        ("columns", lists(entries.iter().map(|entry| &entry.columns))),
        ("rows", numbers(entries.iter().map(|entry| entry.rows))),
        ("bytes", numbers(entries.iter().map(|entry| entry.bytes))),
    ])
}

pub(crate) fn files(table: &Snapshot) -> Result<RecordBatch> {
    let files = table.files()?;
    batch([
        ("path", texts(files.iter().map(|file| Some(&file.path)))),
        ("kind", texts(files.iter().map(|file| Some(&file.kind)))),
        ("bytes", numbers(files.iter().map(|file| file.bytes))),
        ("segments", numbers(files.iter().map(|file| file.segments.len() as u64))),
        ("columns", lists(files.iter().map(|file| &file.columns))),
    ])
}

pub(crate) fn vacuumed(vacuumed: &Vacuumed) -> Result<RecordBatch> {
    batch([
        ("version", numbers([vacuumed.version])),
        ("oldest_version", numbers([vacuumed.oldest_version])),
        ("files", numbers([vacuumed.files.len() as u64])),
        ("bytes", numbers([vacuumed.bytes()])),
    ])
}

pub(crate) fn written(commit: &Commit) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("version", numbers([commit.version])),
        ("rows_matched", numbers([commit.rows_matched])),
        ("rows_changed", numbers([commit.rows_changed])),
        ("rows_unmatched", numbers([commit.rows_unmatched])),
        ("columns", lists([&commit.columns])),
        ("bytes_written", numbers([commit.bytes_written])),
    ])?)
}

/// One row for each scan of a table.
pub(crate) fn estimates(scans: &[(String, Estimate)]) -> Result<RecordBatch> {
    let column = |of: fn(&Estimate) -> u64| numbers(scans.iter().map(|(_, estimate)| of(estimate)));
    Ok(RecordBatch::try_from_iter([
        ("table", texts(scans.iter().map(|(table, _)| Some(table)))),
        ("partitions", column(|estimate| estimate.partitions as u64)),
        ("files", column(|estimate| estimate.files as u64)),
        ("rows", column(|estimate| estimate.rows)),
        ("bytes", column(|estimate| estimate.bytes)),
    ])?)
}
