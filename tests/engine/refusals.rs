//! Bad input gets an error that names it, and leaves no trace.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType as T, Field, IntervalUnit, Schema, TimeUnit, UnionFields, UnionMode, i256};
use tarsia::{
    Change, Commit, Database, ErrorKind, Filter, NewColumn, NewValue, Overwrite, Result, TableSpec, Value,
    col, computed,
};

use crate::samples::{dictionary, list, record};
use crate::support::*;

/// Runs a write that must fail with a message that holds `words`.
async fn refused(fixture: &Fixture, words: &str, write: impl Future<Output = Result<Commit>>) {
    let before = (fixture.table.snapshot().await.unwrap().version(), fixture.files().await);
    let error = write.await.expect_err(words);
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    assert!(error.to_string().contains(words), "{error:?} lacks {words:?}");
    assert_eq!((fixture.table.snapshot().await.unwrap().version(), fixture.files().await), before);
}

/// Twenty rows in four segments: `id` NOT NULL, and `v`.
async fn small_table() -> Fixture {
    let schema = Schema::new(vec![Field::new("id", T::Int64, false), Field::new("v", T::Int8, true)]);
    let fixture = Fixture::create(&TableSpec::new("t", &schema), cut(5, 2)).await;
    fixture.table.append(batch([("id", ints(0..20)), ("v", ints(0..20))])).await.unwrap();
    fixture
}

#[tokio::test]
async fn unsupported_types_are_refused_by_name() {
    let variants = UnionFields::try_new([0], [Field::new("a", T::Int32, true)]).unwrap();
    let types = [
        T::Union(variants, UnionMode::Dense),
        T::Interval(IntervalUnit::MonthDayNano),
        list(T::Interval(IntervalUnit::MonthDayNano)),
        record(&[]),
        T::FixedSizeBinary(0),
        T::new_fixed_size_list(T::Float32, 0, true),
        T::Decimal128(10, -2),
        T::Decimal128(0, 0),
        T::Decimal128(3, 5),
        T::Decimal128(39, 0),
        T::Decimal32(12, 0),
        list(T::Decimal64(19, 0)),
        dictionary(T::Int32, list(T::Int32)),
        dictionary(T::Utf8, T::Utf8),
        T::Map(Field::new("entries", T::Int32, false).into(), false),
        T::Map(Field::new("entries", record(&[("key", T::Utf8, false)]), false).into(), false),
        T::Timestamp(TimeUnit::Second, Some("Mars/Olympus".into())),
        list(T::Timestamp(TimeUnit::Second, Some("Mars/Olympus".into()))),
    ];
    for data_type in types {
        let db = Database::in_memory();
        let spec = TableSpec::new("t", &Schema::new(vec![Field::new("odd", data_type.clone(), true)]));
        let error = db.create_table(&spec).await.expect_err(&data_type.to_string());
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        assert!(error.to_string().starts_with("column \"odd\": a table cannot hold the type"), "{error}");
        assert_eq!(db.table_names().await.unwrap(), [""; 0]);
    }
}

