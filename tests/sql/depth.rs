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
        ("SELECT 1", " UNION ALL SELECT 1", ""),
        ("SELECT 1 FROM t", ", t", ""),
        ("SELECT ", "a * ", "a FROM t"),
        ("SELECT ", "a + 1 = ", "a FROM t"),
        ("DELETE FROM t WHERE ", "a = 1 OR ", "true"),
        ("CREATE TABLE u (a ", "ARRAY<", "INT"),
        ("CREATE TABLE u (a INT", "[]", ")"),
    ] {
        let sql = format!("{start}{}{end}", repeated.repeat(120_000 / repeated.len()));
        let error = session.sql(&sql).await.unwrap_err().to_string();
        assert!(error.contains("nests more than") || error.contains("at most"), "{repeated}: {error}");
    }
    let of_decimals = format!("SELECT {}1::DECIMAL", "1::DECIMAL + ".repeat(600));
    assert!(session.sql(&of_decimals).await.unwrap_err().to_string().contains("nests more than"));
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

#[tokio::test(flavor = "multi_thread")]
async fn long_lists_run() {
    const TERMS: usize = 4_990;
    let list =
        |separator: &str, term: fn(usize) -> String| (0..TERMS).map(term).collect::<Vec<_>>().join(separator);
    let session = Session::new(Database::in_memory());
    lines(&session, "CREATE TABLE t AS SELECT value AS a, 1 AS b FROM generate_series(4989, 4990)").await;
    let total = TERMS * (TERMS - 1) / 2;

    let any = list(" OR ", |n| format!("a = {n} AND b = 1"));
    assert_eq!(lines(&session, &format!("SELECT a FROM t WHERE {any}")).await, ["4989"]);
    lines(&session, &format!("UPDATE t SET b = {} WHERE a = 4989", list(" + ", |n| format!("{n} * b"))))
        .await;
    assert_eq!(lines(&session, "SELECT b FROM t").await, [total.to_string(), "1".into()]);
    let halves = format!("SELECT {} AS x FROM t WHERE a = 4990", list(" - ", |_| "b / 2".into()));
    assert_eq!(lines(&session, &halves).await, ["-2494.0"]);
    let rows = format!("SELECT sum(n) FROM ({})", list(" UNION ALL ", |n| format!("SELECT {n} AS n")));
    assert_eq!(lines(&session, &rows).await, [total.to_string()]);
}

#[tokio::test]
async fn a_long_sum_means_what_short_ones_do() {
    let session = Session::new(Database::in_memory());
    lines(&session, "CREATE TABLE t (i TINYINT, f FLOAT, n INT); INSERT INTO t VALUES (5, 0.5, NULL)").await;
    let twenty = ["i"; 20].join(" + ");
    for (rest, result) in [
        ("- i", "95 Int8"),
        ("+ 1000 - i", "1095 Int64"),
        ("+ f + i", "105.5 Float32"),
        ("+ n + i", "NULL Int32"),
        ("+ 1.5::DECIMAL(3, 1) + i", "106.5 Decimal128(6, 1)"),
    ] {
        let query = format!("SELECT x, arrow_typeof(x) FROM (SELECT {twenty} {rest} AS x FROM t)");
        assert_eq!(lines(&session, &query).await, [result]);
    }
    let overflow = session.sql(&format!("UPDATE t SET n = {twenty} + {twenty}")).await.unwrap_err();
    assert!(overflow.to_string().contains("verflow"), "{overflow}");
}
