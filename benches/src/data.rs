//! A seeded feature table of 100 columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, FixedSizeListArray, Float32Array, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringArray,
};
use arrow::datatypes::{DataType, Field};
use fastrand::Rng;

use crate::Result;

/// A mix like that of the whole table, without its vector.
pub const TEN_COLUMNS: [&str; 10] =
    ["id", "float0", "float1", "float2", "price0", "price1", "count0", "count1", "category0", "token0"];

pub fn table(rows: usize) -> Result<RecordBatch> {
    let rng = &mut Rng::with_seed(7);
    let mut columns: Vec<(String, ArrayRef)> =
        vec![("id".into(), Arc::new(Int64Array::from_iter_values(0..rows as i64)))];
    let mut add = |name: &str, count: usize, column: &mut dyn FnMut() -> ArrayRef| {
        columns.extend((0..count).map(|number| (format!("{name}{number}"), column())));
    };
    add("float", 40, &mut || Arc::new(Float32Array::from_iter_values((0..rows).map(|_| rng.f32()))));
    add("price", 20, &mut || {
        let price = |_| (rng.u8(..10) > 0).then(|| (rng.f64().powi(3) * 10_000.0).round() / 100.0);
        Arc::new((0..rows).map(price).collect::<Float64Array>())
    });
    add("count", 20, &mut || Arc::new(Int32Array::from_iter_values((0..rows).map(|_| rng.i32(0..100)))));
    add("category", 15, &mut || {
        Arc::new(StringArray::from_iter_values((0..rows).map(|_| format!("kind {}", rng.u8(..50)))))
    });
    add("token", 3, &mut || {
        Arc::new(StringArray::from_iter_values((0..rows).map(|_| format!("{:016x}", rng.u64(..)))))
    });
    let items = Arc::new(Float32Array::from_iter_values((0..rows * 64).map(|_| rng.f32())));
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    columns.push(("vector".into(), Arc::new(FixedSizeListArray::try_new(item, 64, items, None)?)));
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?)
}
