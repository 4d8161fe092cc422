//! Column types: which ones a table can hold, and their spelling in the log.
//!
//! Arrow's own serialization may change between its releases, so the format has its own.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result};

/// How deep lists, structs and maps may nest.
const MAX_NESTING: usize = 24;

macro_rules! spellings {
    ($($simple:ident),*) => {
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Spelling {
            $($simple,)*
            IntervalYearMonth,
            IntervalDayTime,
            FixedSizeBinary(i32),
            Decimal { bits: u16, precision: u8, scale: i8 },
            Timestamp { unit: Unit, zone: Option<Arc<str>> },
            Time(Unit),
            Duration(Unit),
            List(Box<Child>),
            LargeList(Box<Child>),
            FixedSizeList { item: Box<Child>, size: i32 },
            Struct(Vec<Child>),
            Map { entries: Box<Child>, sorted: bool },
            Dictionary { key: Box<Spelling>, value: Box<Spelling> },
        }

        fn spell_simple(data_type: &DataType) -> Option<Spelling> {
            match data_type {
                $(DataType::$simple => Some(Spelling::$simple),)*
                _ => None,
            }
        }

        fn parse_simple(spelling: &Spelling) -> Option<DataType> {
            match spelling {
                $(Spelling::$simple => Some(DataType::$simple),)*
                _ => None,
            }
        }
    };
}

spellings!(
    Null,
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    Float32,
    Float64,
    Date32,
    Date64,
    Utf8,
    LargeUtf8,
    Utf8View,
    Binary,
    LargeBinary,
    BinaryView
);

