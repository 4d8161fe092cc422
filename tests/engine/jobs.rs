//! Reads and writes that many processes share. Each task here opens the database anew, and gets and
//! returns only JSON.

use std::time::Duration;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::DataType;
use tarsia::{
    Change, Database, ErrorKind, Filter, Job, JobMode, JobSpec, NewColumn, Optimize, Result, Staged,
    TableSpec, col,
};
use tarsia_tests::compiler::{Sums, generation};

use crate::support::*;

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    batch([("id", ints(ids.clone())), ("p", ints(ids.clone().map(|id| id % 2))), ("v", ints(ids))])
}

async fn fixture(count: i64) -> Fixture {
    Fixture::with(rows(0..count), &[], cut(100, 25)).await
}

async fn plan(fixture: &Fixture, mode: JobMode) -> Job {
    fixture.table.plan_job(&JobSpec::new(mode)).await.unwrap()
}

fn elsewhere(fixture: &Fixture, job: &Job) -> Job {
    let db = Database::new(fixture.storage.clone()).with_compiler(std::sync::Arc::new(Sums));
    let plan = serde_json::from_slice(&serde_json::to_vec(job.plan()).unwrap()).unwrap();
    db.table_unchecked("t").unwrap().join_job(plan)
}

fn sent(staged: Staged) -> Staged {
    serde_json::from_slice(&serde_json::to_vec(&staged).unwrap()).unwrap()
}

async fn append(fixture: &Fixture, job: &Job, rows: RecordBatch) -> Staged {
    let job = elsewhere(fixture, job);
    let mut task = job.begin().await.unwrap();
    task.append(rows).await.unwrap();
    sent(job.stage(task).unwrap())
}

/// Sets a column to `-id`.
async fn update(
    fixture: &Fixture,
    job: &Job,
    column: &str,
    ids: impl Iterator<Item = i64>,
) -> Result<Staged> {
    let (job, ids) = (elsewhere(fixture, job), ids.collect::<Vec<_>>());
    let mut task = job.begin().await?;
    let scan = fixture.table.snapshot_at(1).await?.scan();
    let (all, known) = (addresses(scan.clone()).await, numbers(scan, "id").await);
    let address = |id| all.value(known.iter().position(|known| known == id).unwrap());
    let change = Change::update(
        UInt64Array::from_iter_values(ids.iter().map(address)),
        batch([(column, ints(ids.iter().map(|id| -id)))]),
    );
    task.change_rows(futures::stream::iter([Ok(change)])).await?;
    job.stage(task).map(sent)
}

async fn merged(fixture: &Fixture, job: &Job, staged: Vec<Staged>) -> Result<Vec<Staged>> {
    let (ready, parts) = job.regroup(staged).await?;
    let mut all = vec![ready];
    for part in parts {
        all.push(sent(elsewhere(fixture, job).merge(sent(part)).await?));
    }
    Ok(all)
}

async fn assert_vacuum_leaves_only_what_is_needed(fixture: &Fixture) {
    fixture.table.vacuum(Duration::ZERO).await.unwrap();
    let needed = fixture.table.snapshot().await.unwrap().files().unwrap();
    assert_eq!(fixture.files().await, needed.iter().map(|file| format!("t/{}", file.path)).collect());
    assert_eq!(fixture.table.verify().await.unwrap().problems, [""; 0]);
}

#[tokio::test]
async fn splits_yield_each_row_once_and_in_order() {
    // The smaller size makes several shelves of segments.
    for segment_rows in [7, 100] {
        let fixture = Fixture::with(rows(0..1050), &[], cut(segment_rows, 25)).await;
        fixture.table.delete(&col("id").gt_eq(130i64).and(col("id").lt(320i64))).await.unwrap();
        for filter in [Filter::ALL, col("p").eq(1i64), col("id").gt(820i64), col("id").lt(0i64)] {
            let scan = fixture.scan().await.filter(filter);
            for (count, least) in [(1, 1), (3, 1), (7, 1000), (64, 10), (500, 1)] {
                let (splits, mut seen) = (scan.splits(count, least).unwrap(), Vec::new());
                assert!(splits.len() <= count);
                for split in &splits {
                    let ids = numbers(scan.clone().within(&split.addresses).unwrap(), "id").await;
                    assert!(if split.exact {
                        ids.len() as u64 == split.rows
                    } else {
                        ids.len() as u64 <= split.rows
                    });
                    seen.extend(ids);
                }
                assert_eq!(seen, numbers(scan.clone(), "id").await);
            }
        }
    }
    let pruned = fixture(1050).await.scan().await.filter(col("id").gt(820i64)).splits(100, 1000).unwrap();
    assert_eq!(pruned.iter().map(|split| split.rows).collect::<Vec<_>>(), [100, 100, 50]);
}

