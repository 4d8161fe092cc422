//! Backfills, by the rows that they hand to the function.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use tarsia::{Backfill, Commit, Error, ErrorKind, Filter, Optimize, Result, Table, col, properties};

use crate::support::*;

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    batch([("id", ints(ids.clone())), ("p", ints(ids.clone().map(|id| id % 2))), ("a", ints(ids))])
}

async fn fixture(count: i64) -> Fixture {
    Fixture::with(rows(0..count), &[], cut(400, 100)).await
}

fn spec(output: &str, batch_rows: usize, commit_rows: usize) -> Backfill {
    let mut spec = Backfill::new(&[output], &["a"]);
    (spec.batch_rows, spec.commit_rows) = (batch_rows, commit_rows);
    spec
}

fn whole() -> Backfill {
    spec("out", 64, usize::MAX)
}

fn inputs(batch: &RecordBatch) -> &[i64] {
    batch.column(0).as_primitive::<Int64Type>().values()
}

fn doubled(batch: &RecordBatch) -> ArrayRef {
    ints(inputs(batch).iter().map(|a| 2 * a))
}

/// Fills each output with `2 * a`, and returns the inputs that the function saw.
async fn fill(table: &Table, spec: &Backfill) -> Vec<i64> {
    fill_with(table, spec, |_| ()).await.0
}

/// `meanwhile` is told the number of each call, while it runs.
async fn fill_with(table: &Table, spec: &Backfill, mut meanwhile: impl FnMut(usize)) -> (Vec<i64>, Commit) {
    let (mut seen, mut calls) = (Vec::new(), 0..);
    let function = |batch: &RecordBatch| {
        meanwhile(calls.next().unwrap());
        seen.extend(inputs(batch));
        Ok(vec![doubled(batch); spec.outputs.len()])
    };
    let commit = table.backfill(spec, function).await.unwrap();
    (seen, commit)
}

fn wait_for<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}

async fn pending(table: &Table) -> Option<u64> {
    table.snapshot().await.unwrap().pending_rows("out").await.unwrap()
}

async fn assert_current(fixture: &Fixture, output: &str) {
    let expected: Vec<_> = numbers(fixture.reopened().await, "a").await.iter().map(|a| 2 * a).collect();
    assert_eq!(numbers(fixture.reopened().await, output).await, expected);
    assert_eq!(fixture.table.verify().await.unwrap().problems, [""; 0]);
}

#[tokio::test]
async fn a_rerun_sees_only_new_and_changed_rows_whatever_maintenance_did() {
    for (evolves, how) in [(true, Optimize::Columns), (true, Optimize::Full), (false, Optimize::Full)] {
        let fixture = fixture(1000).await;
        let (table, flag) =
            (&fixture.table, [(properties::DATA_EVOLUTION.into(), evolves.to_string())].into());
        table.alter(|txn| txn.set_properties(&flag)).await.unwrap();
        assert_eq!(fill(table, &whole()).await.len(), 1000);
        assert_eq!(fill(table, &whole()).await.len(), 0);
        for round in 0..10 {
            let scattered = col("id").is_in(ints((0..20).map(|step| 50 * step + 3 * round)));
            table.update(&[("a", constant(-round))], &scattered).await.unwrap();
        }
        table.update(&[("p", constant(5))], &col("id").lt(500)).await.unwrap();
        table.append(rows(1000..1001)).await.unwrap();
        commit!(table, optimize(how, &Filter::ALL, None)).unwrap();
        table.vacuum(Duration::ZERO).await.unwrap();
        assert_eq!(pending(table).await, Some(201));
        assert_eq!(fill(table, &whole()).await.len(), 201);
        assert_eq!(pending(table).await, Some(0));
        assert_current(&fixture, "out").await;
    }
}

#[tokio::test]
async fn clones_and_moved_rows_stay_done_unless_an_input_changes() {
    for (inputs, again) in [(&["a"][..], 0), (&["a", "p"], 51)] {
        let fixture = Fixture::with(rows(0..100), &["p"], cut(400, 100)).await;
        let (table, spec) = (&fixture.table, Backfill::new(&["out"], inputs));
        fill(table, &spec).await;
        commit!(table, clone_partition(&[("p", 0.into())], &[("p", 2.into())], false)).unwrap();
        table.update(&[("p", constant(3))], &col("id").eq(1)).await.unwrap();
        assert_eq!(fill(table, &spec).await.len(), again);
        assert_current(&fixture, "out").await;
    }
}

