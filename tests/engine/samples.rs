//! Random arrays of any type.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType as T, Field, IntervalUnit, TimeUnit, i256};
use fastrand::Rng;

use crate::support::cast;

pub fn list(item: T) -> T {
    T::new_list(item, true)
}

pub fn dictionary(key: T, value: T) -> T {
    T::Dictionary(key.into(), value.into())
}

pub fn record(fields: &[(&str, T, bool)]) -> T {
    T::Struct(
        fields.iter().map(|(name, kind, nullable)| Field::new(*name, kind.clone(), *nullable)).collect(),
    )
}

pub fn map(key: T, value: T) -> T {
    T::Map(Field::new("entries", record(&[("key", key, false), ("value", value, true)]), false).into(), false)
}

pub fn flat_types() -> Vec<T> {
    use TimeUnit::*;
    let mut types = vec![T::Null, T::Boolean, T::Int8, T::Int16, T::Int32, T::Int64];
    types.extend([T::UInt8, T::UInt16, T::UInt32, T::UInt64, T::Float16, T::Float32, T::Float64]);
    types.extend([T::Decimal32(1, 0), T::Decimal32(9, 2), T::Decimal64(5, 1), T::Decimal64(18, 3)]);
    types.extend([1, 9, 10, 18, 19, 38].map(|precision| T::Decimal128(precision, 1)));
    types.extend([5, 18, 38, 76].map(|precision| T::Decimal256(precision, 4)));
    types.extend([T::Date32, T::Date64, T::Time32(Second), T::Time32(Millisecond)]);
    types.extend([T::Time64(Microsecond), T::Time64(Nanosecond), T::Timestamp(Microsecond, None)]);
    for unit in [Second, Millisecond, Microsecond, Nanosecond] {
        types.extend([T::Timestamp(unit, Some("Europe/Berlin".into())), T::Duration(unit)]);
    }
    types.extend([T::Interval(IntervalUnit::YearMonth), T::Interval(IntervalUnit::DayTime)]);
    types.extend([T::Utf8, T::LargeUtf8, T::Utf8View, T::Binary, T::LargeBinary, T::BinaryView]);
    types.extend([T::FixedSizeBinary(3), T::FixedSizeBinary(16)]);
    types
}

pub fn nested_types() -> Vec<T> {
    let vector = |item, size, nullable| T::new_fixed_size_list(item, size, nullable);
    let point = record(&[("x", T::Float64, false), ("name", T::Utf8View, true)]);
    let strict = record(&[("v", vector(T::Int16, 2, false), false), ("inner", point.clone(), false)]);
    vec![
        list(T::Int32),
        T::new_list(T::Utf8, false),
        T::new_large_list(T::LargeUtf8, true),
        list(list(T::Boolean)),
        list(point.clone()),
        list(dictionary(T::Int8, T::Utf8)),
        list(vector(T::Float32, 2, true)),
        vector(T::Float32, 8, true),
        vector(T::Float32, 3, false),
        vector(T::Float16, 3, true),
        vector(T::Int64, 1, false),
        vector(T::UInt8, 4, false),
        vector(T::Utf8, 2, true),
        vector(vector(T::Float64, 2, false), 2, false),
        vector(point.clone(), 2, true),
        record(&[("tags", list(T::Utf8), true), ("kind", dictionary(T::Int8, T::Utf8), false)]),
        map(T::Utf8, T::Int64),
        map(T::Int32, list(point.clone())),
        map(T::LargeUtf8, dictionary(T::Int8, T::Utf8)),
        list(map(T::Utf8, T::Decimal128(20, 2))),
        point,
        strict,
    ]
}

/// Random values, a quarter of them NULL if `nullable`.
pub fn sample(data_type: &T, len: usize, nullable: bool, rng: &mut Rng) -> ArrayRef {
    let nulls = nullable.then(|| (0..len).map(|_| rng.u8(..4) > 0).collect::<NullBuffer>());
    let lengths: Vec<_> = (0..len).map(|_| rng.usize(..4)).collect();
    let items = lengths.iter().sum();
    let mut child = |field: &Field, len| sample(field.data_type(), len, field.is_nullable(), rng);
    match data_type {
        T::Null => new_null_array(data_type, len),
        T::List(item) => Arc::new(ListArray::new(
            item.clone(),
            OffsetBuffer::from_lengths(lengths),
            child(item, items),
            nulls,
        )),
        T::LargeList(item) => {
            let offsets = OffsetBuffer::from_lengths(lengths);
            Arc::new(LargeListArray::new(item.clone(), offsets, child(item, items), nulls))
        }
        T::FixedSizeList(item, size) => {
            // Vectors without NULL items take another path, so half the samples have none.
            let nullable = item.is_nullable() && rng.bool();
            let items = sample(item.data_type(), len * *size as usize, nullable, rng);
            Arc::new(FixedSizeListArray::new(item.clone(), *size, items, nulls))
        }
        T::Struct(fields) => Arc::new(StructArray::new(
            fields.clone(),
            fields.iter().map(|field| child(field, len)).collect(),
            nulls,
        )),
        T::Map(entries, _) => {
            let (offsets, pairs) = (OffsetBuffer::from_lengths(lengths), child(entries, items));
            Arc::new(MapArray::new(entries.clone(), offsets, pairs.as_struct().clone(), nulls, false))
        }
        T::Dictionary(key, value) => {
            let values = sample(value, 100, false, rng);
            let keys: ArrayRef =
                Arc::new(Int64Array::new((0..len).map(|_| rng.i64(0..100)).collect(), nulls));
            let data = cast(&keys, key).to_data().into_builder().data_type(data_type.clone());
            make_array(data.child_data(vec![values.to_data()]).build().unwrap())
        }
        T::Boolean => Arc::new(BooleanArray::new((0..len).map(|_| rng.bool()).collect(), nulls)),
        T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView => {
            let text = |row| {
                let text: String =
                    (0..rng.u8(..20)).map(|_| rng.choice(['a', 'b', 'é', '語']).unwrap()).collect();
                nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(text)
            };
            cast(&(Arc::new((0..len).map(text).collect::<StringArray>()) as ArrayRef), data_type)
        }
        _ => {
            let bytes: Vec<_> = (0..len).flat_map(|_| fixed_width(data_type, rng)).collect();
            let data = ArrayData::builder(data_type.clone()).len(len).nulls(nulls).align_buffers(true);
            make_array(data.add_buffer(Buffer::from_vec(bytes)).build().unwrap())
        }
    }
}

fn fixed_width(data_type: &T, rng: &mut Rng) -> Vec<u8> {
    let width = match data_type {
        T::FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap(),
    };
    let number = match *data_type {
        T::Decimal32(digits, _)
        | T::Decimal64(digits, _)
        | T::Decimal128(digits, _)
        | T::Decimal256(digits, _) => {
            let digits: String = (0..digits).map(|_| rng.digit(10)).collect();
            i256::from_string(&format!("{}{digits}", if rng.bool() { "-" } else { "" })).unwrap()
        }
        T::Date32 => rng.i32(-100_000..100_000).into(),
        T::Date64 => (rng.i64(-100_000..100_000) * 86_400_000).into(),
        T::Time32(_) | T::Time64(_) => rng.i32(0..86_400).into(),
        T::Timestamp(..) | T::Duration(_) => rng.i64(-1 << 35..1 << 35).into(),
        _ => return (0..width).map(|_| rng.u8(..)).collect(),
    };
    number.to_le_bytes()[..width].to_vec()
}
