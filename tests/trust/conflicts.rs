//! The conflict rules, each in both commit orders.

use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use tarsia::{Commit, Data, ErrorKind, Filter, NewColumn, Optimize, Overwrite, Result, Table};

use crate::memory::{Memory, database};
use crate::model::Op::{AddColumn, Append, Bump, Delete, Merge, Set};
use crate::model::Where::{All, Below, Is};
use crate::model::*;

/// What becomes of the write that loses the race for a version.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Loser {
    /// It commits its files as they are, and counts as the later write.
    Commits,
    /// The same, but it counts as the earlier.
    Precedes,
    RunsAgain,
    Fails,
}
use Loser::*;

/// Stages `loser`, commits `winners`, and lets it go on.
async fn overtaken(memory: &Memory, loser: &Op, winners: &[Op]) -> Result<Commit> {
    loser.run(&overtaken_by(memory, winners)).await
}

fn overtaken_by(memory: &Memory, winners: &[Op]) -> Table {
    let (table, winners) = (memory.table(), winners.to_vec());
    let rival = Interlude::before_commit(async move {
        for winner in winners {
            assert!(winner.run(&table).await.unwrap().bytes_written > 0, "{winner:?} did nothing");
        }
    });
    rival.table(memory)
}

/// Two partitions of one segment each, whose column `b` has two patches for a fold to merge.
async fn patched() -> (Memory, Table) {
    let (memory, table) = sample(true).await;
    for op in [Set(B, 50, Below(ID, 2)), Set(B, 51, Below(ID, 4))] {
        op.run(&table).await.unwrap();
    }
    (memory, table)
}

async fn race_after(winners: &[Op], loser: &Op, expected: Loser) {
    let (memory, table) = patched().await;
    let (before, case) = (latest(&table).await, format!("{loser:?} after {winners:?}"));
    let mut order: Vec<_> = winners.iter().collect();
    match (overtaken(&memory, loser, winners).await, expected) {
        (Err(error), Fails) => assert_eq!(error.kind(), ErrorKind::Conflict, "{case}"),
        (Ok(commit), Commits | Precedes | RunsAgain) => {
            assert_eq!(commit.attempts, if expected == RunsAgain { 2 } else { 1 }, "{case}");
            order.insert(if expected == Precedes { 0 } else { order.len() }, loser);
        }
        (outcome, _) => panic!("{case}: {outcome:?}"),
    }
    let versions = [vec![], rows(0..12)];
    assert_eq!(
        latest(&table).await,
        order.iter().fold(before, |rows, op| op.apply(rows, &versions)),
        "{case}"
    );
    assert_sound(&table).await;
}

/// Each write comes with its fate if it is the loser.
async fn race(one: (&Op, Loser), other: (&Op, Loser)) {
    race_after(std::slice::from_ref(other.0), one.0, one.1).await;
    race_after(std::slice::from_ref(one.0), other.0, other.1).await;
}

fn append() -> Op {
    Append(rows(20..24))
}

#[tokio::test]
async fn independent_updates_both_commit() {
    race((&Bump(A, A, All), Commits), (&Bump(B, B, Below(ID, 5)), Commits)).await;
    race((&Set(A, 1, Below(ID, 3)), Commits), (&Set(A, 2, Below(ID, 5)), Commits)).await;
    race((&Bump(A, A, Is(P, 0)), Commits), (&Bump(A, A, Is(P, 1)), Commits)).await;
    race((&AddColumn("x"), Commits), (&Bump(A, A, All), Commits)).await;
}

#[tokio::test]
async fn columns_that_are_added_and_filled_together_keep_their_own_values() {
    let (_, table) = sample(true).await;
    let mut staged = Vec::new();
    for (name, value) in [("x", 1i64), ("y", 2)] {
        let mut txn = table.begin().await.unwrap();
        AddColumn(name).stage(&mut txn).await.unwrap();
        txn.update(&[(name, tarsia::NewValue::Constant(value.into()))], &Below(ID, 3).filter())
            .await
            .unwrap();
        staged.push(txn);
    }
    for txn in staged {
        txn.commit().await.unwrap();
    }
    let filter = tarsia::col("x").eq(1i64).and(tarsia::col("y").eq(2i64));
    assert_eq!(table.snapshot().await.unwrap().scan().filter(filter).count().await.unwrap(), 3);
}

