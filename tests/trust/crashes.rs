//! A power cut at every storage call of every kind of write.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tarsia::{Database, ErrorKind, Optimize, Result};
use tarsia_tests::intercept::{Call, Fate, Hook};

use crate::memory::{Loss, Memory, database};
use crate::model::Where::{All, Below, Is};
use crate::model::*;

/// Copies the storage before each call, which is all that a crash there leaves.
#[derive(Debug)]
struct Camera(Memory, Mutex<Vec<Memory>>);

#[async_trait]
impl Hook for Camera {
    async fn before(&self, call: Call, _: &str) -> Fate {
        if !matches!(call, Call::Get | Call::Open | Call::Read { .. } | Call::List) {
            self.1.lock().unwrap().push(self.0.copy());
        }
        Fate::Proceed
    }
}

/// The version, the number of columns, and the rows of the table and of each tag.
async fn observe(memory: &Memory) -> Option<(u64, usize, Vec<Vec<Row>>)> {
    let table = memory.table();
    let snapshot = match table.snapshot().await {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        found => found.unwrap(),
    };
    let mut rows = vec![read(&snapshot).await.unwrap()];
    for &version in snapshot.tags().values() {
        rows.push(read(&table.snapshot_at(version).await.unwrap()).await.unwrap());
    }
    Some((snapshot.version(), snapshot.schema().fields().len(), rows))
}

async fn crash_everywhere(start: &Memory, write: impl AsyncFnOnce(Database) -> Result<()>) {
    let (memory, old) = (start.copy(), observe(start).await);
    let camera = Arc::new(Camera(memory.clone(), Mutex::default()));
    write(memory.hooked(camera.clone())).await.unwrap();
    let new = observe(&memory).await;
    assert_ne!(old, new);

    let mut moments = camera.1.lock().unwrap().clone();
    moments.push(memory);
    for (moment, memory) in moments.iter().enumerate() {
        for loss in [Loss::Nothing, Loss::Everything, Loss::Torn, Loss::Stale] {
            let (memory, acknowledged) = (memory.after_power_cut(loss), moment + 1 == moments.len());
            let (found, db) = (observe(&memory).await, database(memory.clone()));
            assert!(found == new || found == old && !acknowledged, "moment {moment}, {loss:?}: {found:?}");
            if found.is_none() {
                // Dropping it again finishes what the crash cut short.
                assert_eq!(db.drop_table("t").await.unwrap_err().kind(), ErrorKind::NotFound);
                assert!(old.is_none() || memory.data_files().is_empty(), "moment {moment}");
                db.create_table(&spec(true)).await.unwrap();
            }
            let (table, append) = (memory.table(), Op::Append(vec![[90, 0, 0, 0]]));
            assert_sound(&table).await;
            append.run(&table).await.unwrap();
            table.vacuum(Duration::ZERO).await.unwrap();
            let mut expected = found.map_or(vec![vec![]], |(.., rows)| rows);
            expected[0] = append.apply(expected[0].clone(), &[]);
            assert_eq!(observe(&memory).await.unwrap().2, expected, "moment {moment}, {loss:?}");
        }
    }
}

async fn with_history() -> Memory {
    let (memory, table) = sample(true).await;
    for op in [
        Op::Set(B, 0, Below(ID, 2)),
        Op::Tag("kept".into(), 2),
        Op::Set(B, 1, Is(ID, 2)),
        Op::Delete(Is(ID, 4)),
    ] {
        op.run(&table).await.unwrap();
    }
    memory
}

async fn crash_in(start: &Memory, ops: impl IntoIterator<Item = Op>) {
    for op in ops {
        println!("{op:?}");
        crash_everywhere(start, async |db| op.run(&db.table("t").await?).await.map(drop)).await;
    }
}

#[tokio::test]
async fn in_changes_to_rows() {
    let ops = [
        Op::Append(rows(20..23)),
        Op::Bump(A, B, All),
        Op::Delete(Below(ID, 3)),
        Op::Overwrite(0, vec![[40, 0, 0, 0]]),
        Op::Merge { p: 0, upsert: 30, a: 0, delete: 2 },
        Op::Clone(0, 2),
    ];
    crash_in(&with_history().await, ops).await;
}

#[tokio::test]
async fn in_alter_fold_rewrite_restore_and_tag() {
    let ops = [
        Op::AddColumn("x"),
        Op::Optimize(Optimize::Columns),
        Op::Optimize(Optimize::Full),
        Op::Restore(1),
        Op::Tag("new".into(), 1),
    ];
    crash_in(&with_history().await, ops).await;
}

#[tokio::test]
async fn in_a_commit_that_writes_a_checkpoint() {
    let (memory, table) = sample(true).await;
    for value in 2..32 {
        Op::Set(A, value, All).run(&table).await.unwrap();
    }
    crash_in(&memory, [Op::Set(A, 0, All)]).await;
    Op::Set(A, 0, All).run(&table).await.unwrap();
    assert!(memory.lock().files.contains_key("t/_log/32.checkpoint.jsonl"));
}

#[tokio::test]
async fn in_create() {
    let fill =
        |mut txn: tarsia::Transaction| async move { txn.append(batch(&rows(0..4))).await.map(|()| txn) };
    crash_everywhere(&Memory::default(), async |db| db.create_table_with(&spec(true), fill).await.map(drop))
        .await;
}

#[tokio::test]
async fn in_vacuum_and_drop() {
    let memory = with_history().await;
    Op::Optimize(Optimize::Full).run(&memory.table()).await.unwrap();
    crash_everywhere(&memory, async |db| db.table("t").await?.vacuum(Duration::ZERO).await.map(drop)).await;
    crash_everywhere(&memory, async |db| db.drop_table("t").await.map(drop)).await;
}
