//! A backfill shared among workers, while tasks repeat and others write.

use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use tarsia::{
    Backfill, BackfillJob, BackfillOutcome, BackfillTask, BackfillWorker, Database, Filter, NewColumn,
    Optimize, Table, col,
};
use tarsia_tests::compiler::{Sums, generation};

use crate::support::*;

const ROWS: i64 = 600;

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    batch([("id", ints(ids.clone())), ("a", ints(ids.clone())), ("b", ints(ids))])
}

fn spec() -> Backfill {
    let mut spec = Backfill::new(&["out"], &["a"]);
    (spec.batch_rows, spec.commit_rows) = (20, 70);
    spec
}

/// Fills `out` with `2 * a`, and notes the inputs.
struct Doubler {
    worker: BackfillWorker,
    seen: Vec<i64>,
}

impl Doubler {
    fn new(fixture: &Fixture, spec: &Backfill) -> Self {
        let db = Database::new(fixture.storage.clone()).with_compiler(std::sync::Arc::new(Sums));
        Self { worker: BackfillWorker::new(db.table_unchecked("t").unwrap(), spec.clone()), seen: Vec::new() }
    }

    async fn run(&mut self, task: &BackfillTask) -> BackfillOutcome {
        let text = serde_json::to_string(task).unwrap();
        assert!(text.len() < 256, "{text}");
        let double = |inputs: &RecordBatch| {
            let inputs = inputs.column(0).as_primitive::<Int64Type>().values();
            self.seen.extend(inputs);
            Ok(vec![ints(inputs.iter().map(|a| 2 * a))])
        };
        let outcome = self.worker.run(serde_json::from_str(&text).unwrap(), double).await.unwrap();
        serde_json::from_slice(&serde_json::to_vec(&outcome).unwrap()).unwrap()
    }
}

/// Runs a backfill on three workers, and returns the inputs that they saw, sorted. `meanwhile` is
/// called between the tasks of each wave and their commit.
async fn share(fixture: &Fixture, spec: &Backfill, mut meanwhile: impl AsyncFnMut(usize)) -> Vec<i64> {
    let mut job = BackfillJob::new(fixture.table.clone(), spec.clone(), 3).unwrap();
    let mut doubler = Doubler::new(fixture, spec);
    for wave in 0.. {
        for task in job.tasks(3).await.unwrap() {
            job.accept(doubler.run(&task).await).unwrap();
        }
        if job.is_done() {
            break;
        }
        meanwhile(wave).await;
        job.commit().await.unwrap();
    }
    doubler.seen.sort();
    doubler.seen
}

async fn assert_current(fixture: &Fixture) {
    let expected: Vec<_> = numbers(fixture.reopened().await, "a").await.iter().map(|a| 2 * a).collect();
    assert_eq!(numbers(fixture.reopened().await, "out").await, expected);
    assert_eq!(fixture.table.snapshot().await.unwrap().pending_rows("out").await.unwrap(), Some(0));
    assert_eq!(fixture.table.verify().await.unwrap().problems, [""; 0]);
}

async fn set(table: &Table, column: &str, id: i64, value: i64) {
    table.update(&[(column, constant(value))], &col("id").eq(id)).await.unwrap();
}

#[tokio::test]
async fn workers_see_each_pending_row_once_and_the_driver_touches_no_data() {
    let fixture = Fixture::with(rows(0..ROWS), &[], cut(250, 50)).await;
    fixture.calls.take();
    assert_eq!(share(&fixture, &spec(), async |_| ()).await, (0..ROWS).collect::<Vec<_>>());
    assert_eq!(fixture.data_calls(), []);
    assert_current(&fixture).await;
    let layers = fixture.run(fixture.scan().await.columns(["out"])).await.1;
    assert!(layers.len() <= 3, "the patches are folded: {layers:?}");

    set(&fixture.table, "a", 7, -7).await;
    fixture.table.append(rows(ROWS..ROWS + 2)).await.unwrap();
    assert_eq!(share(&fixture, &spec(), async |_| ()).await, [-7, ROWS, ROWS + 1]);
    assert_eq!(share(&fixture, &spec(), async |_| ()).await, [0; 0]);

    let mut again = spec();
    (again.recompute, again.filter) = (true, col("id").gt_eq(500i64));
    assert_eq!(share(&fixture, &again, async |_| ()).await, (500..ROWS + 2).collect::<Vec<_>>());
    assert_current(&fixture).await;
}

