//! The scripts in `examples/`.

use crate::sandbox::Sandbox;

fn example(name: &str) -> String {
    format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The bytes that each version of a table wrote.
fn bytes(db: &Sandbox, table: &str) -> Vec<u64> {
    let rows = db.lines(&format!("SELECT bytes FROM history('{table}') ORDER BY version"));
    rows.iter().map(|bytes| bytes.parse().unwrap()).collect()
}

#[test]
fn features() {
    let db = Sandbox::new();
    assert!(db.ok(&["sql", "db", "-f", &example("features.sql")]).contains("gold"));
    let tiers = db.lines("SELECT tier, count(spend_per_visit) FROM users GROUP BY tier ORDER BY tier");
    assert_eq!(tiers, ["gold,666", "silver,1334", "unknown,198000"]);
    let [load, add, backfill, update] = bytes(&db, "users")[..] else { panic!("four versions") };
    assert!(add < 2000 && backfill < load / 3 && update < load / 100, "{load} {add} {backfill} {update}");
}

#[test]
fn daily_snapshot() {
    let db = Sandbox::new();
    db.ok(&["sql", "db", "-f", &example("daily_snapshot.sql")]);
    let day = |dt: &str| {
        db.lines(&format!(
            "SELECT count(*), max(id), sum(id * balance), count(token) FROM accounts WHERE dt = '{dt}'"
        ))
    };
    assert!(day("cloned")[0].starts_with("100000,100100,"));
    assert_eq!(day("cloned"), day("rebuilt"));
    let [_, _, rebuilt, cloned] = bytes(&db, "accounts")[..] else { panic!("four versions") };
    assert!(cloned < rebuilt / 50, "{cloned} against {rebuilt}");
}
