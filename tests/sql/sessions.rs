//! What a script cannot show: parameters, two connections, and statements fed back in.

use arrow::datatypes::DataType;
use tarsia::{Database, ErrorKind};
use tarsia_sql::datafusion::common::ScalarValue;
use tarsia_sql::{Layout, Parameters, Session};
use tarsia_tests::scripts::lines;

async fn two_sessions() -> (Session, Session) {
    let database = Database::in_memory();
    let (ours, theirs) = (Session::new(database.clone()), Session::new(database));
    lines(&ours, "CREATE TABLE t (id INT, v TINYINT); INSERT INTO t VALUES (1, 1), (2, 100)").await;
    (ours, theirs)
}

#[tokio::test]
async fn a_transaction_reads_its_own_writes_and_survives_a_failed_statement() {
    let (ours, theirs) = two_sessions().await;
    lines(&ours, "BEGIN; INSERT INTO t VALUES (3, 3); UPDATE t SET v = v + 1").await;
    assert_eq!(ours.sql("UPDATE t SET v = v * 2").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(lines(&ours, "DELETE FROM t WHERE v = 2; SELECT * FROM t").await, ["2 101", "3 4"]);
    assert_eq!(lines(&theirs, "SELECT * FROM t").await, ["1 1", "2 100"]);
    assert!(lines(&ours, "COMMIT").await[0].starts_with("2 "));
    assert_eq!(lines(&theirs, "SELECT * FROM t").await, ["2 101", "3 4"]);
}

#[tokio::test]
async fn a_transaction_runs_again_unless_it_has_shown_something() {
    for (look, commits, sum) in [("", true, "123"), ("SELECT * FROM t", false, "121")] {
        let (ours, theirs) = two_sessions().await;
        lines(&ours, &format!("BEGIN; UPDATE t SET v = v + 1; {look}")).await;
        lines(&theirs, "UPDATE t SET v = v + 10").await;
        let failure = ours.sql("COMMIT").await.err().map(|error| error.kind());
        assert_eq!(failure, (!commits).then_some(ErrorKind::Conflict));
        assert_eq!(lines(&ours, "SELECT sum(v) FROM t").await, [sum]);
    }
}

#[tokio::test]
async fn parameters_are_values() {
    let (session, _) = two_sessions().await;
    let text = "x'; DROP TABLE t; --";
    let parameters = Parameters::from([
        ("N".into(), 1i64.into()),
        ("text".into(), text.into()),
        ("zone".into(), "Asia/Tokyo".into()),
    ]);
    let script = "CREATE TABLE u AS SELECT @text AS text, v + @n AS v,
        FORMAT_TIMESTAMP('%H', TIMESTAMP_ADD('2024-01-01', INTERVAL @n HOUR), @zone) AS hour,
        DATE(TIMESTAMP '2024-01-01 20:00:00', @zone) AS day
        FROM t VERSION AS OF @n WHERE id = @n LIMIT @n";
    session.sql_with(script, &parameters).await.unwrap();
    assert_eq!(lines(&session, "SELECT * FROM u").await, [format!("{text} 2 10 2024-01-02")]);
}

#[tokio::test]
async fn show_create_table_makes_the_same_table() {
    for definition in [
        "(a TINYINT NOT NULL DEFAULT -1, b FLOAT[2] DEFAULT [1, 2], c MAP<STRING, INT>, d ARRAY<STRUCT<a INT, `b c` STRUCT<x INT>>>,
          e BINARY DEFAULT X'00ff', f TIMESTAMP(3), g DECIMAL(50, 2), h DATETIME DEFAULT '2020-01-01', \"null\" INT COMMENT 'it''s',
          \"primary\" INT, i INT GENERATED ALWAYS AS (\"null\" + 1)) PARTITIONED BY (month(h), \"order\" STRING) CLUSTERED BY (a) COMMENT 'x'",
        "(a INT) PARTITION BY _PARTITIONDATE OPTIONS (require_partition_filter = true)",
    ] {
        let (first, second) = (Session::new(Database::in_memory()), Session::new(Database::in_memory()));
        let shown = lines(&first, &format!("CREATE TABLE t {definition}; SHOW CREATE TABLE t")).await;
        assert_eq!(lines(&second, &format!("{}; SHOW CREATE TABLE t", shown[0])).await, shown);
        assert_eq!(lines(&second, "DESCRIBE t").await, lines(&first, "DESCRIBE t").await);
    }
}

#[tokio::test]
async fn a_list_parameter_gives_the_items_of_in() {
    let (session, _) = two_sessions().await;
    for (ids, inside, outside) in [(&[Some(2), Some(9)][..], 1, 1), (&[Some(2), None], 1, 0), (&[], 0, 2)] {
        let items: Vec<_> = ids.iter().map(|id| ScalarValue::Int64(*id)).collect();
        let list = ScalarValue::List(ScalarValue::new_list_nullable(&items, &DataType::Int64));
        let script =
            "CREATE OR REPLACE TABLE u AS SELECT (SELECT count(*) FROM t WHERE id IN (@ids)) AS inside,
            (SELECT count(*) FROM t WHERE id NOT IN (@ids)) AS outside";
        session.sql_with(script, &Parameters::from([("ids".into(), list)])).await.unwrap();
        assert_eq!(lines(&session, "SELECT * FROM u").await, [format!("{inside} {outside}")]);
    }
}

#[tokio::test]
async fn comparisons_of_rows_cannot_grow_without_bound() {
    let (session, _) = two_sessions().await;
    let nested = (0..30).fold("true".to_owned(), |inner, _| format!("({inner}, 1) < (true, 2)"));
    let error = session.sql(&format!("SELECT {nested}")).await.unwrap_err();
    assert!(error.to_string().contains("too large"), "{error}");
}

#[tokio::test]
async fn a_request_id_goes_to_the_next_write_of_a_stored_table() {
    let (first, second) = two_sessions().await;
    let job = "SET tarsia.request_id = 'job'; CREATE TEMPORARY TABLE s (id INT); INSERT INTO s VALUES (3);
        INSERT INTO t (id) SELECT id FROM s; SELECT count(*) FROM t";
    for session in [&first, &second] {
        assert_eq!(lines(session, job).await, ["3"]);
    }

    let rows = first.sql("SELECT * FROM t").await.unwrap().collect().await.unwrap();
    for session in [&first, &second] {
        session.set("tarsia.request_id", "copy").unwrap();
        let copy = session.table("u");
        let made = copy.create(&rows[0].schema(), rows.clone().into(), &Layout::default(), false).await;
        assert_eq!(made.unwrap().version, 0);
    }
}

#[tokio::test]
async fn a_retried_script_gives_its_request_id_to_the_same_statement() {
    for (create, rows) in [("u (id INT)", "1"), ("u AS SELECT 0 AS id", "3")] {
        let (first, second) = two_sessions().await;
        let start = format!("SET tarsia.request_id = 'job'; CREATE TABLE IF NOT EXISTS {create}");
        first.sql(&start).await.unwrap();
        for _ in 0..2 {
            second.sql(&format!("{start}; INSERT INTO u VALUES (1)")).await.unwrap();
        }
        assert_eq!(lines(&second, "SELECT count(*) FROM u").await, [rows], "{create}");
    }
}
