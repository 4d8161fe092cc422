//! A table's definition, as the SQL that makes it.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use tarsia::{PartitionBy, Result, Snapshot};

use super::create::COMMENT;
use crate::bind::generated::current_text;
use crate::{quote_name, type_name};

pub(super) fn create_statement(table: &Snapshot) -> Result<String> {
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

pub(super) fn default_text(table: &Snapshot, field: &Field) -> Result<Option<String>> {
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

fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
