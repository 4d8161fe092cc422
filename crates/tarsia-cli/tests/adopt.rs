//! `tarsia adopt`.

use crate::sandbox::Sandbox;

#[test]
fn an_export_does_not_replace_a_file_that_a_kept_version_needs() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE source AS SELECT * FROM (VALUES (1), (2)) AS v(id)");
    sandbox.ok(&["export", "db", "source", "f.parquet"]);
    sandbox.ok(&["adopt", "db", "t", "f.parquet"]);
    assert_eq!(sandbox.lines("SELECT operation FROM history('t')"), ["ADOPT"]);
    let is_refused = || {
        for table in ["t", "source"] {
            sandbox.fails(
                &["export", "db", table, "db/../f.parquet", "--where", "id = 1"],
                &["\"t\" has adopted"],
            );
        }
    };
    is_refused();
    sandbox.sql("CREATE TABLE u (a INT); DROP TABLE u; DELETE FROM t WHERE id = 2; OPTIMIZE t FULL");
    is_refused();
    assert_eq!(sandbox.lines("SELECT id FROM t VERSION AS OF 0"), ["1", "2"]);

    sandbox.sql("VACUUM t RETAIN 0 HOURS");
    sandbox.ok(&["export", "db", "t", "f.parquet"]);
    assert_eq!(sandbox.lines("SELECT id FROM 'f.parquet'"), ["1"]);
}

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
