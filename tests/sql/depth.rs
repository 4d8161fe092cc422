//! Deep or long SQL runs or is refused, and never overflows the stack.

use tarsia::Database;
use tarsia_sql::Session;
use tarsia_tests::scripts::lines;

#[tokio::test(flavor = "multi_thread")]
async fn what_is_too_deep_is_refused() {
    let session = Session::new(Database::in_memory());
    lines(&session, "CREATE TABLE t AS SELECT 1 AS a").await;
    let long_case = format!("{}CASE WHEN true THEN 1 END + ", "a + ".repeat(400));
    for (start, repeated, end) in [
        ("SELECT ", "(", "1"),
        ("SELECT ", "a + ", "a FROM t"),
        ("SELECT ", "true = ", "true"),
        ("SELECT ", "NOT ", "true"),
        ("SELECT ", "- ", "1"),
        ("SELECT ", "CASE WHEN true THEN ", "1"),
        ("SELECT ", &long_case, "1 FROM t"),
        ("SELECT a", "[1]", " FROM t"),
        ("SELECT a", " BETWEEN 1 AND 2", " FROM t"),
        ("SELECT a", "::MAP<INT, INT>", " FROM t"),
        ("SELECT 1", " UNION SELECT 1", ""),
        ("SELECT 1 FROM t", ", t", ""),
        ("DELETE FROM t WHERE ", "a = 1 OR ", "true"),
        ("CREATE TABLE u (a ", "ARRAY<", "INT"),
        ("CREATE TABLE u (a INT", "[]", ")"),
    ] {
        let sql = format!("{start}{}{end}", repeated.repeat(100_000 / repeated.len()));
        let error = session.sql(&sql).await.unwrap_err().to_string();
        assert!(error.contains("nests more than") || error.contains("at most"), "{repeated}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_allowed_runs() {
    let session = Session::new(Database::in_memory());
    let sum = ["a"; 490].join(" + ");
    lines(&session, "CREATE TABLE t AS SELECT 1.0 AS a").await;
    lines(&session, &format!("UPDATE t SET a = {sum}")).await;
    for (query, result) in [
        (format!("SELECT {}true AS x", "NOT ".repeat(280)), "true"),
        (format!("SELECT {}a{} AS x FROM t", "abs(".repeat(95), ")".repeat(95)), "490.0"),
        (format!("SELECT count(*) FROM ({})", ["SELECT 1"; 366].join(" UNION ALL ")), "366"),
        (format!("SELECT a FROM t WHERE a IN ({}490)", "-1, ".repeat(5000)), "490.0"),
    ] {
        assert_eq!(lines(&session, &query).await, [result]);
    }
}