#[tokio::test]
async fn a_restored_column_is_pending() {
    let table = &Fixture::with(rows(0..10), &["p"], cut(400, 100)).await.table;
    let version = fill_with(table, &whole(), |_| ()).await.1.version;
    table.update(&[("out", constant(0))], &Filter::ALL).await.unwrap();
    assert_eq!(pending(table).await, Some(0));
    commit!(table, restore_columns(version, &["out"], &col("id").lt(3))).unwrap();
    assert_eq!(fill(table, &whole()).await, [0, 2, 1]);
    commit!(table, restore_columns(version, &["out", "p"], &col("id").eq(7))).unwrap();
    assert_eq!(fill(table, &whole()).await, [7]);
}

#[tokio::test]
async fn null_is_a_result() {
    let fixture = fixture(10).await;
    let nulls = |batch: &RecordBatch| Ok(vec![Arc::new(Int64Array::new_null(batch.num_rows())) as ArrayRef]);
    fixture.table.backfill(&whole(), nulls).await.unwrap();
    assert_eq!(fill(&fixture.table, &whole()).await.len(), 0);
    assert_eq!(column(fixture.scan().await, "out").await, ["NULL"; 10]);
}

#[tokio::test]
async fn a_failing_function_keeps_what_it_did() {
    let (fixture, spec) = (fixture(100).await, spec("out", 10, usize::MAX));
    let failing = |batch: &RecordBatch| match inputs(batch)[0] {
        30 => Err(Error::invalid("out of tokens")),
        _ => Ok(vec![doubled(batch)]),
    };
    assert!(fixture.table.backfill(&spec, failing).await.unwrap_err().to_string().contains("out of tokens"));
    assert_eq!(pending(&fixture.table).await, Some(70));
    assert_eq!(fill(&fixture.table, &spec).await, Vec::from_iter(30..100));
    assert_current(&fixture, "out").await;
}

#[tokio::test]
async fn a_dropped_backfill_loses_at_most_its_round() {
    let (fixture, spec) = (fixture(100).await, spec("out", 10, 25));
    let (seen, kill) = (Mutex::new(0), tokio::sync::Notify::new());
    let function = |batch: &RecordBatch| {
        *seen.lock().unwrap() += batch.num_rows();
        if inputs(batch).contains(&60) {
            kill.notify_one();
        }
        Ok(vec![doubled(batch)])
    };
    let (killed, running) = (Box::pin(kill.notified()), Box::pin(fixture.table.backfill(&spec, function)));
    drop(futures::future::select(killed, running).await);
    let (seen, left) = (seen.into_inner().unwrap(), fill(&fixture.table, &spec).await.len());
    assert!(seen < 100 && (100..=125).contains(&(seen + left)), "{seen} and then {left}");
    assert_current(&fixture, "out").await;
}

#[tokio::test]
async fn no_commit_has_more_rows_than_asked() {
    let table = &fixture(100).await.table;
    fill(table, &spec("out", 64, 30)).await;
    let history = table.history().await.unwrap();
    let rounds: Vec<_> =
        history.iter().filter(|entry| entry.operation == "BACKFILL").map(|entry| entry.rows).collect();
    assert!(rounds.iter().sum::<u64>() == 100 && rounds.iter().all(|&rows| rows <= 30), "{rounds:?}");
}

#[tokio::test]
async fn a_filter_and_recompute_choose_rows() {
    let (fixture, mut some) = (fixture(20).await, spec("out", 2, 2));
    let table = &fixture.table;
    assert_eq!(table.snapshot().await.unwrap().pending_rows("a").await.unwrap(), None);
    some.filter = col("id").lt(5);
    assert_eq!(fill(table, &some).await, Vec::from_iter(0..5));
    assert_eq!(pending(table).await, Some(15));
    assert_eq!(fill(table, &whole()).await, Vec::from_iter(5..20));
    some.recompute = true;
    assert_eq!(fill(table, &some).await, Vec::from_iter(0..5));
    assert_eq!(pending(table).await, Some(0));
    assert_current(&fixture, "out").await;
}

#[tokio::test]
async fn several_outputs_are_filled_together() {
    let (fixture, mut both) = (fixture(10).await, Backfill::new(&["out", "text"], &["a"]));
    both.outputs[0].1 = Some(DataType::Int16);
    let function = |batch: &RecordBatch| Ok(vec![doubled(batch), cast(batch.column(0), &DataType::Utf8)]);
    assert_eq!(fixture.table.backfill(&both, function).await.unwrap().columns, ["out", "text"]);
    fixture.table.update(&[("a", constant(40))], &col("id").eq(9)).await.unwrap();
    assert_eq!(fixture.table.backfill(&both, function).await.unwrap().rows_changed, 1);
    let schema = fixture.scan().await.schema().unwrap();
    assert_eq!([3, 4].map(|at| schema.field(at).data_type()), [&DataType::Int16, &DataType::Utf8]);
    assert_eq!(column(fixture.scan().await, "text").await[8..], ["8", "40"]);
    assert_current(&fixture, "out").await;
}

