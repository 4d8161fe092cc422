//! Every type goes through base files and every kind of layer, and comes back the same.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::{DataType as T, Field, TimeUnit};
use fastrand::Rng;
use tarsia::{Change, Filter, NewColumn, Optimize, Overwrite, Value, col};

use crate::samples::{dictionary, flat_types, list, map, nested_types, record, sample};
use crate::support::*;

const ROWS: usize = 150;

/// A column `v`, and the text of the values that it should have.
struct Trip {
    fixture: Fixture,
    data_type: T,
    expected: Vec<String>,
    rng: Rng,
}

impl Trip {
    /// Always a slice of a longer array.
    fn values(&mut self, len: usize) -> ArrayRef {
        sample(&self.data_type, len + 8, self.rng.u8(..3) > 0, &mut self.rng).slice(3, len)
    }

    fn one_value(&mut self) -> ArrayRef {
        sample(&self.data_type, 4, false, &mut self.rng).slice(2, 1)
    }

    async fn check(&mut self, stage: &str) {
        let scan = self.fixture.reopened().await.columns(["v"]);
        let batches = scan.collect().await.unwrap();
        assert_eq!(batches[0].column(0).data_type(), &self.data_type);
        let actual: Vec<_> = batches.iter().flat_map(|batch| shown(batch.column(0))).collect();
        assert_eq!(actual, self.expected, "after {stage}");
        let indices: Vec<_> = (0..9).map(|_| self.rng.u64(..actual.len() as u64)).collect();
        let expected: Vec<_> = indices.iter().map(|&index| actual[index as usize].clone()).collect();
        assert_eq!(shown(scan.take(&indices).await.unwrap()[0].column(0)), expected, "take after {stage}");
    }

    async fn set(&mut self, count: usize) {
        let mut rows: Vec<_> = (0..self.expected.len()).collect();
        self.rng.shuffle(&mut rows);
        rows.truncate(count);
        let (all, values) = (addresses(self.fixture.scan().await).await, self.values(rows.len()));
        rows.iter().zip(shown(&values)).for_each(|(&row, value)| self.expected[row] = value);
        let rows = UInt64Array::from_iter_values(rows.iter().map(|&row| all.value(row)));
        self.fixture.table.change_rows(&[Change::update(rows, batch([("v", values)]))]).await.unwrap();
    }
}