#[tokio::test]
async fn repeated_tasks_results_and_commits_count_once() {
    let fixture = fixture(10).await;
    let job = plan(&fixture, JobMode::Append).await;
    let _lost_attempt = append(&fixture, &job, rows(10..20)).await;
    let (first, second) =
        (append(&fixture, &job, rows(10..20)).await, append(&fixture, &job, rows(20..30)).await);
    fixture.table.append(rows(30..31)).await.unwrap();

    let staged = vec![first.clone(), second, first];
    let commit = elsewhere(&fixture, &job).commit(staged.clone()).await.unwrap();
    assert_eq!((commit.version, commit.rows_changed), (3, 20));
    assert_vacuum_leaves_only_what_is_needed(&fixture).await;
    assert_eq!(elsewhere(&fixture, &job).commit(staged).await.unwrap().version, 3);
    let mut ids = numbers(fixture.reopened().await, "id").await;
    ids.sort();
    assert_eq!(ids, (0..31).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_job_creates_its_table_only_at_the_commit() {
    let db = Database::in_memory();
    let (table, mut spec) = (db.table_unchecked("t").unwrap(), JobSpec::new(JobMode::Create));
    spec.table = Some(TableSpec::new("t", &rows(0..0).schema()));
    let (job, rival) = (table.plan_job(&spec).await.unwrap(), table.plan_job(&spec).await.unwrap());
    let mut task = job.begin().await.unwrap();
    task.append(rows(0..5)).await.unwrap();
    let staged = vec![job.stage(task).unwrap()];
    assert_eq!(db.table_names().await.unwrap(), [""; 0]);

    assert_eq!(rival.commit(staged.clone()).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(job.commit(staged).await.unwrap().version, 0);
    assert_eq!(rival.commit(vec![]).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(table.plan_job(&spec).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(table.snapshot().await.unwrap().rows(), 5);
}

#[tokio::test]
async fn an_overwrite_loses_no_row_that_came_after_its_read() {
    let fixture = fixture(10).await;
    fixture.table.append(rows(10..11)).await.unwrap();
    let mut spec = JobSpec::new(JobMode::Overwrite);
    spec.read_version = Some(1);
    let job = fixture.table.plan_job(&spec).await.unwrap();
    let staged = append(&fixture, &job, rows(0..10)).await;
    assert_eq!(job.commit(vec![staged]).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(fixture.table.snapshot().await.unwrap().rows(), 11);
    assert_vacuum_leaves_only_what_is_needed(&fixture).await;
}

#[tokio::test]
async fn a_vacuum_under_a_job_is_a_conflict_even_if_a_tag_keeps_its_version() {
    let fixture = fixture(10).await;
    let job = plan(&fixture, JobMode::Append).await;
    let staged = append(&fixture, &job, rows(10..20)).await;
    fixture.table.alter(|txn| txn.create_tag("kept", Some(1))).await.unwrap();
    fixture.table.vacuum(Duration::ZERO).await.unwrap();
    for job in [elsewhere(&fixture, &job), job] {
        assert_eq!(job.commit(vec![staged.clone()]).await.unwrap_err().kind(), ErrorKind::Conflict);
    }
    assert_vacuum_leaves_only_what_is_needed(&fixture).await;
}

#[tokio::test]
async fn plans_do_not_grow_with_the_table_and_appending_tasks_read_nothing() {
    let (small, large) = (fixture(100).await, fixture(9000).await);
    let size = |job: Job| serde_json::to_vec(job.plan()).unwrap().len();
    for mode in [JobMode::Append, JobMode::Overwrite, JobMode::Update] {
        assert!(size(plan(&large, mode).await) <= size(plan(&small, mode).await) + 2);
    }
    let job = large.table.join_job(plan(&large, JobMode::Overwrite).await.plan().clone());
    large.calls.take();
    let mut task = job.begin().await.unwrap();
    task.append(rows(0..10)).await.unwrap();
    let paths: Vec<_> = large.calls.take().into_iter().map(|(_, path)| path).collect();
    assert!(!paths.is_empty() && paths.iter().all(|path| path.starts_with("t/base/1-")), "{paths:?}");
}

#[tokio::test]
async fn workers_merge_the_patches_of_scattered_tasks_and_the_driver_touches_no_data() {
    let fixture = fixture(300).await;
    let mut spec = JobSpec::new(JobMode::Update);
    spec.add_columns = vec![NewColumn::new("w", DataType::Int64), NewColumn::new("v", DataType::Int64)];
    let job = fixture.table.plan_job(&spec).await.unwrap();
    let mut staged = Vec::new();
    for task in 0..3 {
        staged.push(update(&fixture, &job, "w", (task..300).step_by(3)).await.unwrap());
    }
    fixture.table.append(rows(300..301)).await.unwrap();
    fixture.table.add_columns(&[NewColumn::new("other", DataType::Int8)]).await.unwrap();

    fixture.calls.take();
    let mut staged = merged(&fixture, &job, staged).await.unwrap();
    staged.extend(staged.clone());
    let commit = job.commit(staged).await.unwrap();
    assert_eq!(fixture.data_calls(), []);
    assert_eq!((commit.version, commit.rows_changed, commit.columns), (4, 300, vec!["w".into()]));
    let old = fixture.reopened().await.filter(col("id").lt(300i64));
    assert_eq!(numbers(old, "w").await, (0..300).map(|id| -id).collect::<Vec<_>>());
    assert_vacuum_leaves_only_what_is_needed(&fixture).await;
    assert_eq!(fixture.files().await.iter().filter(|path| path.starts_with("t/layers")).count(), 1);
}

#[tokio::test]
async fn two_tasks_that_set_one_row_are_an_error_that_shows_its_key() {
    let fixture = fixture(300).await;
    let mut spec = JobSpec::new(JobMode::Update);
    spec.keys = vec!["id".into()];
    let job = fixture.table.plan_job(&spec).await.unwrap();
    for (first, second, key) in [(90..151, 150..160, 150), (100..200, 120..121, 120), (0..100, 0..100, 0)] {
        let staged = vec![
            update(&fixture, &job, "v", first).await.unwrap(),
            update(&fixture, &job, "v", second).await.unwrap(),
        ];
        let by_workers = merged(&fixture, &job, staged.clone()).await.unwrap_err();
        for error in [by_workers, job.commit(staged).await.unwrap_err()] {
            assert!(error.to_string().ends_with(&format!("with id = {key}")), "{error}");
        }
    }
    assert_eq!(fixture.table.snapshot().await.unwrap().version(), 1);
    assert_vacuum_leaves_only_what_is_needed(&fixture).await;
}

#[tokio::test]
async fn an_update_keeps_generated_columns_current_or_conflicts() {
    let fixture = fixture(50).await;
    let (column, formula) = (NewColumn::new("g", DataType::Int64), generation(0, &["v", "p"]));
    commit!(fixture.table, add_generated_column(&column, &formula)).unwrap();
    let job = plan(&fixture, JobMode::Update).await;
    job.commit(vec![update(&fixture, &job, "v", 0..4).await.unwrap()]).await.unwrap();
    assert_eq!(numbers(fixture.reopened().await, "g").await[..5], [0, 0, -2, -2, 4]);

    let job = plan(&fixture, JobMode::Update).await;
    let staged = update(&fixture, &job, "v", 4..8).await.unwrap();
    fixture.table.update(&[("p", constant(7i64))], &Filter::ALL).await.unwrap();
    assert_eq!(job.commit(vec![staged]).await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn an_update_moves_no_row_and_follows_none_that_moved_under_it() {
    let fixture = Fixture::with(rows(0..50), &["p"], cut(10, 10)).await;
    let job = plan(&fixture, JobMode::Update).await;
    assert_eq!(update(&fixture, &job, "p", 0..4).await.unwrap_err().kind(), ErrorKind::Unsupported);

    let staged = update(&fixture, &job, "v", 0..4).await.unwrap();
    commit!(fixture.table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    assert_eq!(job.commit(vec![staged]).await.unwrap_err().kind(), ErrorKind::Conflict);

    // Addresses from before the job are translated.
    let job = plan(&fixture, JobMode::Update).await;
    job.commit(vec![update(&fixture, &job, "v", 1..4).await.unwrap()]).await.unwrap();
    assert_eq!(fixture.scan().await.filter(col("v").lt(0i64)).count().await.unwrap(), 3);
}