#[tokio::test]
async fn a_wrong_result_is_a_clear_error_and_changes_nothing() {
    let (table, mut typed) = (&fixture(2).await.table, whole());
    typed.outputs[0].1 = Some(DataType::Int64);
    let cases = [
        (&typed, vec![ints([1])], "1 values of column \"out\" for 2 rows"),
        (&typed, vec![ints([1, 2]); 2], "2 columns"),
        (&typed, vec![texts(&["x", "y"])], "\"out\""),
        (&whole(), vec![arrow::array::new_null_array(&DataType::Null, 2)], "give the column's type"),
        (&spec("a", 1, 1), vec![ints([1])], "from itself"),
    ];
    for (spec, result, message) in cases {
        let error = table.backfill(spec, |_: &RecordBatch| Result::Ok(result.clone())).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(message), "{error}");
    }
    assert_eq!(table.snapshot().await.unwrap().version(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_backfills_beside_appends_repeat_no_row() {
    let fixture = fixture(300).await;
    let (table, specs) = (&fixture.table, [spec("out", 10, 30), spec("other", 7, 21)]);
    let appends = async {
        for id in 300..310 {
            let mut txn = table.begin().await.unwrap();
            txn.append(rows(id..id + 1)).await.unwrap();
            txn.commit().await.unwrap();
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
    };
    let (one, other, ()) = futures::join!(fill(table, &specs[0]), fill(table, &specs[1]), appends);
    for (mut seen, spec) in [one, other].into_iter().zip(&specs) {
        seen.extend(fill(table, spec).await);
        assert_eq!(seen, Vec::from_iter(0..310));
        assert_current(&fixture, &spec.outputs[0].0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn backfills_that_start_together_do_not_conflict() {
    let fixture = fixture(10).await;
    let rivals = |_| {
        wait_for(fixture.table.append(rows(10..11))).unwrap();
        wait_for(fill(&fixture.table, &spec("other", 64, 64)));
    };
    let mut first = whole();
    first.filter = col("id").lt(10);
    assert_eq!(fill_with(&fixture.table, &first, rivals).await.1.attempts, 1);
    assert_eq!(fill(&fixture.table, &whole()).await, [10]);
    assert_current(&fixture, "out").await;
    assert_current(&fixture, "other").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_updated_during_a_round_is_not_left_stale() {
    // In the first round, which starts the backfill, and in a later one.
    for (call, id) in [(1, 5), (4, 35), (4, 5)] {
        let (fixture, spec) = (fixture(100).await, spec("out", 10, 30));
        let update = |number| {
            if number == call {
                wait_for(fixture.table.update(&[("a", constant(-1))], &col("id").eq(id))).unwrap();
            }
        };
        let (seen, commit) = fill_with(&fixture.table, &spec, update).await;
        assert!(commit.attempts == 2 && seen.len() == 101, "{commit:?} after {} rows", seen.len());
        assert_current(&fixture, "out").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewrite_during_a_round_repeats_no_row() {
    let (fixture, spec) = (fixture(100).await, spec("out", 10, 30));
    let rewrite = |number| {
        if number == 4 {
            wait_for(fixture.table.delete(&col("id").eq(31))).unwrap();
            wait_for(async { commit!(fixture.table, optimize(Optimize::Full, &Filter::ALL, None)) }).unwrap();
        }
    };
    let (seen, commit) = fill_with(&fixture.table, &spec, rewrite).await;
    assert_eq!((seen, commit.attempts), (Vec::from_iter(0..100), 2));
    assert_current(&fixture, "out").await;
}

#[tokio::test]
async fn an_update_that_a_backfill_overtakes_leaves_its_row_pending() {
    for has_begun in [false, true] {
        let (fixture, mut some) = (fixture(10).await, whole());
        let table = &fixture.table;
        some.filter = col("id").eq(0);
        if has_begun {
            fill(table, &some).await;
        }
        let (values, filter) = ([("a", constant(50))], col("id").eq(5));
        let mut txn = table.begin().await.unwrap();
        txn.update(&values, &filter).await.unwrap();
        fill(table, &whole()).await;
        let outcome = txn.commit().await;
        assert_eq!(outcome.err().map(|error| error.kind()), (!has_begun).then_some(ErrorKind::Conflict));
        if !has_begun {
            table.update(&values, &filter).await.unwrap();
        }
        assert_eq!(fill(table, &whole()).await, [50]);
        assert_current(&fixture, "out").await;
    }
}