async fn round_trip(data_type: T, seed: u64) {
    let options = if seed & 1 == 0 { cut(100, 32) } else { cut(1000, 1000) };
    let fixture = Fixture::with(batch([("id", ints(0..10))]), &[], options).await;
    let table = fixture.table.clone();
    let mut trip =
        Trip { fixture, data_type: data_type.clone(), expected: vec![], rng: Rng::with_seed(seed) };

    let default = trip.one_value();
    trip.expected = vec![shown(&default).remove(0); 10];
    table.add_columns(&[NewColumn::new("v", data_type).with_default(Value(default))]).await.unwrap();
    let halves = [trip.values(ROWS / 2), trip.values(ROWS / 2)];
    trip.expected.extend(halves.iter().flat_map(shown));
    let rows = halves.into_iter().zip([10, 85]).map(|(v, id)| batch([("id", ints(id..id + 75)), ("v", v)]));
    table.append(rows.collect::<Vec<_>>()).await.unwrap();
    trip.check("a default and an append").await;

    trip.set(30).await;
    trip.set(7).await;
    trip.check("patches").await;
    commit!(table, optimize(Optimize::Columns, &Filter::ALL, None)).unwrap();
    trip.check("a fold").await;

    let gone = [0, 10, 11, 40, 41, 77, 159];
    table.delete(&col("id").is_in(ints(gone))).await.unwrap();
    gone.iter().rev().for_each(|&row| drop(trip.expected.remove(row as usize)));
    trip.check("a delete").await;
    trip.set(usize::MAX).await;
    trip.set(4).await;
    trip.set(4).await;
    commit!(table, optimize(Optimize::Columns, &Filter::ALL, None)).unwrap();
    trip.check("a dense layer with gaps, and folded patches").await;

    commit!(table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    trip.check("a rewrite").await;
    let value = trip.one_value();
    trip.expected.fill(shown(&value).remove(0));
    table.update(&[("v", constant(Value(value)))], &Filter::ALL).await.unwrap();
    trip.set(20).await;
    trip.check("a patch over a constant").await;
}

async fn round_trips(types: impl IntoIterator<Item = T>) {
    let mut failed = Vec::new();
    for (data_type, seed) in types.into_iter().zip(0..) {
        if let Err(error) = tokio::spawn(round_trip(data_type.clone(), seed)).await {
            failed.push(format!("{data_type}: {error:.400}", error = error.to_string()));
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[tokio::test]
async fn flat_types_round_trip() {
    round_trips(flat_types()).await;
}

#[tokio::test]
async fn nested_types_round_trip() {
    // Twice in a row, so that each meets both sets of options.
    round_trips(nested_types().into_iter().flat_map(|data_type| [data_type.clone(), data_type])).await;
}

#[tokio::test]
async fn flat_types_round_trip_inside_a_list() {
    let fields =
        flat_types().into_iter().enumerate().map(|(at, kind)| Field::new(format!("f{at}"), kind, true));
    let fields: Vec<_> = fields.collect();
    round_trips(fields.chunks(8).map(|fields| list(T::Struct(fields.to_vec().into())))).await;
}

fn is_never_packed(values: &T) -> bool {
    matches!(values, T::Null | T::Boolean | T::Duration(_) | T::Interval(_))
}

#[tokio::test]
async fn dictionaries_that_arrow_cannot_pack_become_plain_columns() {
    for values in flat_types().into_iter().filter(is_never_packed) {
        let packed = sample(&dictionary(T::Int8, values.clone()), 20, true, &mut Rng::with_seed(0));
        let fixture = Fixture::with(batch([("v", packed.clone())]), &[], cut(100, 100)).await;
        assert_eq!(fixture.scan().await.collect().await.unwrap()[0].column(0), &cast(&packed, &values));
    }
}

#[tokio::test]
async fn narrow_dictionary_keys_do_not_limit_a_nested_column() {
    let word = dictionary(T::Int8, T::Utf8);
    for data_type in [list(word.clone()), map(T::Int32, word.clone()), record(&[("words", list(word), true)])]
    {
        let mut rng = Rng::with_seed(0);
        let parts: Vec<_> = (0..8).map(|_| sample(&data_type, 100, true, &mut rng)).collect();
        let fixture = Fixture::with(batch([("v", parts[0].slice(0, 0))]), &[], cut(1000, 1000)).await;
        fixture
            .table
            .append(parts.iter().map(|part| batch([("v", part.clone())])).collect::<Vec<_>>())
            .await
            .unwrap();
        assert_eq!(column(fixture.scan().await, "v").await, parts.iter().flat_map(shown).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn dictionaries_round_trip() {
    let keys = [T::Int8, T::UInt8, T::Int16, T::UInt32, T::Int64].into_iter().cycle();
    let values = flat_types().into_iter().filter(|values| !is_never_packed(values));
    round_trips(keys.zip(values).map(|(key, value)| dictionary(key, value))).await;
}

#[tokio::test]
async fn narrow_dictionary_keys_do_not_limit_a_column() {
    let words =
        |range: std::ops::Range<i64>| cast(&cast(&ints(range), &T::Utf8), &dictionary(T::Int8, T::Utf8));
    let fixture = Fixture::with(batch([("v", words(0..100))]), &[], cut(1000, 1000)).await;
    fixture
        .table
        .append(vec![batch([("v", words(100..200))]), batch([("v", words(200..300))])])
        .await
        .unwrap();
    commit!(fixture.table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    assert_eq!(column(fixture.scan().await, "v").await, shown(&ints(0..300)));
    assert_eq!(column(fixture.scan().await.filter(col("v").eq("250")), "v").await, ["250"]);
}

#[tokio::test]
async fn widening_keeps_every_value() {
    let vector = |item| T::new_fixed_size_list(item, 2, true);
    let pairs = [
        (T::Int8, T::Float16),
        (T::UInt8, T::Decimal32(5, 2)),
        (T::UInt32, T::Int64),
        (T::UInt64, T::Decimal128(20, 0)),
        (T::Int64, T::Decimal256(40, 2)),
        (T::Float16, T::Float64),
        (T::Decimal32(9, 2), T::Decimal64(12, 4)),
        (T::Decimal256(5, 4), T::Decimal32(9, 5)),
        (T::Null, record(&[("x", T::Int32, false)])),
        (T::Null, T::Timestamp(TimeUnit::Second, None)),
        (list(T::Null), list(T::Utf8)),
        (list(T::Int16), T::new_large_list(T::Int64, true)),
        (vector(T::Float32), vector(T::Float64)),
    ];
    for (narrow, wide) in pairs {
        let mut rng = Rng::with_seed(1);
        let (old, new) = (sample(&narrow, 40, true, &mut rng), sample(&wide, 1, false, &mut rng));
        let fixture = Fixture::with(batch([("id", ints(0..40)), ("v", old.clone())]), &[], cut(25, 10)).await;
        fixture.table.alter(|txn| txn.widen_column("v", &wide)).await.unwrap();
        fixture.table.update(&[("v", constant(Value(new.clone())))], &col("id").eq(7)).await.unwrap();
        let mut expected = shown(&cast(&old, &wide));
        expected[7] = shown(&new).remove(0);
        assert_eq!(column(fixture.scan().await, "v").await, expected, "{narrow} to {wide}");
    }
}

#[tokio::test]
async fn any_flat_type_names_a_partition() {
    for data_type in flat_types().into_iter().filter(|kind| !kind.is_floating() && *kind != T::Null) {
        // The same value, once beside a NULL and once alone.
        let value = sample(&data_type, 1, false, &mut Rng::with_seed(2));
        let indices = UInt64Array::from(vec![Some(0), None, Some(0)]);
        let keys = arrow::compute::take(&value, &indices, None).unwrap();
        let fixture = Fixture::with(batch([("id", ints(0..3)), ("p", keys)]), &["p"], cut(10, 10)).await;
        let rows = batch([("id", ints([9])), ("p", Arc::clone(&value))]);
        commit!(fixture.table, overwrite(rows, &Overwrite::WrittenPartitions)).unwrap();
        assert_eq!(column(fixture.scan().await, "id").await, ["1", "9"], "{data_type}");
        let chosen = fixture.scan().await.filter(col("p").eq(Value(value)));
        assert_eq!(column(chosen, "id").await, ["9"], "{data_type}");
    }
}
