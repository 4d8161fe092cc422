//! A flipped bit in any file, its truncation or its loss: the right answer, or an error that names it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use tarsia::store::{Disk, Objects, Put, Storage};
use tarsia::{Database, ErrorKind, Optimize, Result, TableSpec};

use crate::memory::Memory;
use crate::model::Where::{All, Below, Is};
use crate::model::*;

/// A table with every kind of layer, a bitmap, row maps, checkpoints, a tag and emptied records.
pub async fn with_everything() -> Memory {
    let (memory, table) = sample(true).await;
    for op in [Op::Tag("old".into(), 1), Op::Optimize(Optimize::Full)] {
        op.run(&table).await.unwrap();
    }
    table.vacuum(Duration::ZERO).await.unwrap();
    let ops = [
        Op::Bump(A, A, All),
        Op::Set(B, 5, Is(P, 0)),
        Op::Set(B, 6, Below(ID, 3)),
        Op::Delete(Is(ID, 4)),
        Op::AddColumn("x"),
    ];
    for op in ops {
        op.run(&table).await.unwrap();
    }
    memory
}

const KEPT: [u64; 7] = [1, 4, 5, 6, 7, 8, 9];

/// The latest rows, those of some kept versions, and the latest after a write to old addresses.
async fn answers(memory: &Memory) -> Vec<Result<Vec<Row>>> {
    let table = memory.table();
    let mut answers = vec![async { read(&table.snapshot().await?).await }.await];
    for version in [1, 4, 7] {
        answers.push(async { read(&table.snapshot_at(version).await?).await }.await);
    }
    let copy = memory.copy().table();
    let written = async {
        copy.change_rows(&[set_at(vec![1, 1 << 32], A, -1)]).await?;
        read(&copy.snapshot().await?).await
    };
    answers.push(written.await);
    answers
}

#[tokio::test]
async fn no_damage_gives_a_wrong_answer() {
    let sound = with_everything().await;
    let right: Vec<_> = answers(&sound).await.into_iter().map(Result::unwrap).collect();
    let (files, mut rng) = (sound.lock().files.clone(), fastrand::Rng::with_seed(1));
    for kind in ["base/", "layers/", "deletes/", "moves/", ".checkpoint", "latest"] {
        assert!(files.keys().any(|path| path.contains(kind)), "{kind}");
    }
    for (path, bytes) in &files {
        let mut damages = vec![None, Some(Bytes::new()), Some(bytes.slice(..bytes.len() - 1))];
        damages.extend((0..if path.ends_with("parquet") { 16 } else { 2 }).map(|_| {
            let mut flipped = bytes.to_vec();
            flipped[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
            Some(flipped.into())
        }));
        for damage in damages {
            let (memory, mut noticed) = (sound.copy(), false);
            memory.lock().files.remove(path);
            memory.lock().files.extend(damage.map(|bytes| (path.clone(), bytes)));
            for (answer, right) in answers(&memory).await.into_iter().zip(&right) {
                noticed |= answer.is_err();
                match answer {
                    Ok(rows) => assert_eq!(rows, *right, "{path}"),
                    Err(error) => assert!(
                        error.kind() == ErrorKind::Corrupt && error.to_string().contains(path),
                        "{path}: {error}"
                    ),
                }
            }
            let (table, report) = (memory.table(), memory.table().verify().await.unwrap());
            assert!(report.problems.iter().all(|problem| problem.contains(path)), "{path}: {report:?}");
            assert!(!noticed || !report.problems.is_empty(), "verify missed {path}");
            if noticed && !path.contains("_log") {
                let mut good = None;
                for version in KEPT {
                    let snapshot = table.snapshot_at(version).await.unwrap();
                    let uses = snapshot
                        .files()
                        .unwrap()
                        .iter()
                        .any(|file| file.kind != "moves" && path.ends_with(&file.path));
                    good = if uses { good } else { Some(version) };
                }
                assert_eq!(report.last_good_version, good, "{path}");
            }
        }
    }
}

#[tokio::test]
async fn verify_finds_the_last_version_before_a_damaged_record() {
    for (version, good) in [(9, Some(8)), (6, Some(5))] {
        let (memory, path) = (with_everything().await, format!("t/_log/{version}.json"));
        memory.lock().files.remove(&path);
        let report = memory.table().verify().await.unwrap();
        assert_eq!(
            (report.problems, report.last_good_version),
            (vec![format!("file {path} is missing")], good)
        );
        // A writer must not take the number that the loss set free.
        assert_eq!(Op::Set(A, 0, All).run(&memory.table()).await.unwrap_err().kind(), ErrorKind::Corrupt);
    }
}

#[tokio::test]
async fn a_hint_that_holds_a_version_does_not_hide_the_loss_of_its_record() {
    let (memory, table) = sample(false).await;
    memory.lock().is_remote = true;
    let version = Op::Set(A, 7, All).run(&table).await.unwrap().version;
    let (expected, path) =
        (read(&table.snapshot().await.unwrap()).await.unwrap(), format!("t/_log/{version}.json"));
    memory.lock().files.remove(&path);
    assert_eq!(memory.table().verify().await.unwrap().problems, [format!("file {path} is missing")]);
    assert_eq!(read(&memory.table().snapshot().await.unwrap()).await.unwrap(), expected);
    assert_eq!(Op::Set(A, 0, All).run(&memory.table()).await.unwrap().version, version + 1);
}

#[tokio::test]
async fn a_disk_and_an_object_store_name_a_file_that_is_cut_short_or_lost() {
    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::new(Arc::new(object_store::memory::InMemory::new()), "db".into());
    let storages: [Arc<dyn Storage>; 2] = [Arc::new(Disk::new(folder.path()).unwrap()), Arc::new(objects)];
    // A small file is read whole. A large one is mapped, or read in ranges.
    for (storage, len) in storages.iter().flat_map(|storage| [(storage, 10), (storage, 50_000)]) {
        let mut rng = fastrand::Rng::with_seed(1);
        let data = RecordBatch::try_from_iter([("c", integers((0..len).map(|_| rng.i64(..))))]).unwrap();
        let spec = TableSpec::new(format!("t{len}"), &data.schema());
        let table = Database::new(storage.clone()).create_table(&spec).await.unwrap();
        table.append(data).await.unwrap();
        let snapshot = table.snapshot().await.unwrap();
        let path = format!("t{len}/{}", snapshot.files().unwrap()[0].path);
        let whole = storage.get(&path).await.unwrap().unwrap();
        for left in [Some(whole.len() - 1), Some(whole.len() / 2), Some(0), None] {
            match left {
                Some(left) => assert!(storage.put(&path, whole.slice(..left), Put::Replace).await.unwrap()),
                None => storage.delete(&path).await.unwrap(),
            }
            let error = snapshot.scan().collect().await.unwrap_err();
            assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains(&path), "{error:?}");
            assert_eq!(table.verify().await.unwrap().last_good_version, Some(0));
        }
    }
}
