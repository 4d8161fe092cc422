//! Old versions, and old row addresses.

use std::time::Duration;

use tarsia::{ErrorKind, Filter, Optimize, Version};

use crate::model::Where::{All, Is};
use crate::model::*;

#[tokio::test]
async fn every_version_is_found_by_number_time_and_tag() {
    let (memory, table) = sample(false).await;
    let mut versions = vec![vec![], rows(0..12)];
    for step in 0..40 {
        // A clock that jumps back must not reorder versions.
        memory.lock().clock += if step == 20 { -5000 } else { 1000 };
        let op = if step == 3 { Op::Tag("early".into(), 2) } else { Op::Bump(A, A, Is(ID, step % 12)) };
        op.run(&table).await.unwrap();
        versions.push(op.apply(versions[versions.len() - 1].clone(), &[]));
    }
    let history = table.history().await.unwrap();
    for oldest in [0, 35] {
        let age = memory.lock().clock - history[oldest].time;
        assert_eq!(
            table.vacuum(Duration::from_micros(age as u64)).await.unwrap().oldest_version,
            oldest as u64
        );
        let table = memory.table();
        for (entry, rows) in history.iter().zip(&versions) {
            let by_time = table.snapshot_at(Version::Time(entry.time)).await.map(|found| found.version());
            if entry.version >= oldest as u64 {
                assert_eq!(by_time.unwrap(), entry.version);
                assert_eq!(read(&table.snapshot_at(entry.version).await.unwrap()).await.unwrap(), *rows);
            } else {
                assert_eq!(by_time.unwrap_err().kind(), ErrorKind::NotFound);
            }
        }
        assert_eq!(table.snapshot_at(Version::Time(history[39].time - 1)).await.unwrap().version(), 38);
        assert_eq!(read(&table.snapshot_at("early").await.unwrap()).await.unwrap(), versions[2]);
    }
    for absent in [Version::Number(99), Version::Number(3), Version::Time(0), "late".into()] {
        assert_eq!(table.snapshot_at(absent).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test]
async fn addresses_from_any_version_follow_their_rows_through_rewrites_and_restores() {
    let (memory, table) = sample(false).await;
    let rewrite = || Op::Optimize(Optimize::Full);
    let steps = [
        Op::Delete(Is(ID, 0)),
        rewrite(),
        Op::Delete(Is(ID, 2)),
        rewrite(),
        Op::Restore(3),
        rewrite(),
        Op::Restore(1),
        Op::Restore(5),
        rewrite(),
    ];
    let mut known = Vec::new();
    for step in steps {
        known.extend(addresses(&table.snapshot().await.unwrap(), Is(ID, 9).filter()).await.unwrap());
        step.run(&table).await.unwrap();
        let expected = Op::Set(A, -1, Is(ID, 9)).apply(latest(&table).await, &[]);
        for (_, address) in &known {
            let copy = memory.copy().table();
            copy.change_rows(&[set_at(vec![*address], A, -1)]).await.unwrap();
            assert_eq!(latest(&copy).await, expected, "{address:x} after {step:?}");
        }
    }
    table.vacuum(Duration::ZERO).await.unwrap();
    let error = table.change_rows(&[set_at(vec![known[0].1], A, -1)]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("VACUUM"), "{error}");
}

#[tokio::test]
async fn a_tagged_column_is_restored_across_a_rewrite_and_a_vacuum() {
    let (_, table) = sample(true).await;
    let steps =
        [Op::Tag("good".into(), 1), Op::Set(A, 0, All), Op::Delete(Is(ID, 0)), Op::Optimize(Optimize::Full)];
    for step in steps {
        step.run(&table).await.unwrap();
    }
    table.vacuum(Duration::ZERO).await.unwrap();
    table
        .transact(|mut txn| async move { txn.restore_columns(1, &["a"], &Filter::ALL).await.map(|()| txn) })
        .await
        .unwrap();
    assert_eq!(latest(&table).await, rows(1..12));
}
