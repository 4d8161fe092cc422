//! `tarsia info` and `tarsia verify`.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use tarsia::{ColumnInfo, Database, Error, ErrorKind, Snapshot};
use tarsia_sql::{DEFAULT_RETENTION, type_name};

use crate::arguments::Tables;
use crate::console::{Console, Outcome, bytes, counted, existing_database};
use crate::render::{escaped, print_batch};

fn print_rows<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> Outcome {
    let column = |index: usize| {
        (
            header[index],
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef,
        )
    };
    print_batch(RecordBatch::try_from_iter((0..N).map(column))?)
}

fn say(line: &str) -> Outcome {
    Ok(writeln!(io::stdout(), "{}", escaped(line))?)
}

fn file_bytes(table: &Snapshot, kind: Option<&str>) -> u64 {
    table.files().iter().filter(|file| kind.is_none_or(|kind| file.kind == kind)).map(|file| file.bytes).sum()
}

pub(crate) fn info(console: &Console, arguments: &Tables) -> Outcome {
    let database = existing_database(&arguments.db)?;
    if let Some(name) = &arguments.table {
        return describe(console, &database, name);
    }
    let mut rows = Vec::new();
    for name in console.call(database.table_names())? {
        let table = console.call(database.table_unchecked(&name)?.snapshot())?;
        let columns = table.schema().fields.len();
        rows.push([
            name,
            table.version().to_string(),
            table.rows().to_string(),
            columns.to_string(),
            bytes(file_bytes(&table, None)),
        ]);
    }
    print_rows(["table", "version", "rows", "columns", "bytes"], &rows)
}

fn describe(console: &Console, database: &Database, name: &str) -> Outcome {
    let handle = database.table_unchecked(name)?;
    let table = console.call(handle.snapshot())?;
    let (rows, segments) = (counted(table.rows(), "row"), counted(table.segments() as u64, "segment"));
    say(&format!("{}, version {}: {rows} in {segments}", table.name(), table.version()))?;
    let spec: Vec<_> = table.partition_by().iter().map(ToString::to_string).collect();
    if !spec.is_empty() {
        say(&format!(
            "partitioned by {}: {}",
            spec.join(", "),
            counted(table.partitions()?.num_rows() as u64, "partition")
        ))?;
    }
    if !table.cluster_by().is_empty() {
        say(&format!("clustered by {}", table.cluster_by().join(", ")))?;
    }
    table.properties().iter().try_for_each(|(name, value)| say(&format!("property {name} = {value}")))?;
    table.tags().iter().try_for_each(|(name, version)| say(&format!("tag {name} = version {version}")))?;

    let (schema, columns) = (table.schema(), console.call(table.column_info())?);
    let row = |(column, field): (&ColumnInfo, &arrow::datatypes::FieldRef)| {
        let kinds = [(column.dense, "dense"), (column.patches, "patch"), (column.constants, "constant")];
        let layers: Vec<_> = kinds
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, kind)| format!("{count} {kind}"))
            .collect();
        let size = |count| if count > 0 { bytes(count) } else { String::new() };
        let data_type = type_name(field.data_type()) + if field.is_nullable() { "" } else { " NOT NULL" };
        [column.name.clone(), data_type, size(column.base_bytes), layers.join(", "), size(column.layer_bytes)]
    };
    print_rows(
        ["column", "type", "in base files", "layers", "in sidecars"],
        &columns.iter().zip(&schema.fields).map(row).collect::<Vec<_>>(),
    )?;

    for column in &columns {
        column.pending_rows.iter().try_for_each(|&rows| {
            say(&format!("backfill of {}: {} pending", column.name, counted(rows, "row")))
        })?;
    }

    let [base, layers, deletes] =
        ["base", "layers", "deletes"].map(|kind| bytes(file_bytes(&table, Some(kind))));
    say(&format!("files: {base} base, {layers} sidecars, {deletes} deletion bitmaps"))?;
    let freed = |retain| console.call(handle.vacuum_dry_run(retain)).map(|vacuumed| bytes(vacuumed.bytes()));
    say(&format!(
        "VACUUM would free {}, or {} with RETAIN 0 HOURS",
        freed(DEFAULT_RETENTION)?,
        freed(std::time::Duration::ZERO)?
    ))
}

pub(crate) fn verify(console: &Console, arguments: &Tables) -> Outcome {
    let database = existing_database(&arguments.db)?;
    let names = match &arguments.table {
        Some(name) => vec![name.clone()],
        None => console.call(database.candidate_table_names(""))?,
    };
    let mut damaged = 0;
    for name in names {
        let table = database.table_unchecked(&name)?;
        let report = match console.call(async { Ok(table.verify().await) })? {
            Err(error) if error.kind() == ErrorKind::NotFound && arguments.table.is_none() => continue,
            report => report?,
        };
        if report.problems.is_empty() {
            let (versions, files) =
                (counted(report.versions, "version"), counted(report.files as u64, "file"));
            say(&format!("{name}: sound ({versions}, {files}, {})", bytes(report.bytes)))?;
            continue;
        }
        damaged += 1;
        report.problems.iter().try_for_each(|problem| say(&format!("{name}: {problem}")))?;
        say(&match report.last_good_version {
            Some(version) => format!("{name}: the last good version is {version}"),
            None => format!("{name}: no kept version reads whole"),
        })?;
    }
    if damaged == 0 {
        Ok(())
    } else {
        Err(Error::corrupt(format!("damage was found in {}", counted(damaged, "table"))).into())
    }
}
