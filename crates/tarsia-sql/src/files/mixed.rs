//! A column whose type differs from file to file.
//!
//! Adopting goes by types alone. Here every value is read, so any type will do that turns out to
//! hold them all, and a value that it would change is an error.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::logical_expr::binary::binary_numeric_coercion;
use tarsia::cast::{assign, map_leaves};
use tarsia::{Error, Result};

use crate::names::same_name;
use crate::types::{type_name, unpacked};

/// The type most likely to hold the values of both. In doubt it is the first.
pub(super) fn shared_type(first: &DataType, other: &DataType) -> DataType {
    use DataType as T;
    // Nanoseconds reach only from 1677 to 2262.
    let rank = |unit: &TimeUnit| (*unit == TimeUnit::Microsecond, *unit);
    match (first, other) {
        (T::Null, _) | (T::Date32 | T::Date64, T::Timestamp(..)) => other.clone(),
        (T::Timestamp(ours, zone), T::Timestamp(theirs, _)) if rank(theirs) > rank(ours) => {
            T::Timestamp(*theirs, zone.clone())
        }
        (T::List(ours), T::List(theirs)) => T::List(shared_field(ours, theirs)),
        (T::Map(ours, sorted), T::Map(theirs, _)) => T::Map(shared_field(ours, theirs), *sorted),
        (T::Struct(ours), T::Struct(theirs)) => {
            let member = |own: &FieldRef| {
                theirs.find(own.name()).map_or(own.clone(), |(_, other)| shared_field(own, other))
            };
            T::Struct(ours.iter().map(member).collect())
        }
        _ if first.is_numeric() && other.is_numeric() && first.is_floating() != other.is_floating() => {
            T::Float64
        }
        _ => binary_numeric_coercion(first, other).unwrap_or_else(|| first.clone()),
    }
}

fn shared_field(first: &FieldRef, other: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(first).with_data_type(shared_type(first.data_type(), other.data_type())))
}

/// Casts what a text file spelt as an assignment does, but drops no time of day or part of a second.
pub(super) fn cast_parsed(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let finer = in_micros(to);
    // Some spellings, such as 20240101, are a date and no timestamp.
    match (values.data_type() != to && finer != *to).then(|| assign(values, &finer).ok()).flatten() {
        Some(whole) => cast_exactly(&whole, to)
            .map_err(|_| Error::invalid(format!("{} would cut a time short", type_name(to)))),
        None => assign(values, to),
    }
}

/// The type, with microseconds for the dates and times in it that are coarser.
fn in_micros(data_type: &DataType) -> DataType {
    use DataType as T;
    map_leaves(data_type, &mut |leaf| match leaf {
        T::Timestamp(unit, zone) => T::Timestamp(*unit.max(&TimeUnit::Microsecond), zone.clone()),
        T::Date32 | T::Date64 => T::Timestamp(TimeUnit::Microsecond, None),
        T::Time32(_) => T::Time64(TimeUnit::Microsecond),
        other => other.clone(),
    })
}

pub(super) fn cast_exactly(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (cast, own) = (assign(column, to)?, with_own_values(column.data_type(), to));
    if own != *to {
        let given = assign(column, &own)?;
        if !assign(&cast, &own).is_ok_and(|back| back.to_data() == given.to_data()) {
            return Err(Error::invalid(format!(
                "the files together have the type {}, which would round or change these values of {}",
                type_name(to),
                type_name(column.data_type())
            )));
        }
    }
    Ok(cast)
}

/// `to`, with the types of `from` wherever a cast could change a value.
fn with_own_values(from: &DataType, to: &DataType) -> DataType {
    use DataType as T;
    let within = |from: &FieldRef, to: &FieldRef| {
        Arc::new(Field::clone(to).with_data_type(with_own_values(from.data_type(), to.data_type())))
    };
    match (unpacked(from), to) {
        (T::List(from) | T::LargeList(from) | T::FixedSizeList(from, _), _) => match to {
            T::List(to) => T::List(within(from, to)),
            T::LargeList(to) => T::LargeList(within(from, to)),
            T::FixedSizeList(to, size) => T::FixedSizeList(within(from, to), *size),
            _ => to.clone(),
        },
        (T::Map(from, _), T::Map(to, sorted)) => T::Map(within(from, to), *sorted),
        (T::Struct(from), T::Struct(to)) => {
            let member = |to: &FieldRef| {
                let own = from.iter().find(|own| same_name(own.name(), to.name()));
                own.map_or_else(|| to.clone(), |own| within(own, to))
            };
            T::Struct(to.iter().map(member).collect())
        }
        (from, _)
            if !from.is_null()
                && from != unpacked(to)
                && (unpacked(to).is_primitive() || *to == T::Boolean) =>
        {
            from.clone()
        }
        _ => to.clone(),
    }
}
