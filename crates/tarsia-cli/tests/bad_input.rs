//! Bad input gets an error that names it and a non-zero exit, and changes nothing.

use crate::sandbox::Sandbox;

#[test]
fn bad_statements() {
    let db = Sandbox::new();
    db.sql("CREATE TABLE t (id INT NOT NULL, small TINYINT, word STRING); INSERT INTO t VALUES (1, 1, '7'), (2, 100, 'seven')");
    let before = db.files();
    for (statement, named) in [
        ("UPDATE t SET smal = 1", "\"smal\""),
        ("UPDATE t SET small = wort", "Did you mean \"word\""),
        ("UPDATE missing SET a = 1", "\"missing\""),
        ("UPDATE t SET small = word", "seven"),
        ("UPDATE t SET small = small * 2", "200"),
        ("UPDATE t SET small = id / 2", "0.5"),
        ("UPDATE t SET id = NULL WHERE id = 2", "\"id\""),
        ("INSERT INTO t (small) VALUES (1)", "\"id\""),
        ("UPDATE t SET small = s.v FROM (VALUES (2, 1), (2, 2)) s(k, v) WHERE id = k", "id = 2"),
        ("DELETE FROM t; SELEC 1", "SELEC"),
        ("DELETE FROM t WHERE id = @id", "@id"),
        ("BEGIN; UPDATE t SET small = id", "before COMMIT"),
    ] {
        db.fails(&["sql", "db", statement], &["error: ", named]);
        assert!(db.files() == before, "{statement} changed the database");
    }
    db.fails(&["sql", "db", "-f", "absent.sql"], &["absent.sql"]);
    db.fails(&["sql", "db", "SELECT @a", "--param", "a:DATE=soon"], &["soon"]);
}

#[test]
fn a_dry_run_changes_nothing() {
    let db = Sandbox::new();
    db.sql("CREATE TABLE t (id INT) PARTITIONED BY (dt STRING); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'b')");
    let before = db.files();
    let script = "CREATE TEMPORARY TABLE s AS SELECT id FROM t; DELETE FROM t WHERE dt = @dt AND id IN (SELECT id FROM s); DROP TABLE t";
    let said = db.ok(&["sql", "db", script, "--dry-run", "--param", "dt=b", "--format", "csv"]);
    assert!(said.contains("\nt,2,2,3,") && said.contains("\nt,1,1,2,"), "{said}");
    assert!(db.files() == before);
}

#[test]
fn a_dry_run_sees_what_earlier_statements_define() {
    let db = Sandbox::new();
    db.sql("CREATE TABLE t (id INT, old INT); INSERT INTO t VALUES (1, 1), (2, 2)");
    let before = db.files();
    for (script, scan) in [
        ("ALTER TABLE t ADD COLUMN c INT; UPDATE t SET c = id; SELECT c FROM t", "\nt,1,0,2,"),
        (
            "ALTER TABLE t ADD COLUMN g INT NOT NULL GENERATED ALWAYS AS (id * 2); SELECT id, g FROM t",
            "\nt,1,1,2,",
        ),
        ("ALTER TABLE t RENAME COLUMN old TO new; SELECT new FROM t", "\nt,1,1,2,"),
        ("ALTER TABLE t DROP COLUMN old; RESTORE TABLE t COLUMNS (old, id) TO VERSION AS OF 1", "\nt,1,1,2,"),
        (
            "CREATE TABLE u AS SELECT id FROM t; ALTER TABLE u ADD c INT; INSERT INTO u VALUES (1, DEFAULT); SELECT c FROM u",
            "\nu,0,0,0,",
        ),
        ("DROP TABLE t; CREATE TABLE t (c INT); SELECT c FROM t", "\nt,0,0,0,"),
        (
            "CREATE TEMPORARY TABLE t (a INT); ALTER TABLE t ADD b INT; SELECT b FROM t; DROP TABLE t; SELECT id FROM t",
            "\nt,1,1,2,",
        ),
    ] {
        let said = db.ok(&["sql", "db", script, "--dry-run", "--format", "csv"]);
        assert!(said.contains(scan), "{script}: {said}");
    }
    for (script, cause) in [
        ("ALTER TABLE t DROP COLUMN old; SELECT old FROM t", "no column"),
        ("BEGIN; ALTER TABLE t ADD COLUMN c INT; ROLLBACK; SELECT c FROM t", "no column"),
        ("DROP TABLE t; SELECT * FROM t", "drops table"),
        ("SELECT 1; CREATE TABLE t (a INT)", "already exists"),
    ] {
        db.fails(&["sql", "db", script, "--dry-run"], &[cause]);
    }
    assert!(db.files() == before);
}

#[test]
fn a_table_is_not_taken_for_an_empty_database() {
    let db = Sandbox::new();
    db.sql("CREATE TABLE t (id INT)");
    db.write("in.csv", "a\n1\n");
    let before = db.files();
    for command in [
        &["verify", "db/t"][..],
        &["info", "db/t/"],
        &["sql", "db/t", "SHOW TABLES"],
        &["import", "db/t", "u", "in.csv"],
    ] {
        db.fails(command, &["is a table: its database is db"]);
    }
    assert!(db.files() == before);
    db.fails(&["verify", "."], &["no table"]);
}
