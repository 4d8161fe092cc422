//! A table's columns, layers and bytes, drawn as text.

use std::time::Duration;

use tarsia::{ColumnInfo, Result, Snapshot, Table};
use tarsia_sql::{DEFAULT_RETENTION, type_name};

use crate::grid::Grid;
use crate::text::{bytes, counted, escaped};

const BAR_WIDTH: u64 = 16;
const LEGEND: &str = "█ base files   ▓ dense layers   ░ patches";

/// What `tarsia info` prints for a version of a table, as lines for a fixed-width font.
///
/// With `most_columns`, a wider table shows that many: those with layers first. It reads the page
/// map of each base file and lists the table's folders. The bytes at the end are the whole table's.
pub async fn describe(table: &Table, version: &Snapshot, most_columns: Option<usize>) -> Result<String> {
    let columns = version.column_info().await?;
    let lines = |lines: Vec<String>| lines.iter().map(|line| escaped(line) + "\n").collect::<String>();
    let mut out = lines(heading(version)?) + &layers(version, &columns, most_columns.unwrap_or(usize::MAX));

    let pending = |column: &ColumnInfo| {
        Some(format!("backfill of {}: {} pending", column.name, counted(column.pending_rows?, "row")))
    };
    out += &lines(columns.iter().filter_map(pending).collect());
    let usage = table.byte_usage().await?;
    let [live, shared, history, tagged] = [usage.live, usage.shared, usage.history, usage.tagged].map(bytes);
    out += &format!("bytes: {live} live, {shared} shared, {history} history-only, {tagged} held by tags\n");
    let soon = bytes(table.vacuum_dry_run(DEFAULT_RETENTION).await?.bytes());
    let at_most = bytes(table.vacuum_dry_run(Duration::ZERO).await?.bytes());
    Ok(out + &format!("VACUUM would free {soon}, or {at_most} with RETAIN 0 HOURS\n"))
}

fn heading(table: &Snapshot) -> Result<Vec<String>> {
    let (rows, segments) = (counted(table.rows(), "row"), counted(table.segments() as u64, "segment"));
    let mut lines = vec![format!("{}, version {}: {rows} in {segments}", table.name(), table.version())];
    let spec: Vec<_> = table.partition_by().iter().map(ToString::to_string).collect();
    if !spec.is_empty() {
        let partitions = counted(table.partitions()?.num_rows() as u64, "partition");
        lines.push(format!("partitioned by {}: {partitions}", spec.join(", ")));
    }
    if !table.cluster_by().is_empty() {
        lines.push(format!("clustered by {}", table.cluster_by().join(", ")));
    }
    lines.extend(table.properties().iter().map(|(name, value)| format!("property {name} = {value}")));
    lines.extend(table.tags().iter().map(|(name, version)| format!("tag {name} = version {version}")));
    Ok(lines)
}

fn total(column: &ColumnInfo) -> u64 {
    column.base_bytes + column.layer_bytes
}

/// Each kind of file has a stretch as long as its bytes, and at least one mark.
fn bar(column: &ColumnInfo, largest: u64) -> String {
    let parts =
        [("█", column.base_bytes), ("▓", column.layer_bytes - column.patch_bytes), ("░", column.patch_bytes)];
    parts.map(|(mark, size)| mark.repeat((size * BAR_WIDTH).div_ceil(largest.max(1)) as usize)).concat()
}

fn stack(column: &ColumnInfo) -> String {
    let patches = if column.patches == 1 { "patch" } else { "patches" };
    let layers = [(column.constants, "constant"), (column.dense, "dense"), (column.patches, patches)];
    let layers = layers.iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{count} {kind}"));
    (column.base_bytes > 0).then(|| "base".into()).into_iter().chain(layers).collect::<Vec<_>>().join(" + ")
}

fn layers(table: &Snapshot, columns: &[ColumnInfo], most: usize) -> String {
    let mut shown: Vec<_> = (0..columns.len()).collect();
    shown.sort_by_key(|&index| columns[index].depth == 0);
    shown.truncate(most);
    shown.sort_unstable();

    let (schema, largest) = (table.schema(), columns.iter().map(total).max().unwrap_or_default());
    let mut grid =
        Grid::new([("column", false), ("type", false), ("bytes", true), ("", false), ("layers", false)]);
    for &index in &shown {
        let (column, field) = (&columns[index], schema.field(index));
        let data_type = type_name(field.data_type()) + if field.is_nullable() { "" } else { " NOT NULL" };
        grid.push([
            column.name.clone(),
            data_type,
            bytes(total(column)),
            bar(column, largest),
            stack(column),
        ]);
    }
    let left_out = (shown.len() < columns.len())
        .then(|| format!("{} of {} columns shown\n", shown.len(), columns.len()));
    format!("{}{}{LEGEND}\n", grid.draw(None), left_out.unwrap_or_default())
}
