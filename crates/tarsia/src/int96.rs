//! The timestamps of Spark, Hive and Impala. They are read as nanoseconds, as other readers do,
//! unless a value such as 9999-12-31 would then wrap around to another year.

use arrow::array::{Array, AsArray, make_array};
use arrow::datatypes::{DataType, TimeUnit, TimestampSecondType};
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::Type;

use crate::format::types::map_leaves;

const MOST_SECONDS: u64 = i64::MAX as u64 / 1_000_000_000;

/// The type to read a file's top-level column as, for its INT96 values to have `unit`. `None` if it
/// has none, at any depth, that `read_as` takes for nanoseconds.
pub fn in_unit(read_as: &DataType, stored: &Type, unit: TimeUnit) -> Option<DataType> {
    let (mut leaves, mut open) = (Vec::new(), vec![stored]);
    // Last leaf first, so that they are popped in order.
    while let Some(node) = open.pop() {
        match node {
            Type::GroupType { fields, .. } => open.extend(fields.iter().map(AsRef::as_ref)),
            Type::PrimitiveType { physical_type, .. } => leaves.push(*physical_type),
        }
    }
    if !leaves.contains(&PhysicalType::INT96) {
        return None;
    }
    let retyped = map_leaves(read_as, &mut |leaf| match (leaves.pop(), leaf) {
        (Some(PhysicalType::INT96), DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
            DataType::Timestamp(unit, zone.clone())
        }
        _ => leaf.clone(),
    });
    (retyped != *read_as).then_some(retyped)
}

/// Whether any value, read as seconds, lies outside the range of nanoseconds.
pub fn overflows(seconds: &dyn Array) -> bool {
    match seconds.as_primitive_opt::<TimestampSecondType>() {
        Some(seconds) => seconds.iter().flatten().any(|seconds| seconds.unsigned_abs() >= MOST_SECONDS),
        None => seconds.to_data().child_data().iter().any(|child| overflows(&make_array(child.clone()))),
    }
}
