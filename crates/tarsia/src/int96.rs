//! The timestamps of Spark, Hive and Impala. They are read as nanoseconds, as other readers do,
//! unless a value such as 9999-12-31 would then wrap around to another year.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampSecondType};
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::Type;

/// What such a column is read as by default.
pub(crate) const NANOS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);
/// What it is read as if it [`overflows`].
pub const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// What it is read as to find that out.
pub const SECONDS: DataType = DataType::Timestamp(TimeUnit::Second, None);

const MOST_SECONDS: u64 = i64::MAX as u64 / 1_000_000_000;

/// Whether a top-level column of a file is one of these, and is about to be read as [`NANOS`].
pub fn may_overflow(read_as: &DataType, stored: &Type) -> bool {
    *read_as == NANOS && stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96
}

/// Whether any value, read as [`SECONDS`], lies outside the range of [`NANOS`].
pub fn overflows(seconds: &dyn Array) -> bool {
    let mut seconds = seconds.as_primitive_opt::<TimestampSecondType>().into_iter().flatten().flatten();
    seconds.any(|seconds| seconds.unsigned_abs() >= MOST_SECONDS)
}