#[tokio::test]
async fn an_update_whose_inputs_changed_runs_again() {
    race((&Bump(A, A, All), RunsAgain), (&Bump(A, A, Below(ID, 3)), RunsAgain)).await;
    race((&Bump(B, A, All), RunsAgain), (&Set(A, 9, Is(ID, 3)), Commits)).await;
    // Statistics ruled out every row that the other write makes match.
    race((&Set(B, 0, Below(A, 1)), RunsAgain), (&Set(A, -5, Is(ID, 7)), Commits)).await;
}

#[tokio::test]
async fn an_append_commits_beside_anything_plain() {
    race((&append(), Commits), (&Append(rows(30..33)), Commits)).await;
    race((&append(), Commits), (&Bump(A, A, All), Precedes)).await;
    race((&append(), Commits), (&Delete(Below(A, 22)), Precedes)).await;
    race((&append(), Commits), (&AddColumn("x"), Commits)).await;
}

#[tokio::test]
async fn an_append_conflicts_with_a_new_not_null_column() {
    for append_wins in [true, false] {
        let table = database(Memory::default()).create_table(&spec(false)).await.unwrap();
        let (mut appends, mut alters) = (table.begin().await.unwrap(), table.begin().await.unwrap());
        append().stage(&mut appends).await.unwrap();
        alters.add_columns(&[NewColumn::from(Field::new("x", DataType::Int64, false))]).unwrap();
        let (winner, loser) = if append_wins { (appends, alters) } else { (alters, appends) };
        winner.commit().await.unwrap();
        assert_eq!(loser.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    }
}

#[tokio::test]
async fn an_append_counts_as_later_only_if_what_followed_it_can_too() {
    race_after(&[append(), Bump(B, B, All)], &Bump(A, A, All), Precedes).await;
    race_after(&[append(), Bump(B, A, All)], &Set(A, 0, All), RunsAgain).await;
    race_after(&[append(), Set(A, 1, All)], &Set(A, 2, All), RunsAgain).await;
    race_after(&[Set(A, 1, All), Bump(B, A, All)], &Set(A, 2, All), Commits).await;
}

#[tokio::test]
async fn an_update_and_a_delete_both_commit_unless_the_delete_read_the_column() {
    race((&Bump(A, A, Below(ID, 6)), Commits), (&Delete(Below(ID, 3)), Commits)).await;
    race((&Bump(A, A, All), Commits), (&Delete(Is(P, 0)), Commits)).await;
    race((&Bump(A, A, All), Commits), (&Delete(Below(A, 3)), RunsAgain)).await;
    race((&Delete(Is(ID, 2)), RunsAgain), (&Delete(Is(ID, 4)), RunsAgain)).await;
}

#[tokio::test]
async fn a_row_move_conflicts_with_any_change_to_its_rows() {
    for other in [Set(A, 9, Is(ID, 2)), Delete(Is(ID, 2)), Set(P, 3, Is(ID, 2))] {
        race((&Set(P, 2, Is(ID, 2)), RunsAgain), (&other, RunsAgain)).await;
    }
}

#[tokio::test]
async fn an_inserting_merge_conflicts_with_new_or_deleted_rows_in_its_partitions() {
    let merge = |p, a| Merge { p, upsert: 20, a, delete: -1 };
    race((&merge(0, 1), RunsAgain), (&merge(0, 2), RunsAgain)).await;
    race((&merge(0, 1), RunsAgain), (&append(), Commits)).await;
    race((&merge(0, 1), RunsAgain), (&Delete(Is(ID, 2)), RunsAgain)).await;
    race((&merge(0, 1), Commits), (&merge(1, 2), Commits)).await;
}

#[tokio::test]
async fn an_overwrite_fails_rather_than_lose_a_change() {
    let overwrite = Op::Overwrite(0, vec![[40, 0, 0, 0]]);
    race((&overwrite, Fails), (&append(), Commits)).await;
    race((&overwrite, Fails), (&Bump(A, A, All), RunsAgain)).await;
    race((&overwrite, Fails), (&Delete(Is(ID, 2)), RunsAgain)).await;
    race((&overwrite, Commits), (&Bump(A, A, Is(P, 1)), Commits)).await;
    // The moved row must not outlive an overwrite that counts as later.
    race((&Op::Overwrite(2, vec![[3, 2, 0, 0]]), Fails), (&Set(P, 2, Is(ID, 3)), RunsAgain)).await;
}

#[tokio::test]
async fn a_clone_conflicts_with_changes_on_either_side() {
    race((&Op::Clone(0, 2), Fails), (&Bump(A, A, Is(P, 0)), Commits)).await;
    race((&Op::Clone(0, 2), Fails), (&Append(vec![[40, 2, 0, 0]]), Commits)).await;
    race((&Op::Clone(0, 2), Commits), (&Bump(A, A, Is(P, 1)), Commits)).await;
}

#[tokio::test]
async fn a_fold_disturbs_nothing() {
    let others = [
        Bump(B, B, Below(ID, 3)),
        Set(B, 0, All),
        Delete(Below(B, 60)),
        append(),
        Set(P, 2, Is(ID, 2)),
        Op::Overwrite(0, vec![]),
        Op::Clone(0, 2),
        Op::Optimize(Optimize::Columns),
        Op::Optimize(Optimize::Full),
    ];
    let fold = Op::Optimize(Optimize::Columns);
    for other in others {
        race((&fold, Commits), (&other, Commits)).await;
    }
    race((&fold, RunsAgain), (&Op::Restore(1), Commits)).await;

    let (memory, table) = patched().await;
    let (loser, whole) = (overtaken_by(&memory, &[fold]), &Overwrite::Table(batch(&[]).schema()));
    let replace =
        loser.transact(|mut txn| async move { txn.overwrite(batch(&rows(0..2)), whole).await.map(|()| txn) });
    assert_eq!((replace.await.unwrap().attempts, latest(&table).await), (1, rows(0..2)));
}

#[tokio::test]
async fn a_losing_rewrite_gives_up_and_a_losing_statement_runs_again() {
    let rewrite = Op::Optimize(Optimize::Full);
    for other in [Bump(A, A, Is(P, 0)), Delete(Is(ID, 2)), Set(P, 2, Is(ID, 2))] {
        race((&rewrite, Commits), (&other, RunsAgain)).await;
    }
    race((&rewrite, Commits), (&rewrite, Commits)).await;
    race((&rewrite, Commits), (&append(), Commits)).await;

    let (memory, table) = patched().await;
    let before = addresses(&table.snapshot().await.unwrap(), Filter::ALL).await.unwrap();
    overtaken(&memory, &rewrite, &[Bump(A, A, Is(P, 0))]).await.unwrap();
    let after = addresses(&table.snapshot().await.unwrap(), Filter::ALL).await.unwrap();
    assert!(
        before.iter().all(|row| after.contains(row) == (row.0 % 2 == 0)),
        "only partition 1 is rewritten"
    );
}

#[tokio::test]
async fn a_write_by_address_is_translated_past_a_rewrite() {
    let (memory, table) = sample(true).await;
    let address = addresses(&table.snapshot().await.unwrap(), Is(ID, 5).filter()).await.unwrap()[0].1;
    let loser = overtaken_by(&memory, &[Delete(Is(ID, 1)), Op::Optimize(Optimize::Full)]);
    assert_eq!(loser.change_rows(&[set_at(vec![address], A, -1)]).await.unwrap().attempts, 2);
    assert_eq!(
        latest(&table).await,
        Set(A, -1, Is(ID, 5)).apply(Delete(Is(ID, 1)).apply(rows(0..12), &[]), &[])
    );
}

#[tokio::test]
async fn a_row_map_never_holds_provisional_addresses() {
    let (memory, table) = sample(true).await;
    let address = addresses(&table.snapshot().await.unwrap(), Is(ID, 5).filter()).await.unwrap()[0].1;
    let twice = |mut txn: tarsia::Transaction| async move {
        txn.optimize(Optimize::Full, &Filter::ALL, None).await?;
        txn.optimize(Optimize::Full, &Filter::ALL, None).await.map(|()| txn)
    };
    overtaken_by(&memory, &[append()]).transact(twice).await.unwrap();
    table.change_rows(&[set_at(vec![address], A, -1)]).await.unwrap();
    assert_eq!(latest(&table).await, Set(A, -1, Is(ID, 5)).apply(append().apply(rows(0..12), &[]), &[]));
}

#[tokio::test]
async fn a_restore_conflicts_with_all_work_planned_before_it() {
    for other in [append(), Bump(A, A, All), Delete(Is(ID, 2))] {
        race((&Op::Restore(1), RunsAgain), (&other, RunsAgain)).await;
    }
}

#[tokio::test]
async fn a_stream_that_cannot_be_replayed_returns_the_conflict() {
    let (memory, table) = patched().await;
    let stream = Data::stream(futures::stream::iter([Ok(batch(&rows(20..22)))]));
    let error = overtaken_by(&memory, &[Op::Restore(1)]).append(stream).await.unwrap_err();
    assert_eq!((error.kind(), latest(&table).await), (ErrorKind::Conflict, rows(0..12)));
}

#[tokio::test]
async fn a_writer_never_commits_into_a_dropped_or_replaced_table() {
    for (drops, creates) in [(true, false), (true, true), (false, true)] {
        let (memory, table) = sample(true).await;
        let (db, mut txn) = (database(memory.clone()), table.begin().await.unwrap());
        append().stage(&mut txn).await.unwrap();
        if drops {
            db.drop_table("t").await.unwrap();
        }
        if creates {
            let mut spec = spec(false);
            spec.replace = true;
            db.create_table(&spec).await.unwrap();
        }
        assert_eq!(txn.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
        let rows = table.snapshot().await.map(|snapshot| snapshot.rows()).map_err(|error| error.kind());
        assert_eq!(rows, if creates { Ok(0) } else { Err(ErrorKind::NotFound) });
        assert_eq!(memory.data_files().is_empty(), drops);
    }
}

#[tokio::test]
async fn a_drop_that_loses_to_a_writer_frees_its_files_too() {
    let (memory, table) = sample(true).await;
    let rival = Interlude::before_commit(async move { drop(append().run(&table).await.unwrap()) });
    assert_eq!(memory.hooked(rival).drop_table("t").await.unwrap().version, 3);
    assert_eq!(memory.data_files().len(), 0);
}

#[tokio::test]
async fn of_two_creators_one_wins() {
    let memory = Memory::default();
    let db = database(memory.clone());
    let rival = Interlude::before_commit(async move { drop(db.create_table(&spec(true)).await.unwrap()) });
    let error = memory.hooked(rival).create_table(&spec(false)).await.unwrap_err();
    assert!(error.to_string().contains("already exists"), "{error}");
    assert_eq!(memory.table().snapshot().await.unwrap().partition_by().len(), 1);
}

#[tokio::test]
async fn a_request_commits_once() {
    for vacuums in [false, true] {
        let (memory, table) = sample(false).await;
        let first = table.with_request_id("job");
        let rival = Interlude::before_commit(async move {
            append().run(&first).await.unwrap();
            if vacuums {
                first.vacuum(Duration::ZERO).await.unwrap();
            }
        });
        for retry in [rival.table(&memory), memory.table()] {
            assert_eq!(append().run(&retry.with_request_id("job")).await.unwrap().version, 2);
        }
        assert_eq!(latest(&table).await, append().apply(rows(0..12), &[]));
    }
}

#[tokio::test]
async fn a_dropped_table_forgets_its_requests() {
    let db = database(Memory::default());
    for _ in 0..2 {
        let table = db.create_table(&spec(false)).await.unwrap().with_request_id("job");
        append().run(&table).await.unwrap();
        assert_eq!(latest(&table).await, rows(20..24));
        db.drop_table("t").await.unwrap();
    }
}
