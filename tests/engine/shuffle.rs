//! Shuffled and sharded scans.

use std::collections::BTreeSet;

use tarsia::{ErrorKind, Filter, col};

use crate::support::*;

async fn fixture() -> Fixture {
    Fixture::with(batch([("id", ints(0..4000)), ("v", ints((0..4000).map(|id| id % 7)))]), &[], cut(500, 128))
        .await
}

#[tokio::test]
async fn shards_have_every_row_exactly_once() {
    let fixture = fixture().await;
    fixture.table.delete(&col("v").eq(3).or(col("id").lt(600))).await.unwrap();
    fixture.table.update(&[("v", constant(0))], &col("id").gt(3900)).await.unwrap();
    for filter in [Filter::ALL, col("v").lt(2).and(col("id").gt(1700)), col("id").lt(0)] {
        let scan = fixture.scan().await.filter(filter);
        let expected = numbers(scan.clone(), "id").await;
        for (seed, count) in [(None, 3), (Some(1), 1), (Some(2), 5)] {
            let (scan, mut ids) = (seed.map_or(scan.clone(), |seed| scan.clone().shuffle(seed)), Vec::new());
            for rank in 0..count {
                let shard = scan.clone().shard(rank, count);
                let part = numbers(shard.clone(), "id").await;
                assert_eq!(shard.count().await.unwrap(), part.len() as u64);
                ids.extend(part);
            }
            assert!(seed.is_some() || ids.is_sorted());
            ids.sort();
            assert_eq!(ids, expected);
        }
    }
}

#[tokio::test]
async fn the_order_is_mixed_across_files_and_depends_on_the_seed() {
    let fixture = fixture().await;
    let ids = numbers(fixture.scan().await.shuffle(1), "id").await;
    assert_eq!(numbers(fixture.reopened().await.shuffle(1).batch_size(7), "id").await.len(), 4000);
    assert_eq!(numbers(fixture.scan().await.shuffle(1).batch_size(7), "id").await, ids);
    assert_eq!(numbers(fixture.scan().await.shuffle(1).limit(10), "id").await, ids[..10]);
    assert_ne!(numbers(fixture.scan().await.shuffle(2), "id").await[..10], ids[..10]);
    assert!(ids[..100].iter().map(|id| id / 500).collect::<BTreeSet<_>>().len() >= 6);
    assert!(ids.windows(2).filter(|pair| pair[1] == pair[0] + 1).count() < 40);
    let values = numbers(fixture.scan().await.shuffle(1), "v").await;
    assert_eq!(values, ids.iter().map(|id| id % 7).collect::<Vec<_>>());
}

#[tokio::test]
async fn shards_are_even_and_must_exist() {
    let scan = fixture().await.scan().await.shuffle(0);
    for (rank, count, rows) in [(0, 3, 1333), (2, 3, 1334), (0, usize::MAX, 0)] {
        assert_eq!(scan.clone().shard(rank, count).count().await.unwrap(), rows);
    }
    assert_eq!(scan.shard(3, 3).collect().await.unwrap_err().kind(), ErrorKind::InvalidInput);
}