#[tokio::test]
async fn values_that_do_not_fit_are_refused() {
    let floats = |value: f64| Arc::new(Float64Array::from(vec![value])) as ArrayRef;
    let listed = |items: ArrayRef| {
        let offsets = arrow::buffer::OffsetBuffer::from_lengths([items.len()]);
        let item = Field::new_list_field(items.data_type().clone(), true);
        Arc::new(ListArray::new(item.into(), offsets, items, None)) as ArrayRef
    };
    let fields = |name, values| Arc::new(StructArray::from(batch([(name, values)]))) as ArrayRef;
    let too_long: ArrayRef =
        Arc::new(Decimal128Array::from(vec![1 << 40]).with_data_type(T::Decimal128(5, 0)));
    let too_long_256 =
        Decimal256Array::from(vec![i256::from(1i64 << 40)]).with_data_type(T::Decimal256(5, 0));
    let too_long_64 = Decimal64Array::from(vec![1 << 40]).with_data_type(T::Decimal64(5, 0));
    let stamps = |unit| T::Timestamp(unit, None);
    let cases: Vec<(ArrayRef, T)> = vec![
        (ints([128]), T::Int8),
        (ints([-1]), T::UInt64),
        (ints([100_000]), T::Float16),
        (ints([1000]), T::Decimal128(4, 2)),
        (ints([1 << 40]), T::Decimal32(9, 0)),
        (ints([1]), T::Utf8),
        (ints([1]), T::Boolean),
        (ints([1]), T::Date32),
        (ints([1]), list(T::Int64)),
        (floats(1.5), T::Int32),
        (floats(f64::NAN), T::Int64),
        (floats(1e300), T::Float32),
        (floats(f64::INFINITY), T::Decimal128(10, 2)),
        (texts(&["1"]), T::Int64),
        (cast(&texts(&["abc"]), &T::Binary), T::FixedSizeBinary(2)),
        (cast(&texts(&["1.25"]), &T::Decimal128(5, 2)), T::Decimal128(5, 1)),
        (cast(&texts(&["1.25"]), &T::Decimal128(5, 2)), T::Int64),
        (cast(&texts(&["99999999"]), &T::Decimal128(8, 0)), T::Float16),
        (too_long.clone(), T::Decimal128(5, 0)),
        (too_long.clone(), T::Decimal128(6, 0)),
        (listed(too_long), list(T::Decimal128(5, 0))),
        (Arc::new(too_long_64), T::Decimal64(5, 0)),
        (Arc::new(too_long_256), T::Decimal256(5, 0)),
        (cast(&ints([1]), &stamps(TimeUnit::Nanosecond)), stamps(TimeUnit::Microsecond)),
        (cast(&ints([1 << 40]), &stamps(TimeUnit::Second)), stamps(TimeUnit::Nanosecond)),
        (cast(&ints([1]), &stamps(TimeUnit::Second)), T::Date32),
        (cast(&texts(&["9999-12-31"]), &T::Date32), stamps(TimeUnit::Nanosecond)),
        (cast(&texts(&["9999-12-31"]), &T::Date64), stamps(TimeUnit::Nanosecond)),
        (cast(&ints([1 << 40]), &T::Duration(TimeUnit::Second)), T::Duration(TimeUnit::Nanosecond)),
        (listed(ints([1, 300])), list(T::Int8)),
        (listed(ints([1, 2, 3])), T::new_fixed_size_list(T::Int64, 2, true)),
        (listed(new_null_array(&T::Int64, 1)), T::new_list(T::Int64, false)),
        (listed(new_null_array(&T::Int64, 2)), T::new_fixed_size_list(T::Int64, 2, false)),
        (fields("y", ints([1])), record(&[("x", T::Int64, true)])),
        (fields("x", ints([300])), record(&[("x", T::Int8, true)])),
        (fields("x", ints([1])), record(&[("x", T::Int64, true), ("y", T::Int64, false)])),
        (Arc::new(BooleanArray::from(vec![true])), T::Null),
    ];
    let mut failed = Vec::new();
    for (value, data_type) in cases {
        let case = format!("{} to {data_type}", value.data_type());
        let check = tokio::spawn(async move {
            let fixture = Fixture::with(batch([("v", new_null_array(&data_type, 3))]), &[], cut(2, 2)).await;
            let (table, words) = (&fixture.table, "column \"v\"");
            refused(&fixture, words, table.append(batch([("v", value.clone())]))).await;
            let values = [("v", constant(Value(value)))];
            refused(&fixture, words, table.update(&values, &Filter::ALL)).await;
        });
        failed.extend(check.await.err().map(|error| format!("{case}: {error}")));
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[tokio::test]
async fn a_write_that_fails_late_leaves_no_file() {
    let fixture = small_table().await;
    let table = &fixture.table;
    let (good, bad) =
        (batch([("id", ints(0..30)), ("v", ints(0..30))]), batch([("id", ints([1])), ("v", ints([999]))]));
    refused(&fixture, "999", table.append(vec![good.clone(), bad])).await;
    let scaled = computed(&["id"], |batch| {
        Ok(arrow::compute::kernels::numeric::mul(batch.column(0), &Int64Array::new_scalar(7))?)
    });
    refused(&fixture, "133", table.update(&[("v", NewValue::Computed(scaled))], &Filter::ALL)).await;
    let outside = Overwrite::Where(col("id").lt(10));
    refused(&fixture, "do not pass", async { commit!(table, overwrite(good, &outside)) }).await;
}

#[tokio::test]
async fn a_failed_call_leaves_its_transaction_usable() {
    let fixture = small_table().await;
    let mut txn = fixture.table.begin().await.unwrap();
    txn.delete(&col("id").gt_eq(2)).await.unwrap();
    let rows = vec![batch([("id", ints(0..30)), ("v", ints(0..30))]), batch([("id", ints([1]))])];
    assert_eq!(txn.append(rows).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let before = fixture.table.snapshot().await.unwrap().files().unwrap().len();
    txn.commit().await.unwrap();
    assert_eq!(column(fixture.scan().await, "id").await, ["0", "1"]);
    assert_eq!(fixture.files().await.len(), before + 1);
}

#[tokio::test]
async fn columns_must_match_the_table() {
    let fixture = small_table().await;
    let (table, one, null) = (&fixture.table, || ints([1]), || new_null_array(&T::Int64, 1));
    refused(&fixture, "lacks the column \"v\"", table.append(batch([("id", one())]))).await;
    refused(&fixture, "no column \"w\"", table.append(batch([("id", one()), ("v", one()), ("w", one())])))
        .await;
    refused(&fixture, "two columns", table.append(batch([("id", one()), ("v", one()), ("V", one())]))).await;
    refused(&fixture, "NOT NULL", table.append(batch([("id", null()), ("v", one())]))).await;
    refused(&fixture, "NOT NULL", table.update(&[("id", constant(Value(null())))], &col("v").eq(3))).await;
    refused(&fixture, "no column \"w\"", table.update(&[("w", constant(1))], &Filter::ALL)).await;
    refused(&fixture, "set twice", table.update(&[("v", constant(1)), ("V", constant(2))], &Filter::ALL))
        .await;
    refused(&fixture, "at least one", table.update(&[], &Filter::ALL)).await;
    refused(&fixture, "one value", table.update(&[("v", constant(Value(ints([]))))], &Filter::ALL)).await;
    refused(&fixture, "no column \"w\"", table.delete(&col("w").eq(1))).await;
    refused(&fixture, "column \"v\"", table.delete(&col("v").eq("many"))).await;
    let short = NewValue::Computed(computed(&[], |_| Ok(ints([]))));
    refused(&fixture, "0 values", table.update(&[("v", short)], &Filter::ALL)).await;
}

#[tokio::test]
async fn schema_changes_are_checked() {
    let fixture = small_table().await;
    let table = &fixture.table;
    for (name, words) in [("", "no name"), ("V", "already"), ("_ROWID", "reserved"), ("_pos", "reserved")] {
        refused(&fixture, words, table.add_columns(&[NewColumn::new(name, T::Int32)])).await;
        refused(&fixture, words, table.alter(|txn| txn.rename_column("id", name))).await;
    }
    refused(&fixture, "needs a default", table.add_columns(&[Field::new("w", T::Int32, false).into()])).await;
    refused(&fixture, "300", table.add_columns(&[NewColumn::new("w", T::Int8).with_default(300)])).await;
    refused(&fixture, "no column \"w\"", table.alter(|txn| txn.drop_column("w"))).await;
    for narrower in [T::Int32, T::UInt64, T::Float64, T::Utf8, T::Decimal128(18, 0)] {
        refused(
            &fixture,
            "cannot change column \"id\"",
            table.alter(|txn| txn.widen_column("id", &narrower)),
        )
        .await;
    }
}

#[tokio::test]
async fn a_row_is_changed_once_and_must_exist() {
    let fixture = small_table().await;
    let (table, all) = (&fixture.table, addresses(fixture.scan().await).await);
    let update = |rows| Change::update(rows, batch([("v", ints([1]))]));
    let (set, delete) = (update(all.slice(7, 1)), Change::delete(all.slice(7, 1)));
    for pair in [[&set, &set], [&set, &delete], [&delete, &set]] {
        refused(&fixture, "more than one", table.change_rows(&pair.map(Change::clone))).await;
    }
    refused(&fixture, "2 row addresses", table.change_rows(&[update(all.slice(0, 2))])).await;
    refused(&fixture, "NULL", table.change_rows(&[update(UInt64Array::new_null(1))])).await;
    for address in [5, 99 << 32, u64::MAX] {
        refused(&fixture, "no row", table.change_rows(&[update(vec![address].into())])).await;
    }

    assert_eq!(table.change_rows(&[delete.clone(), delete]).await.unwrap().rows_changed, 1);
    let late = table.change_rows(&[set]).await.unwrap();
    assert_eq!((late.rows_changed, late.rows_unmatched), (0, 1));
}

#[tokio::test]
async fn a_filter_value_is_never_rounded() {
    let (price, day) =
        (cast(&texts(&["1.01"]), &T::Decimal128(5, 2)), cast(&texts(&["2024-01-01"]), &T::Date32));
    let fixture = Fixture::with(batch([("price", price), ("day", day)]), &[], cut(5, 5)).await;
    for filter in [col("price").eq(1.009), col("price").eq("1.009"), col("day").eq("2024-01-01 12:00:00")] {
        refused(&fixture, "does not fit", fixture.table.delete(&filter)).await;
    }
    let exact = col("price").eq(1.01).and(col("price").eq("1.010")).and(col("day").eq("2024-01-01"));
    assert_eq!(fixture.scan().await.filter(exact).count().await.unwrap(), 1);
}
