//! Values whose bounds are easy to get wrong: pruning must never change an answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, UInt64Array};
use arrow::datatypes::DataType as T;
use tarsia::{Change, Comparison, Filter, Value, col};

use crate::support::*;

/// Compares column `v` with each of `values` in every way. Rows are in the order of `values`, and
/// `ranks` gives the order that the values should have.
async fn check_comparisons(fixture: &Fixture, values: &ArrayRef, ranks: &[u8]) {
    let scan = fixture.scan().await;
    type Holds = fn(&u8, &u8) -> bool;
    let comparisons: [(_, Holds); 6] = [
        (Comparison::Eq, u8::eq),
        (Comparison::NotEq, u8::ne),
        (Comparison::Lt, u8::lt),
        (Comparison::LtEq, u8::le),
        (Comparison::Gt, u8::gt),
        (Comparison::GtEq, u8::ge),
    ];
    for (row, rank) in ranks.iter().enumerate() {
        let value = values.slice(row, 1);
        let compare = |(how, holds)| (Filter::Compare("v".into(), how, Value(value.clone())), holds);
        let listed = (col("v").is_in(value.clone()), comparisons[0].1);
        for (filter, holds) in comparisons.into_iter().map(compare).chain([listed]) {
            let expected = (0..ranks.len()).filter(|&other| holds(&ranks[other], rank));
            let expected: Vec<_> = expected.map(|id| id.to_string()).collect();
            assert_eq!(column(scan.clone().filter(filter.clone()), "id").await, expected, "{filter:?}");
        }
    }
}

/// With the values in base files, and then in layers over other values.
async fn check(values: ArrayRef, ranks: &[u8]) {
    let (ids, len) = (ints(0..ranks.len() as i64), ranks.len() as u64);
    let fixture = Fixture::with(batch([("id", ids.clone()), ("v", values.clone())]), &[], cut(2, 1)).await;
    check_comparisons(&fixture, &values, ranks).await;

    let reversed =
        arrow::compute::take(&values, &UInt64Array::from_iter_values((0..len).rev()), None).unwrap();
    let fixture = Fixture::with(batch([("id", ids), ("v", reversed)]), &[], cut(3, 3)).await;
    let all = addresses(fixture.scan().await).await;
    for row in 0..ranks.len() {
        let change = Change::update(all.slice(row, 1), batch([("v", values.slice(row, 1))]));
        fixture.table.change_rows(&[change]).await.unwrap();
    }
    check_comparisons(&fixture, &values, ranks).await;
}

#[tokio::test]
async fn nans_and_zeros() {
    let values = [-f64::NAN, f64::NEG_INFINITY, -1.0, -0.0, 0.0, 1.0, f64::NAN, f64::INFINITY];
    let values: ArrayRef = Arc::new(Float64Array::from(values.to_vec()));
    for data_type in [T::Float64, T::Float32, T::Float16] {
        check(cast(&values, &data_type), &[0, 1, 2, 3, 3, 4, 6, 5]).await;
    }
}

#[tokio::test]
async fn long_text_and_bytes() {
    let (long, wide) = ("x".repeat(32), "語".repeat(11));
    let values =
        ["", &long[1..], &long, &format!("{long}a"), &format!("{long}b"), "y", &wide, &wide.repeat(2)];
    check(texts(&values), &[0, 1, 2, 3, 4, 5, 6, 7]).await;
    let bytes = [&[0][..], &[0xFF; 32], &[0xFF; 33], &[0xFF; 40]];
    check(Arc::new(arrow::array::BinaryArray::from(bytes.to_vec())), &[0, 1, 2, 3]).await;
}

#[tokio::test]
async fn extreme_integers() {
    for (data_type, bits) in [(T::UInt8, 8), (T::UInt16, 16), (T::UInt32, 32), (T::UInt64, 64)] {
        let top = u64::MAX >> (64 - bits);
        let values: ArrayRef = Arc::new(UInt64Array::from(vec![0, top, top / 2, top / 2 + 1]));
        check(cast(&values, &data_type), &[0, 3, 1, 2]).await;
    }
    check(ints([i64::MIN, i64::MAX, -1, 0]), &[0, 3, 1, 2]).await;
}

#[tokio::test]
async fn bounds_of_a_narrower_type() {
    let widenings = [
        (T::Int16, T::Int64),
        (T::Int16, T::Float32),
        (T::Int16, T::Decimal128(9, 2)),
        (T::Float32, T::Float64),
        (T::Decimal128(5, 1), T::Decimal128(9, 3)),
    ];
    for (narrow, wide) in widenings {
        let rows = batch([("id", ints(0..4)), ("v", cast(&ints([-50, 1, 7, 100]), &narrow))]);
        let fixture = Fixture::with(rows, &[], cut(2, 1)).await;
        fixture.table.alter(|txn| txn.widen_column("v", &wide)).await.unwrap();
        fixture.table.update(&[("v", constant(10))], &col("id").eq(1)).await.unwrap();
        check_comparisons(&fixture, &cast(&ints([-50, 10, 7, 100]), &wide), &[0, 2, 1, 3]).await;
    }
}

#[tokio::test]
async fn a_column_that_was_never_committed_leaves_no_bounds_behind() {
    let fixture = Fixture::with(batch([("id", ints(0..5))]), &[], Default::default()).await;
    let column =
        |default: i64| [tarsia::NewColumn::new("c", arrow::datatypes::DataType::Int64).with_default(default)];
    let mut txn = fixture.table.begin().await.unwrap();
    txn.add_columns(&column(1)).unwrap();
    assert_eq!(txn.snapshot().scan().filter(col("c").eq(1)).count().await.unwrap(), 5);
    txn.abort().await;
    fixture.table.add_columns(&column(2)).await.unwrap();
    assert_eq!(fixture.scan().await.filter(col("c").eq(2)).count().await.unwrap(), 5);
}

#[tokio::test]
async fn the_log_limits_the_distinct_values_of_integers_in_every_layer() {
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![1.0; 3]));
    let rows = batch([("id", ints(4..7)), ("all", ints([i64::MIN, 0, i64::MAX])), ("float", floats)]);
    let fixture = Fixture::with(rows, &[], cut(2, 1)).await;
    let most = async || fixture.scan().await.columns(["float", "id", "all", "_rowid", "id"]).most_distinct();
    assert_eq!(most().await.unwrap(), [None, Some(3), None, None, Some(3)]);
    fixture.table.update(&[("id", constant(-3))], &col("id").eq(5)).await.unwrap();
    assert_eq!(most().await.unwrap()[1], Some(10));
}
