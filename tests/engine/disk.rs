//! What only a real file system shows.

use std::path::Path;

use tarsia::{Database, TableSpec};

use crate::support::*;

fn database(folder: &Path) -> Database {
    Database::open(folder.to_str().unwrap()).unwrap()
}

fn link_all(from: &Path, to: &Path) {
    std::fs::create_dir(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => link_all(&entry.path(), &to.join(entry.file_name())),
            false => std::fs::hard_link(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

#[tokio::test]
async fn a_copy_made_of_hard_links_goes_its_own_way() {
    let (root, rows) = (tempfile::tempdir().unwrap(), |id| batch([("id", ints([id]))]));
    let (original, copy) = (root.path().join("original"), root.path().join("copy"));
    let table = database(&original).create_table(&TableSpec::new("t", &rows(0).schema())).await.unwrap();
    table.append(rows(1)).await.unwrap();
    link_all(&original, &copy);
    table.append(rows(2)).await.unwrap();
    table.vacuum(Default::default()).await.unwrap();
    database(&copy).table("t").await.unwrap().append(rows(3)).await.unwrap();
    for (folder, expected) in [(original, [1, 2]), (copy, [1, 3])] {
        let snapshot = database(&folder).table("t").await.unwrap().snapshot().await.unwrap();
        assert_eq!(numbers(snapshot.scan(), "id").await, expected);
    }
}

#[tokio::test]
async fn a_large_file_gives_the_same_rows_copied_or_mapped() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let values: Vec<_> = (0..400_000).map(|_| rng.i64(..)).collect();
    let rows = batch((0..6).map(|index| (format!("c{index}"), ints(values.clone()))));
    let table = database(folder.path()).create_table(&TableSpec::new("t", &rows.schema())).await.unwrap();
    assert!(table.append(rows.clone()).await.unwrap().bytes_written > 16 << 20);
    let scan = table.snapshot().await.unwrap().scan();
    assert_eq!(scan.take(&[399_999]).await.unwrap(), [rows.slice(399_999, 1)]);
    assert_eq!(numbers(scan, "c5").await, values);
}
