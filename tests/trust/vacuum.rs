//! Vacuum against everything else, with the rival let in before each storage call in turn.

use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use tarsia::{ErrorKind, Filter, NewValue, Optimize, Result, Table, TableSpec, col};

use crate::memory::{Memory, database};
use crate::model::Where::{All, Below, Is};
use crate::model::*;

const NOW: Duration = Duration::ZERO;
const FOR_EVER: Duration = Duration::MAX;

/// Versions 1 and 2 have files that version 3 does not need.
async fn with_garbage() -> (Memory, Table) {
    let (memory, table) = sample(true).await;
    for op in [Op::Delete(Is(ID, 11)), Op::Optimize(Optimize::Full)] {
        op.run(&table).await.unwrap();
    }
    (memory, table)
}

/// Races `op` with a vacuum, in every order. It may fail only for want of an old version.
async fn race_vacuum(start: &Memory, op: Op, may_be_late: bool) {
    let (before, versions) = (latest(&start.table()).await, [vec![], rows(0..12)]);
    for vacuum_pauses in [true, false] {
        for call in 0.. {
            let (memory, (send, receive)) = (start.copy(), tokio::sync::oneshot::channel());
            let (table, write) = (memory.table(), op.clone());
            let write = async move |table: Table| drop(send.send(write.run(&table).await));
            let vacuum = async |table: Table| drop(table.vacuum(NOW).await.unwrap());
            let rival;
            if vacuum_pauses {
                rival = Interlude::before_call(call, write(table));
                vacuum(rival.table(&memory)).await;
            } else {
                rival = Interlude::before_call(call, vacuum(table));
                write(rival.table(&memory)).await;
            }
            if !rival.happened() {
                break;
            }
            let (table, case) = (memory.table(), format!("{op:?}, call {call}, {vacuum_pauses}"));
            let outcome: Result<_> = receive.await.unwrap();
            let expected = if outcome.is_ok() { op.apply(before.clone(), &versions) } else { before.clone() };
            if let Err(error) = outcome {
                assert!(may_be_late && error.to_string().contains("removed by VACUUM"), "{case}: {error}");
            }
            assert_eq!(latest(&table).await, expected, "{case}");
            if table.snapshot().await.unwrap().tags().contains_key("old") {
                assert_eq!(
                    read(&table.snapshot_at("old").await.unwrap()).await.unwrap(),
                    rows(0..12),
                    "{case}"
                );
            }
            assert_sound(&table).await;
        }
    }
}

#[tokio::test]
async fn races_with_a_writer() {
    let (memory, _) = with_garbage().await;
    for op in
        [Op::Append(rows(20..22)), Op::Bump(A, A, All), Op::Delete(Is(ID, 3)), Op::Optimize(Optimize::Full)]
    {
        race_vacuum(&memory, op, false).await;
    }
}

#[tokio::test]
async fn races_with_a_writer_that_reads_its_own_files_on_a_tagged_version() {
    let (memory, table) = with_garbage().await;
    let moves = Op::Set(P, 2, Below(ID, 2));
    for call in 0..30 {
        let memory = memory.copy();
        let rival = memory.table();
        let rival = Interlude::before_call(call, async move {
            Op::Tag("base".into(), 3).run(&rival).await.unwrap();
            rival.vacuum(NOW).await.unwrap();
        });
        moves.run(&rival.table(&memory)).await.unwrap();
        assert_eq!(latest(&memory.table()).await, moves.apply(latest(&table).await, &[]));
    }
}

#[tokio::test]
async fn races_with_a_restore_and_a_tag() {
    let (memory, table) = with_garbage().await;
    race_vacuum(&memory, Op::Restore(1), true).await;
    race_vacuum(&memory, Op::Tag("old".into(), 1), true).await;
    Op::Tag("old".into(), 1).run(&table).await.unwrap();
    race_vacuum(&memory, Op::Restore(1), false).await;
    race_vacuum(&memory, Op::DropTag("old".into()), false).await;
}

#[tokio::test]
async fn races_with_another_vacuum() {
    let (start, table) = with_garbage().await;
    Op::Tag("old".into(), 1).run(&table).await.unwrap();
    for call in 0.. {
        let memory = start.copy();
        let other = memory.table();
        let rival = Interlude::before_call(call, async move {
            Op::Set(A, 0, All).run(&other).await.unwrap();
            other.vacuum(NOW).await.unwrap();
        });
        rival.table(&memory).vacuum(NOW).await.unwrap();
        if !rival.happened() {
            break;
        }
        assert_eq!(latest(&memory.table()).await, Op::Set(A, 0, All).apply(rows(0..11), &[]));
        assert_eq!(read(&memory.table().snapshot_at("old").await.unwrap()).await.unwrap(), rows(0..12));
        assert_sound(&memory.table()).await;
    }
}

#[tokio::test]
async fn a_writer_of_a_kept_version_is_left_alone() {
    let (memory, table) = with_garbage().await;
    memory.lock().clock += 1_000_000;
    let rival = Interlude::before_commit(async move {
        assert_eq!(table.vacuum(Duration::from_millis(1)).await.unwrap().oldest_version, 3);
    });
    assert_eq!(Op::Bump(A, A, All).run(&rival.table(&memory)).await.unwrap().attempts, 1);
    assert_sound(&memory.table()).await;
}