#[derive(Serialize, Deserialize)]
struct Unit(#[serde(with = "UnitSpelling")] TimeUnit);

#[derive(Serialize, Deserialize)]
#[serde(remote = "TimeUnit", rename_all = "snake_case")]
enum UnitSpelling {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

#[derive(Serialize, Deserialize)]
struct Child {
    name: String,
    #[serde(rename = "type")]
    spelling: Spelling,
    nullable: bool,
}

fn spell(data_type: &DataType, depth: usize) -> Result<Spelling> {
    use DataType as T;
    if depth > MAX_NESTING {
        return Err(Error::unsupported(format!("types nest at most {MAX_NESTING} deep")));
    }
    let child = |field: &FieldRef| -> Result<Child> {
        let spelling = spell(field.data_type(), depth + 1)?;
        Ok(Child { name: field.name().clone(), spelling, nullable: field.is_nullable() })
    };
    let refused = || Error::unsupported(format!("a table cannot hold the type {data_type}"));
    let decimal = |bits, &precision: &u8, &scale: &i8| {
        let fits = (0..=precision as i8).contains(&scale);
        fits.then_some(Spelling::Decimal { bits, precision, scale }).ok_or_else(refused)
    };
    Ok(match data_type {
        T::Interval(IntervalUnit::YearMonth) => Spelling::IntervalYearMonth,
        T::Interval(IntervalUnit::DayTime) => Spelling::IntervalDayTime,
        T::FixedSizeBinary(size @ 1..) => Spelling::FixedSizeBinary(*size),
        T::Decimal32(precision @ 1..=9, scale) => decimal(32, precision, scale)?,
        T::Decimal64(precision @ 1..=18, scale) => decimal(64, precision, scale)?,
        T::Decimal128(precision @ 1..=38, scale) => decimal(128, precision, scale)?,
        T::Decimal256(precision @ 1..=76, scale) => decimal(256, precision, scale)?,
        T::Timestamp(unit, zone) if zone.as_ref().is_none_or(|zone| zone.parse::<Tz>().is_ok()) => {
            Spelling::Timestamp { unit: Unit(*unit), zone: zone.clone() }
        }
        T::Time32(unit) | T::Time64(unit) => Spelling::Time(Unit(*unit)),
        T::Duration(unit) => Spelling::Duration(Unit(*unit)),
        T::List(item) | T::ListView(item) => Spelling::List(child(item)?.into()),
        T::LargeList(item) | T::LargeListView(item) => Spelling::LargeList(child(item)?.into()),
        T::FixedSizeList(item, size @ 1..) => {
            Spelling::FixedSizeList { item: child(item)?.into(), size: *size }
        }
        T::Struct(fields) if !fields.is_empty() => {
            Spelling::Struct(fields.iter().map(child).collect::<Result<_>>()?)
        }
        T::Map(entries, sorted) if matches!(entries.data_type(), T::Struct(pair) if pair.len() == 2) => {
            Spelling::Map { entries: child(entries)?.into(), sorted: *sorted }
        }
        T::Dictionary(key, value) if key.is_dictionary_key_type() && !value.is_nested() => match **value {
            // Arrow cannot pack these into a dictionary again.
            T::Null
            | T::Boolean
            | T::Duration(_)
            | T::Interval(_)
            | T::Dictionary(..)
            | T::RunEndEncoded(..) => spell(value, depth + 1)?,
            _ => Spelling::Dictionary {
                key: spell(key, depth + 1)?.into(),
                value: spell(value, depth + 1)?.into(),
            },
        },
        T::RunEndEncoded(_, values) => spell(values.data_type(), depth + 1)?,
        other => spell_simple(other).ok_or_else(refused)?,
    })
}

fn parse(spelling: Spelling) -> DataType {
    use DataType as T;
    let field = |child: Child| Arc::new(Field::new(child.name, parse(child.spelling), child.nullable));
    match spelling {
        Spelling::IntervalYearMonth => T::Interval(IntervalUnit::YearMonth),
        Spelling::IntervalDayTime => T::Interval(IntervalUnit::DayTime),
        Spelling::FixedSizeBinary(size) => T::FixedSizeBinary(size),
        Spelling::Decimal { bits: 32, precision, scale } => T::Decimal32(precision, scale),
        Spelling::Decimal { bits: 64, precision, scale } => T::Decimal64(precision, scale),
        Spelling::Decimal { bits: 128, precision, scale } => T::Decimal128(precision, scale),
        Spelling::Decimal { precision, scale, .. } => T::Decimal256(precision, scale),
        Spelling::Timestamp { unit, zone } => T::Timestamp(unit.0, zone),
        Spelling::Time(Unit(unit @ (TimeUnit::Second | TimeUnit::Millisecond))) => T::Time32(unit),
        Spelling::Time(unit) => T::Time64(unit.0),
        Spelling::Duration(unit) => T::Duration(unit.0),
        Spelling::List(item) => T::List(field(*item)),
        Spelling::LargeList(item) => T::LargeList(field(*item)),
        Spelling::FixedSizeList { item, size } => T::FixedSizeList(field(*item), size),
        Spelling::Struct(children) => T::Struct(children.into_iter().map(field).collect()),
        Spelling::Map { entries, sorted } => T::Map(field(*entries), sorted),
        Spelling::Dictionary { key, value } => T::Dictionary(parse(*key).into(), parse(*value).into()),
        simple => parse_simple(&simple).unwrap_or(T::Null),
    }
}

/// The type that a column declared as `data_type` has once it is read back from the log.
pub(crate) fn normalize(data_type: &DataType) -> Result<DataType> {
    spell(data_type, 0).map(parse)
}

/// The type that files hold and layers are merged in: one kind of string, and no dictionaries.
pub(crate) fn stored(data_type: &DataType) -> DataType {
    use DataType as T;
    map_leaves(data_type, &mut |leaf| match leaf {
        T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::LargeBinary | T::BinaryView => T::Binary,
        T::Dictionary(_, value) => stored(value),
        other => other.clone(),
    })
}

/// The same lists, structs and maps, with what `leaf` makes of each other type in them, in order.
pub fn map_leaves(data_type: &DataType, leaf: &mut dyn FnMut(&DataType) -> DataType) -> DataType {
    use DataType as T;
    let mut child = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(map_leaves(field.data_type(), leaf)))
    };
    match data_type {
        T::List(item) => T::List(child(item)),
        T::LargeList(item) => T::LargeList(child(item)),
        T::FixedSizeList(item, size) => T::FixedSizeList(child(item), *size),
        T::Struct(fields) => T::Struct(fields.iter().map(child).collect()),
        T::Map(entries, sorted) => T::Map(child(entries), *sorted),
        other => leaf(other),
    }
}

pub(crate) fn serialize<S: Serializer>(data_type: &DataType, out: S) -> Result<S::Ok, S::Error> {
    spell(data_type, 0).map_err(serde::ser::Error::custom)?.serialize(out)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<DataType, D::Error> {
    Spelling::deserialize(input).map(parse)
}

pub(crate) fn to_json(data_type: &DataType) -> Result<Vec<u8>> {
    serde_json::to_vec(&spell(data_type, 0)?).map_err(|error| Error::invalid(error.to_string()))
}

pub(crate) fn from_json(json: &[u8]) -> Result<DataType> {
    serde_json::from_slice(json).map(parse).map_err(|error| Error::corrupt(error.to_string()))
}
