//! Bounds on a set of values. They only ever err on the wide side.

use std::cmp::Ordering;

use arrow::array::{Array, ArrowNumericType, AsArray};
use arrow::compute::{max, min};
use arrow::datatypes::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;

use super::varint::{self, Cursor};
use crate::{Error, Result};

/// Longer text is bounded by a prefix.
const MAX_BOUND_BYTES: usize = 32;

/// A value in a form that survives the widening of its column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Bound {
    /// An integer, boolean, date, time or decimal, with its decimal scale.
    Number(i128, u8),
    Float(f64),
    Bytes(Vec<u8>),
}

impl PartialOrd for Bound {
    /// Unlike kinds have no order, so they never prune.
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(a, scale), Self::Number(b, same)) if scale == same => Some(a.cmp(b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stats {
    pub may_have_nulls: bool,
    pub may_have_values: bool,
    /// Absent when unknown, and when any value is NaN.
    pub range: Option<(Bound, Bound)>,
}

impl Stats {
    pub const UNKNOWN: Self = Self { may_have_nulls: true, may_have_values: true, range: None };
    pub const EMPTY: Self = Self { may_have_nulls: false, may_have_values: false, range: None };

    /// Of an array in its stored type.
    pub fn of(array: &dyn Array) -> Self {
        let nulls = array.logical_null_count();
        let may_have_values = nulls < array.len();
        let range = may_have_values.then(|| range_of(array)).flatten();
        Self { may_have_nulls: nulls > 0, may_have_values, range }
    }

    pub fn union(self, other: Self) -> Self {
        let range = match (self.range, other.range) {
            (range, _) if !other.may_have_values => range,
            (_, range) if !self.may_have_values => range,
            (Some((low, high)), Some((other_low, other_high))) => low.partial_cmp(&other_low).map(|order| {
                let low = if order.is_le() { low } else { other_low };
                (low, if high >= other_high { high } else { other_high })
            }),
            _ => None,
        };
        Self {
            may_have_nulls: self.may_have_nulls || other.may_have_nulls,
            may_have_values: self.may_have_values || other.may_have_values,
            range,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let kind = match &self.range {
            None => 0,
            Some((Bound::Number(..), _)) => 1,
            Some((Bound::Float(_), _)) => 2,
            Some((Bound::Bytes(_), _)) => 3,
        };
        out.push(u8::from(self.may_have_nulls) | u8::from(self.may_have_values) << 1 | kind << 2);
        for bound in self.range.iter().flat_map(|(low, high)| [low, high]) {
            match bound {
                Bound::Number(number, scale) => {
                    let low = *number as i64;
                    varint::put_signed(out, low);
                    varint::put_signed(out, (number.wrapping_sub(low.into()) >> 64) as i64);
                    out.push(*scale);
                }
                Bound::Float(float) => out.extend(float.to_le_bytes()),
                Bound::Bytes(bytes) => varint::put_bytes(out, bytes),
            }
        }
    }

    pub fn read(input: &mut Cursor) -> Result<Self> {
        let flags = input.byte()?;
        let mut bound = || -> Result<Bound> {
            Ok(match flags >> 2 {
                1 => {
                    let (low, high) = (i128::from(input.signed()?), i128::from(input.signed()?));
                    Bound::Number((high << 64).wrapping_add(low), input.byte()?)
                }
                2 => Bound::Float(f64::from_le_bytes(input.array()?)),
                3 => Bound::Bytes(input.bytes()?.to_vec()),
                _ => return Err(Error::corrupt("it has bounds of an unknown kind")),
            })
        };
        let range = if flags >> 2 == 0 { None } else { Some((bound()?, bound()?)) };
        Ok(Self { may_have_nulls: flags & 1 != 0, may_have_values: flags & 2 != 0, range })
    }

    pub fn to_text(&self) -> String {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        BASE64.encode(bytes)
    }

    pub fn from_text(text: &str) -> Result<Self> {
        let bytes = BASE64.decode(text).map_err(|_| Error::corrupt("the log holds bad bounds"))?;
        Self::read(&mut Cursor(&bytes))
    }
}

fn range_of(array: &dyn Array) -> Option<(Bound, Bound)> {
    use DataType as T;
    match array.data_type() {
        T::Boolean => {
            let trues = array.as_boolean().true_count();
            let all = trues + array.null_count() == array.len();
            Some((Bound::Number(all.into(), 0), Bound::Number((trues > 0).into(), 0)))
        }
        T::Int8 => numbers::<Int8Type>(array, 0),
        T::Int16 => numbers::<Int16Type>(array, 0),
        T::Int32 => numbers::<Int32Type>(array, 0),
        T::Int64 => numbers::<Int64Type>(array, 0),
        T::UInt8 => numbers::<UInt8Type>(array, 0),
        T::UInt16 => numbers::<UInt16Type>(array, 0),
        T::UInt32 => numbers::<UInt32Type>(array, 0),
        T::UInt64 => numbers::<UInt64Type>(array, 0),
        T::Decimal32(_, scale) => numbers::<Decimal32Type>(array, *scale),
        T::Decimal64(_, scale) => numbers::<Decimal64Type>(array, *scale),
        T::Decimal128(_, scale) => numbers::<Decimal128Type>(array, *scale),
        T::Date32 | T::Time32(_) => range_of(&arrow::compute::cast(array, &T::Int32).ok()?),
        T::Date64 | T::Time64(_) | T::Timestamp(..) | T::Duration(_) => {
            range_of(&arrow::compute::cast(array, &T::Int64).ok()?)
        }
        T::Float16 => floats::<Float16Type>(array),
        T::Float32 => floats::<Float32Type>(array),
        T::Float64 => floats::<Float64Type>(array),
        T::Utf8 => bytes(array.as_string::<i32>().iter().flatten().map(str::as_bytes)),
        T::Binary => bytes(array.as_binary::<i32>().iter().flatten()),
        _ => None,
    }
}

fn numbers<T: ArrowNumericType<Native: Into<i128>>>(array: &dyn Array, scale: i8) -> Option<(Bound, Bound)> {
    let array = array.as_primitive::<T>();
    let bound = |value: T::Native| Bound::Number(value.into(), scale as u8);
    Some((bound(min(array)?), bound(max(array)?)))
}

fn floats<T: ArrowNumericType<Native: Into<f64>>>(array: &dyn Array) -> Option<(Bound, Bound)> {
    let array = array.as_primitive::<T>();
    // The kernels use the total order, in which a NaN of either sign is an extreme.
    let (low, high): (f64, f64) = (min(array)?.into(), max(array)?.into());
    (!low.is_nan() && !high.is_nan()).then_some((Bound::Float(low), Bound::Float(high)))
}

fn bytes<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Option<(Bound, Bound)> {
    let first = values.next()?;
    let (mut low, mut high) = (first, first);
    for value in values {
        // Most values differ from both bounds in their first byte, which saves the full compare.
        if value.first() <= low.first() && value < low {
            low = value;
        } else if value.first() >= high.first() && value > high {
            high = value;
        }
    }
    let prefix = |value: &[u8]| value[..value.len().min(MAX_BOUND_BYTES)].to_vec();
    let mut above = prefix(high);
    if above.len() < high.len() {
        let last = above.iter().rposition(|&byte| byte < u8::MAX)?;
        above.truncate(last + 1);
        above[last] += 1;
    }
    Some((Bound::Bytes(prefix(low)), Bound::Bytes(above)))
}
