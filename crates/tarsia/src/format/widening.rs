//! Which types hold every value of another exactly.

use arrow::datatypes::DataType;

/// Of two stored types.
pub(crate) fn is_wider(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    let width = |data_type: &T| data_type.primitive_width().unwrap_or(0);
    // Decimal digits before and after the point.
    let digits = |data_type: &T| match *data_type {
        T::Decimal32(precision, scale)
        | T::Decimal64(precision, scale)
        | T::Decimal128(precision, scale)
        | T::Decimal256(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        T::Int8 | T::UInt8 => Some((3, 0)),
        T::Int16 | T::UInt16 => Some((5, 0)),
        T::Int32 | T::UInt32 => Some((10, 0)),
        T::Int64 => Some((19, 0)),
        T::UInt64 => Some((20, 0)),
        _ => None,
    };
    match (from, to) {
        _ if from == to => true,
        (T::Null, _) => true,
        (T::List(from), T::List(to) | T::LargeList(to)) | (T::LargeList(from), T::LargeList(to)) => {
            is_wider(from.data_type(), to.data_type()) && to.is_nullable() >= from.is_nullable()
        }
        (T::FixedSizeList(from, size), T::FixedSizeList(to, same)) => {
            size == same
                && is_wider(from.data_type(), to.data_type())
                && to.is_nullable() >= from.is_nullable()
        }
        _ if from.is_integer() && to.is_integer() => {
            width(to) > width(from) && (to.is_signed_integer() || from.is_unsigned_integer())
        }
        _ if to.is_floating() => (from.is_floating() || from.is_integer()) && width(to) > width(from),
        _ if to.is_decimal() => {
            digits(from).zip(digits(to)).is_some_and(|(from, to)| to.0 >= from.0 && to.1 >= from.1)
        }
        _ => false,
    }
}
