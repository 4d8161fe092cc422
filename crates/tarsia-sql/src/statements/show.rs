//! SHOW, DESCRIBE, and the table functions that describe a table.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, ListBuilder, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
    UInt64Array,
};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use tarsia::{HistoryEntry, PartitionBy, Result, Snapshot, Vacuumed};

use super::create::COMMENT;
use crate::bind::Binder;
use crate::bind::generated::current_text;
use crate::session::Temporary;
use crate::syntax::{Show, parse_query};
use crate::{quote_name, type_name};

fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn numbers(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

fn lists<'a>(values: impl IntoIterator<Item = &'a Vec<String>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    values.into_iter().for_each(|list| lists.append_value(list.iter().map(Some)));
    Arc::new(lists.finish())
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

pub(crate) fn column_names(table: &Snapshot) -> Vec<String> {
    table.schema().fields.iter().map(|field| field.name().clone()).collect()
}

/// The columns that take values, which generated ones do not.
pub(super) fn writable_names(table: &Snapshot) -> Vec<String> {
    column_names(table).into_iter().filter(|name| table.generation(name).is_none()).collect()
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

pub(super) fn vacuumed(vacuumed: &Vacuumed) -> Result<RecordBatch> {
    batch([
        ("version", numbers([vacuumed.version])),
        ("oldest_version", numbers([vacuumed.oldest_version])),
        ("files", numbers([vacuumed.files.len() as u64])),
        ("bytes", numbers([vacuumed.bytes()])),
    ])
}

impl Binder<'_> {
    pub(super) async fn show(&self, what: &Show) -> Result<RecordBatch> {
        match what {
            Show::Tables => batch([("name", texts(self.session.table_names().await?.iter().map(Some)))]),
            Show::Columns(name) => self.describe(name).await,
            Show::Create(name) => {
                batch([("statement", texts([Some(create_statement(&self.snapshot(name).await?)?)]))])
            }
            Show::Partitions(name) => {
                let (table, partitions) = self
                    .snapshot(name)
                    .await
                    .and_then(|table| Ok((table.partition_by(), table.partitions()?)))?;
                if table.is_empty() {
                    return Err(tarsia::Error::invalid(format!("table {name:?} is not partitioned")));
                }
                let keys = partitions.columns()[..table.len()]
                    .iter()
                    .map(|values| arrow::compute::SortColumn { values: values.clone(), options: None });
                let order = arrow::compute::lexsort_to_indices(&keys.collect::<Vec<_>>(), None)?;
                Ok(arrow::compute::take_record_batch(&partitions, &order)?)
            }
            Show::Tags(name) => {
                let table = self.snapshot(name).await?;
                batch([
                    ("tag", texts(table.tags().keys().map(Some))),
                    ("version", numbers(table.tags().values().copied())),
                ])
            }
        }
    }

    async fn describe(&self, name: &str) -> Result<RecordBatch> {
        let (schema, table) = match self.session.temporary(name) {
            Some(Temporary::View(_) | Temporary::Data(_)) => (
                self.bind(parse_query(&format!("SELECT * FROM {}", quote_name(name)))?)
                    .await?
                    .plan
                    .schema()
                    .inner()
                    .clone(),
                None,
            ),
            _ => self.snapshot(name).await.map(|table| (table.schema(), Some(table)))?,
        };
        let defaults = schema
            .fields
            .iter()
            .map(|field| table.as_ref().map_or(Ok(None), |table| default_text(table, field)));
        batch([
            ("name", texts(schema.fields.iter().map(|field| Some(field.name())))),
            ("type", texts(schema.fields.iter().map(|field| Some(type_name(field.data_type()))))),
            (
                "nullable",
                Arc::new(
                    schema.fields.iter().map(|field| Some(field.is_nullable())).collect::<BooleanArray>(),
                ),
            ),
            ("default", texts(defaults.collect::<Result<Vec<_>>>()?)),
            (
                "generated",
                texts(
                    schema.fields.iter().map(|field| {
                        table.as_ref()?.generation(field.name()).as_ref().map(current_text)?.ok()
                    }),
                ),
            ),
            ("comment", texts(schema.fields.iter().map(|field| field.metadata().get(COMMENT)))),
        ])
    }
}

fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn default_text(table: &Snapshot, field: &Field) -> Result<Option<String>> {
    table.default_value(field.name())?.map(|value| literal_text(&value, 0)).transpose()
}

/// A value as SQL that an assignment turns back into it.
fn literal_text(values: &ArrayRef, row: usize) -> Result<String> {
    use arrow::array::AsArray;
    if values.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
        return Ok("NULL".into());
    }
    let list = |items: ArrayRef| {
        Ok(format!(
            "[{}]",
            (0..items.len()).map(|item| literal_text(&items, item)).collect::<Result<Vec<_>>>()?.join(", ")
        ))
    };
    let text = array_value_to_string(values, row)?;
    match values.data_type() {
        DataType::List(_) => list(values.as_list::<i32>().value(row)),
        DataType::LargeList(_) => list(values.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => list(values.as_fixed_size_list().value(row)),
        DataType::Struct(fields) => {
            let members = fields.iter().zip(values.as_struct().columns()).map(|(field, values)| {
                Ok(format!("{}: {}", quote_text(field.name()), literal_text(values, row)?))
            });
            Ok(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(", ")))
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            Ok(format!("X'{text}'"))
        }
        DataType::Boolean => Ok(text),
        number if number.is_numeric() && text.parse::<f64>().is_ok_and(f64::is_finite) => Ok(text),
        _ => Ok(quote_text(&text)),
    }
}

fn create_statement(table: &Snapshot) -> Result<String> {
    let mut columns = Vec::new();
    for field in &table.schema().fields {
        let mut column = format!("  {} {}", quote_name(field.name()), type_name(field.data_type()));
        column.extend((!field.is_nullable()).then_some(" NOT NULL"));
        column.extend(default_text(table, field)?.map(|default| format!(" DEFAULT {default}")));
        if let Some(generation) = table.generation(field.name()) {
            column += &format!(" GENERATED ALWAYS AS ({})", current_text(&generation)?);
        }
        column
            .extend(field.metadata().get(COMMENT).map(|comment| format!(" COMMENT {}", quote_text(comment))));
        columns.push(column);
    }
    let mut statement = format!("CREATE TABLE {} (\n{}\n)", quote_name(table.name()), columns.join(",\n"));
    let part = |part: PartitionBy| match part {
        PartitionBy::Value(name) => quote_name(&name),
        PartitionBy::Time(name, period) => PartitionBy::Time(quote_name(&name), period).to_string(),
        arrival => arrival.to_string(),
    };
    let clauses: [(&str, Vec<String>); 3] = [
        ("PARTITIONED BY", table.partition_by().into_iter().map(part).collect()),
        ("CLUSTERED BY", table.cluster_by().iter().map(|name| quote_name(name)).collect()),
        (
            "TBLPROPERTIES",
            table
                .properties()
                .iter()
                .map(|(name, value)| format!("{} = {}", quote_text(name), quote_text(value)))
                .collect(),
        ),
    ];
    statement.extend(
        clauses
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(clause, items)| format!("\n{clause} ({})", items.join(", "))),
    );
    Ok(statement)
}