#[tokio::test]
async fn readers_and_open_transactions_are_told_why() {
    let (_, table) = sample(true).await;
    Op::Delete(Is(ID, 11)).run(&table).await.unwrap();
    let (snapshot, mut txn) = (table.snapshot().await.unwrap(), table.begin().await.unwrap());
    let address = addresses(&snapshot, Is(ID, 1).filter()).await.unwrap()[0].1;
    Op::Optimize(Optimize::Full).run(&table).await.unwrap();
    table.vacuum(NOW).await.unwrap();

    let reads = [
        read(&snapshot).await.map(drop),
        snapshot.scan().limit(7).collect().await.map(drop),
        snapshot.scan().take(&[0, 8]).await.map(drop),
        snapshot.column_info().await.map(drop),
        table.snapshot_at(2).await.map(drop),
    ];
    let mut writes = vec![
        txn.change_rows(futures::stream::iter([Ok(set_at(vec![address], A, 0))])).await,
        txn.restore_columns(1, &["a"], &Below(A, 3).filter()).await,
        txn.overwrite(batch(&[]), &tarsia::Overwrite::Where(Below(A, 3).filter())).await,
    ];
    for op in [Op::Bump(A, A, All), Op::Delete(Is(ID, 3)), Op::Optimize(Optimize::Full)] {
        writes.push(op.stage(&mut txn).await);
    }
    let outcomes = reads.map(|read| (read, ErrorKind::NotFound)).into_iter();
    for (index, (outcome, kind)) in
        outcomes.chain(writes.into_iter().map(|write| (write, ErrorKind::Conflict))).enumerate()
    {
        let error = outcome.unwrap_err();
        // A restore needs the version before, which is gone for good.
        assert!(
            (error.kind() == kind || index == 6) && error.to_string().contains("VACUUM"),
            "{index}: {error:?}"
        );
    }
}

#[tokio::test]
async fn a_dry_run_names_what_vacuum_deletes() {
    let (memory, table) = with_garbage().await;
    let before = memory.data_files();
    assert_eq!(table.vacuum(FOR_EVER).await.unwrap().files, []);
    let planned = table.vacuum_dry_run(NOW).await.unwrap();
    assert_eq!(memory.data_files(), before);
    assert_eq!(table.vacuum(NOW).await.unwrap().files, planned.files);
    assert_eq!((planned.files.len(), memory.data_files().len()), (before.len() - 2, 2));
}

#[tokio::test]
async fn dropping_a_tag_leaves_no_row_map_without_its_file() {
    let (_, table) = with_garbage().await;
    Op::Tag("old".into(), 1).run(&table).await.unwrap();
    table.vacuum(NOW).await.unwrap();
    Op::DropTag("old".into()).run(&table).await.unwrap();
    assert!(!table.vacuum(FOR_EVER).await.unwrap().files.is_empty());
    assert_sound(&table).await;
}

#[tokio::test]
async fn nothing_is_deleted_if_a_kept_version_cannot_be_read() {
    let (memory, table) = with_garbage().await;
    Op::Tag("old".into(), 1).run(&table).await.unwrap();
    memory.lock().files.insert("t/_log/1.json".into(), "?".into());
    let (before, error) = (memory.data_files(), table.vacuum(NOW).await.unwrap_err());
    assert!(error.to_string().contains("t/_log/1.json"), "{error}");
    assert_eq!(memory.data_files(), before);
}

#[tokio::test]
async fn deleted_values_end_up_in_no_file() {
    const SECRET: &str = "zzsecret";
    let text = |values: &[&str]| std::sync::Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
    let columns = [
        ("id", integers(0..4)),
        ("p", text(&["x", "x", "x", SECRET])),
        ("s", text(&[SECRET, "a", "b", "c"])),
    ];
    let (memory, data) = (Memory::default(), RecordBatch::try_from_iter(columns).unwrap());
    let mut spec = TableSpec::new("t", &data.schema());
    spec.partition_by.push(tarsia::PartitionBy::Value("p".into()));
    let table = database(memory.clone()).create_table(&spec).await.unwrap();
    table.append(data).await.unwrap();
    // Enough versions for a checkpoint, with patches, folds and constants.
    for id in [1i64, 3].repeat(17) {
        table.update(&[("s", NewValue::Constant(SECRET.into()))], &col("id").eq(id)).await.unwrap();
    }
    let delete = |mut txn: tarsia::Transaction| async move {
        txn.describe("DELETE", &format!("DELETE FROM t WHERE s = '{SECRET}'"));
        txn.delete(&col("s").eq(SECRET)).await.map(|()| txn)
    };
    table.transact(delete).await.unwrap();
    Op::Optimize(Optimize::Full).run(&table).await.unwrap();
    table.vacuum(NOW).await.unwrap();

    // Bounds in the log are in base64, at any of three alignments.
    let spellings = [SECRET, "enpzZWNy", "c2VjcmV0", "enNlY3Jl"];
    let telling = |files: &std::collections::BTreeMap<String, bytes::Bytes>| -> Vec<String> {
        let tells = |bytes: &[u8]| {
            spellings.iter().any(|word| bytes.windows(word.len()).any(|run| run == word.as_bytes()))
        };
        files.iter().filter(|(_, bytes)| tells(bytes)).map(|(path, _)| path.clone()).collect()
    };
    assert!(telling(&memory.lock().archive).len() > 30);
    assert_eq!(telling(&memory.lock().files), [""; 0]);
    assert_eq!(table.snapshot().await.unwrap().scan().filter(Filter::ALL).count().await.unwrap(), 1);
}
