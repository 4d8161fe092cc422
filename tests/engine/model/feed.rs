//! Replaying the change feed onto an old version, which must give the new one.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::array::{Array, AsArray};
use fastrand::Rng;
use futures::TryStreamExt;
use tarsia::{ROW_ID, Table};

use super::plain::{Cell, Plain, cells, rows_of};
use crate::support::shown;

/// Covers the whole history, in stretches of random lengths.
pub async fn check(table: &Table, versions: &BTreeMap<u64, Plain>, rng: &mut Rng) {
    let history = table.history().await.unwrap();
    let maintenance = history.iter().filter(|entry| entry.operation == "OPTIMIZE");
    let maintenance: HashSet<_> = maintenance.map(|entry| entry.version).collect();
    let (mut after, last) = (0, *versions.keys().last().unwrap());
    while after < last {
        let longest = rng.choice([3, 25]).unwrap();
        let mut to = last.min(after + rng.u64(1..longest));
        while versions[&to].generation != versions[&after].generation {
            let refusal = table.changes(Some(after), Some(to), None).await.unwrap_err();
            assert!(refusal.to_string().contains("replaced"), "{refusal}");
            to -= 1;
        }
        if to > after {
            let changed = replay(table, (after, &versions[&after]), (to, &versions[&to])).await;
            assert!(changed.is_disjoint(&maintenance), "{changed:?} and {maintenance:?}");
        }
        after = to.max(after + 1);
    }
}

/// Returns the versions that changed something.
async fn replay(table: &Table, (after, start): (u64, &Plain), (to, end): (u64, &Plain)) -> HashSet<u64> {
    let names = start.columns.iter().map(|column| column.name.as_str()).chain([ROW_ID]);
    let scan = table.snapshot_at(after).await.unwrap().scan().columns(names);
    let mut rows = HashMap::<Cell, Vec<Cell>>::new();
    for row in rows_of(&scan.collect().await.unwrap()) {
        let columns = end.columns.iter();
        let cells =
            columns.map(|column| start.place_of(column.identity).map_or(column.default, |at| row[at]));
        rows.insert(row[start.columns.len()], cells.collect());
    }

    let (feed, mut changed) = (table.changes(Some(after), Some(to), None).await.unwrap(), HashSet::new());
    for batch in feed.stream().try_collect::<Vec<_>>().await.unwrap() {
        let side = |name: &str| {
            rows_of(&[crate::support::batch(
                batch[name].as_struct().columns().iter().map(|values| ("", values.clone())),
            )])
        };
        let (versions, changes) = (cells(&batch["version"]), shown(&batch["change"]));
        let (old, new) = (side("old"), side("new"));
        for (row, address) in cells(&batch[ROW_ID]).into_iter().enumerate() {
            let about =
                format!("{} of {address:?} in {:?}, from {after} to {to}", changes[row], versions[row]);
            let present = match changes[row].as_str() {
                "delete" => rows.remove(&address),
                _ => rows.insert(address, new[row].clone()),
            };
            assert_eq!(present.as_ref(), batch["old"].is_valid(row).then(|| &old[row]), "{about}");
            if changes[row] == "update" {
                let written = shown(&batch["columns"].as_list::<i32>().value(row));
                let mut others =
                    end.columns.iter().enumerate().filter(|(_, column)| !written.contains(&column.name));
                assert!(!written.is_empty() && others.all(|(at, _)| old[row][at] == new[row][at]), "{about}");
            }
            changed.insert(versions[row].unwrap() as u64);
        }
    }
    let mut replayed: Vec<_> = rows.into_values().collect();
    let mut expected: Vec<_> = end.rows.iter().map(|row| row.cells.clone()).collect();
    replayed.sort();
    expected.sort();
    assert_eq!(replayed, expected, "from {after} to {to}");
    changed
}