#[tokio::test]
async fn a_write_to_an_input_costs_only_its_own_row() {
    let fixture = Fixture::with(rows(0..ROWS), &[], cut(250, 50)).await;
    let write = async |wave| {
        if wave == 1 {
            // The first is in a result that awaits its commit, and the second is still to be read.
            set(&fixture.table, "a", 30, -30).await;
            set(&fixture.table, "a", 200, -200).await;
        }
    };
    assert_eq!(share(&fixture, &spec(), write).await, (0..ROWS).collect::<Vec<_>>());
    assert_eq!(share(&fixture, &spec(), async |_| ()).await, [-200, -30]);
    assert_current(&fixture).await;
}

/// Whatever ran in between, a row that counts as done has the right value.
#[tokio::test]
async fn no_order_of_tasks_and_other_writes_leaves_a_stale_row_done() {
    for seed in 0..40 {
        let (mut random, fixture) =
            (fastrand::Rng::with_seed(seed), Fixture::with(rows(0..ROWS), &[], cut(130, 50)).await);
        let (table, generates) = (&fixture.table, seed % 2 == 0);
        table.add_columns(&[NewColumn::new("out", DataType::Int64)]).await.unwrap();
        if generates {
            let (column, formula) = (NewColumn::new("g", DataType::Int64), generation(0, &["out", "b"]));
            commit!(table, add_generated_column(&column, &formula)).unwrap();
        }
        let (mut job, mut doubler) =
            (BackfillJob::new(table.clone(), spec(), 3).unwrap(), Doubler::new(&fixture, &spec()));
        let (mut running, mut outcomes, mut writes) = (Vec::new(), Vec::new(), 0);
        while !job.is_done() {
            match random.u32(0..9) {
                0 | 1 => running.extend(job.tasks(random.usize(1..4)).await.unwrap()),
                2 | 3 if !running.is_empty() => {
                    let task = running.swap_remove(random.usize(..running.len()));
                    outcomes.push(doubler.run(&task).await);
                    if random.u32(0..4) == 0 {
                        outcomes.push(doubler.run(&task).await);
                    }
                }
                4 | 5 if !outcomes.is_empty() => {
                    job.accept(outcomes.swap_remove(random.usize(..outcomes.len()))).unwrap()
                }
                6 => job.commit().await.unwrap(),
                7 if writes < 8 => {
                    writes += 1;
                    disturb(table, &mut random, writes).await;
                }
                _ => {}
            }
        }
        share(&fixture, &spec(), async |_| ()).await;
        assert_current(&fixture).await;
        if generates {
            let (outs, bs) =
                (numbers(fixture.scan().await, "out").await, numbers(fixture.scan().await, "b").await);
            let expected: Vec<_> = outs.iter().zip(bs).map(|(out, b)| (out + b) % 100).collect();
            assert_eq!(numbers(fixture.scan().await, "g").await, expected, "seed {seed}");
        }
    }
}

async fn disturb(table: &Table, random: &mut fastrand::Rng, step: i64) {
    let first = random.i64(0..ROWS);
    let some = col("id").gt_eq(first).and(col("id").lt(first + random.i64(1..200)));
    match random.u32(0..10) {
        0..=2 => drop(table.update(&[("a", constant(step))], &some).await.unwrap()),
        3 | 4 => drop(table.update(&[("b", constant(step))], &some).await.unwrap()),
        5 => drop(table.delete(&some).await.unwrap()),
        6 => drop(commit!(table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap()),
        7 => drop(commit!(table, optimize(Optimize::Columns, &Filter::ALL, None)).unwrap()),
        8 => drop(table.vacuum(Duration::ZERO).await.unwrap()),
        _ => {
            let before = table.snapshot().await.unwrap().version() - 1;
            if table.snapshot_at(before).await.is_ok() && before > 3 {
                commit!(table, restore(before)).unwrap();
            }
        }
    }
}

#[tokio::test]
async fn an_output_that_is_restored_meanwhile_stays_pending() {
    let fixture = Fixture::with(rows(0..ROWS), &[], cut(250, 50)).await;
    share(&fixture, &spec(), async |_| ()).await;
    let old = fixture.table.snapshot().await.unwrap().version();
    set(&fixture.table, "a", 259, -9).await;
    share(&fixture, &spec(), async |_| ()).await;
    for id in [7, 257, 507] {
        set(&fixture.table, "a", id, -id).await;
    }
    let restore = async |wave| {
        if wave == 0 {
            commit!(fixture.table, restore_columns(old, &["out"], &col("id").eq(259))).unwrap();
        }
    };
    assert_eq!(share(&fixture, &spec(), restore).await, [-507, -257, -7]);
    assert_eq!(share(&fixture, &spec(), async |_| ()).await, [-9]);
    assert_current(&fixture).await;
}
