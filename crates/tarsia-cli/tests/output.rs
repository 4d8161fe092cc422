//! What the command prints.

use crate::sandbox::Sandbox;

#[test]
fn a_table_shows_types_and_escapes_control_characters() {
    let table = Sandbox::new().ok(&["sql", ":memory:", "SELECT chr(27) || '日本' AS s, 12 AS n"]);
    let expected = "\
┌────────────┬────────┐
│ s          │      n │
│ string     │ bigint │
├────────────┼────────┤
│ \\u{1b}日本 │     12 │
└────────────┴────────┘
";
    assert_eq!(table, expected);
}

#[test]
fn mistakes_get_a_place_and_a_suggestion() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE flights (id INT)");
    sandbox.fails(
        &["sql", "db", "SELECT 1;\nSELECT * FORM flights"],
        &["  SELECT * FORM flights\n           ^", "FROM?"],
    );
    sandbox.fails(&["info", "db", "flihgts"], &["Did you mean \"flights\"?"]);
}

#[test]
fn reading_a_database_that_does_not_exist_creates_nothing() {
    let sandbox = Sandbox::new();
    let commands: [&[&str]; 4] =
        [&["sql", "db", "SHOW TABLES"], &["info", "db"], &["verify", "db"], &["export", "db", "t", "t.csv"]];
    commands.iter().for_each(|command| sandbox.fails(command, &["there is no database at db"]));
    assert!(sandbox.names().is_empty());
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::new();
    let query = ["sql", ":memory:", "SELECT repeat('x', 1000000) AS s", "--format", "csv"];
    let mut child = sandbox.command(&query).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn info_draws_layers_and_says_what_holds_the_bytes() {
    let sandbox = Sandbox::new();
    let zeros = || {
        let info = sandbox.ok(&["info", "db", "t"]);
        ["live", "shared", "history-only", "held by tags"].map(|kind| info.contains(&format!(" 0 B {kind}")))
    };
    sandbox.sql("CREATE TABLE t (id INT, v INT) PARTITIONED BY (p STRING); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'a')");
    sandbox.sql("UPDATE t SET v = 9 WHERE id = 1");
    assert!(
        sandbox
            .ok(&["info", "db", "t"])
            .lines()
            .any(|line| line.contains("█░") && line.contains("base + 1 patch"))
    );
    assert_eq!(zeros(), [false, true, true, true]);
    sandbox.sql("ALTER TABLE t CLONE PARTITION (p='a') TO (p='b')");
    assert_eq!(zeros(), [true, false, true, true]);
    sandbox.sql("ALTER TABLE t CREATE TAG old; OPTIMIZE t FULL");
    assert_eq!(zeros(), [false, true, true, false]);
    sandbox.sql("ALTER TABLE t DROP TAG old");
    assert_eq!(zeros(), [false, true, false, true]);
}

#[test]
fn completions_know_the_subcommands_and_options() {
    let script = Sandbox::new().ok(&["completions", "bash"]);
    assert!(script.contains("export") && script.contains("--date-order"));
}
