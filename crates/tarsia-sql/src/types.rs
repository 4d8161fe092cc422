//! Types as SQL sees them: by name, and without their layout in memory.

use arrow::datatypes::{DataType, TimeUnit};

use crate::names::quote_name;

/// How SQL spells a type. Types that differ only in their layout in memory share a name.
pub fn type_name(data_type: &DataType) -> String {
    use DataType as T;
    let simple = match data_type {
        T::Boolean => "BOOLEAN",
        T::Int8 => "TINYINT",
        T::Int16 => "SMALLINT",
        T::Int32 => "INT",
        T::Int64 => "BIGINT",
        T::UInt8 => "TINYINT UNSIGNED",
        T::UInt16 => "SMALLINT UNSIGNED",
        T::UInt32 => "INT UNSIGNED",
        T::UInt64 => "BIGINT UNSIGNED",
        T::Float32 => "FLOAT",
        T::Float64 => "DOUBLE",
        T::Utf8 | T::LargeUtf8 | T::Utf8View => "STRING",
        T::Binary | T::LargeBinary | T::BinaryView => "BINARY",
        T::Date32 | T::Date64 => "DATE",
        T::Time32(_) | T::Time64(_) => "TIME",
        T::Timestamp(unit, zone) => {
            let digits = ["(0)", "(3)", "", "(9)"][*unit as usize];
            return format!("TIMESTAMP{}{digits}", if zone.is_some() { "TZ" } else { "" });
        }
        T::Decimal32(precision, scale)
        | T::Decimal64(precision, scale)
        | T::Decimal128(precision, scale)
        | T::Decimal256(precision, scale) => {
            return format!("DECIMAL({precision},{scale})");
        }
        T::Dictionary(_, values) => return type_name(values),
        T::List(item) | T::LargeList(item) => return format!("{}[]", type_name(item.data_type())),
        T::FixedSizeList(item, size) => return format!("{}[{size}]", type_name(item.data_type())),
        T::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{} {}", quote_name(field.name()), type_name(field.data_type())))
                .collect();
            return format!("STRUCT<{}>", fields.join(", "));
        }
        T::Map(entries, _) => {
            let T::Struct(pair) = entries.data_type() else { return data_type.to_string() };
            return format!(
                "MAP<{}>",
                pair.iter().map(|field| type_name(field.data_type())).collect::<Vec<_>>().join(", ")
            );
        }
        other => return other.to_string(),
    };
    simple.into()
}

/// The type that text is read as, by its name in SQL.
pub fn type_named(name: &str) -> tarsia::Result<DataType> {
    Ok(match name.to_uppercase().as_str() {
        "STRING" | "TEXT" | "VARCHAR" => DataType::Utf8,
        "BOOLEAN" | "BOOL" => DataType::Boolean,
        "INT" | "INTEGER" => DataType::Int32,
        "BIGINT" | "INT64" => DataType::Int64,
        "FLOAT" => DataType::Float32,
        "DOUBLE" | "FLOAT64" => DataType::Float64,
        "DATE" => DataType::Date32,
        "TIME" => DataType::Time64(TimeUnit::Microsecond),
        "TIMESTAMP" | "DATETIME" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "TIMESTAMPTZ" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => {
            return Err(tarsia::Error::invalid(format!(
                "text can be read as STRING, BOOLEAN, INT, BIGINT, FLOAT, DOUBLE, DATE, TIME, TIMESTAMP or \
                 TIMESTAMPTZ, not as {name}"
            )));
        }
    })
}

/// The type of a dictionary's values. Any other type is its own.
pub(crate) fn unpacked(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}
