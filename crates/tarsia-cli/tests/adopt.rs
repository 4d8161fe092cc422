//! `tarsia adopt`.

use crate::sandbox::Sandbox;

#[test]
fn a_hive_folder_becomes_a_table_in_place() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE source AS SELECT * FROM (VALUES (1), (2)) AS v(id)");
    sandbox.write("raw/day=2024-03-01/_SUCCESS", "");
    sandbox.ok(&["export", "db", "source", "raw/day=2024-03-01/part-0.parquet"]);
    sandbox.ok(&["adopt", "db", "t", "raw"]);
    sandbox.sql("ALTER TABLE t ADD COLUMN twice BIGINT; UPDATE t SET twice = id * 2");
    assert_eq!(sandbox.sql("SELECT * FROM t ORDER BY id"), "id,day,twice\n1,2024-03-01,2\n2,2024-03-01,4\n");
    sandbox.ok(&["info", "db", "t"]);
    sandbox.fails(&["adopt", "db", "t", "raw"], &["already exists"]);
    sandbox.fails(&["adopt", "db", "u", "nowhere"], &["nowhere"]);

    std::fs::remove_file(sandbox.path("raw/day=2024-03-01/part-0.parquet")).unwrap();
    sandbox.fails(&["sql", "db", "SELECT id FROM t"], &["part-0.parquet", "missing"]);
}
