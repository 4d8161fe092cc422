//! How each Arrow type lies in Parquet's physical types.

use arrow::array::Array;
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Field};

use crate::file::map::Encoding;
use crate::file::pages::Addressing;

/// A value of 4 or 8 bytes, as bits. Floats travel as the integers of their width.
pub(super) trait Word: ArrowNativeType + bytemuck::Pod + Ord + std::hash::Hash {
    fn wrap(value: i64) -> Self;
    fn widen(self) -> i64;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! word {
    ($($word:ty),*) => {$(
        impl Word for $word {
            fn wrap(value: i64) -> Self {
                value as _
            }
            fn widen(self) -> i64 {
                self as _
            }
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}
word!(i32, i64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Bool,
    /// `INT32` or `FLOAT`.
    Word4,
    /// `INT64` or `DOUBLE`.
    Word8,
    Bytes,
    Vector {
        size: usize,
        item_bytes: usize,
    },
    List {
        item_bytes: usize,
    },
}

impl Layout {
    /// `None` for the types that only the stock path handles.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType as T;
        let item_bytes = |item: &Field| match item.data_type() {
            item @ (T::Float16 | T::Float32 | T::Float64 | T::Int32 | T::Int64) => item.primitive_width(),
            _ => None,
        };
        Some(match data_type {
            T::Boolean => Self::Bool,
            T::Int8 | T::Int16 | T::Int32 | T::UInt8 | T::UInt16 | T::UInt32 => Self::Word4,
            T::Float32 | T::Date32 | T::Time32(_) => Self::Word4,
            T::Int64 | T::UInt64 | T::Float64 | T::Date64 => Self::Word8,
            T::Time64(_) | T::Timestamp(..) | T::Duration(_) => Self::Word8,
            T::Decimal128(1..=9, _) => Self::Word4,
            T::Decimal128(10..=18, _) => Self::Word8,
            T::Utf8 | T::Binary => Self::Bytes,
            T::FixedSizeList(item, size @ 1..) => {
                Self::Vector { size: *size as usize, item_bytes: item_bytes(item)? }
            }
            T::List(item) | T::LargeList(item) => Self::List { item_bytes: item_bytes(item)? },
            _ => return None,
        })
    }
}

pub(in crate::file) fn addressing(data_type: &DataType, encoding: Encoding) -> Addressing {
    match (Layout::of(data_type), encoding) {
        (Some(Layout::Word4), Encoding::Plain) => Addressing::Array(4),
        (Some(Layout::Word8), Encoding::Plain) => Addressing::Array(8),
        (Some(Layout::Vector { size, item_bytes }), Encoding::Plain) => Addressing::Array(size * item_bytes),
        (_, Encoding::Lengths | Encoding::Lists) => Addressing::Listed,
        _ => Addressing::Whole,
    }
}

/// The values of a primitive array as words. Nothing is copied if they have that width.
pub(super) fn to_words<W: Word>(array: &dyn Array) -> ScalarBuffer<W> {
    let data = array.to_data();
    macro_rules! resized {
        ($native:ty) => {
            data.buffer::<$native>(0)[..data.len()].iter().map(|&value| W::wrap(value as i64)).collect()
        };
    }
    match array.data_type() {
        DataType::Int8 => resized!(i8),
        DataType::Int16 => resized!(i16),
        DataType::UInt8 => resized!(u8),
        DataType::UInt16 => resized!(u16),
        DataType::Decimal128(..) => resized!(i128),
        _ => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()),
    }
}

/// The inverse of [`to_words`].
pub(super) fn from_words<W: Word>(words: ScalarBuffer<W>, data_type: &DataType) -> Buffer {
    macro_rules! resized {
        ($native:ty) => {
            Buffer::from_vec(words.iter().map(|word| word.widen() as $native).collect())
        };
    }
    match data_type {
        DataType::Int8 | DataType::UInt8 => resized!(u8),
        DataType::Int16 | DataType::UInt16 => resized!(u16),
        DataType::Decimal128(..) => resized!(i128),
        _ => words.into_inner(),
    }
}
