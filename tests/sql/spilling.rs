//! Work beyond the memory limit goes to disk, and gives what it gives in memory.

use std::sync::Arc;

use tarsia::Database;
use tarsia::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, StringViewArray};
use tarsia_sql::{Keyed, Session, Source};
use tarsia_tests::scripts::lines;

/// Keys repeat, some are NULL, and each side has some that the other lacks.
const TABLES: &str = "
    CREATE TABLE a AS SELECT value AS id, nullif(value * 7 % 9000, 14) AS k, 'a' || value AS text
        FROM generate_series(1, 12000);
    CREATE TABLE b AS SELECT value AS id, CASE WHEN value % 500 > 0 THEN 3000 + value * 11 % 9000 END AS k,
        'b' || value AS text FROM generate_series(1, 13000)";

/// One with room to spare, and one with the least limit, on databases of their own.
async fn sessions(script: &str) -> [Session; 2] {
    let [roomy, tight] = [(); 2].map(|()| Session::new(Database::in_memory()));
    for session in [&roomy, &tight] {
        lines(session, script).await;
    }
    tight.set("tarsia.memory_limit", "1MB").unwrap();
    [roomy, tight]
}

async fn sorted(session: &Session, query: &str) -> Vec<String> {
    let mut rows = lines(session, query).await;
    rows.sort();
    rows
}

async fn spills(session: &Session, query: &str) -> bool {
    lines(session, &format!("EXPLAIN ANALYZE {query}")).await.concat().contains(", spilled,")
}

async fn assert_spills_and_agrees([roomy, tight]: &[Session; 2], query: &str) {
    assert!(sorted(roomy, query).await == sorted(tight, query).await, "{query}");
    assert!(spills(tight, query).await, "{query}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_join() {
    for settings in [
        "SET datafusion.execution.target_partitions = 3",
        "SET datafusion.execution.target_partitions = 3;
         SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 1",
    ] {
        let sessions = sessions(&format!("{TABLES}; {settings}")).await;
        assert!(!spills(&sessions[0], "SELECT * FROM a JOIN b USING (k)").await);
        for query in [
            "SELECT * FROM a JOIN b ON a.k = b.k",
            "SELECT count(*) FROM a JOIN b ON a.k = b.k",
            "SELECT b.id, a.text FROM a LEFT JOIN b ON a.k = b.k AND a.id < b.id",
            "SELECT a.id, b.id FROM a RIGHT JOIN b ON a.k = b.k AND a.id % 2 = b.id % 2",
            "SELECT a.id, b.text FROM a FULL JOIN b ON a.k = b.k",
            "SELECT a.id, b.id FROM a JOIN b ON a.k IS NOT DISTINCT FROM b.k",
            "SELECT a.id, b.id FROM a JOIN b ON (a.k - 5000) * 1e0 = -(5000 - b.k * 1e0)",
            "SELECT id FROM a WHERE k IN (SELECT k FROM b)",
            "SELECT id FROM b WHERE k IN (SELECT k FROM a)",
            "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.k = b.k)",
            "SELECT id FROM b WHERE NOT EXISTS (SELECT 1 FROM a WHERE a.k = b.k)",
            "SELECT id FROM a WHERE id < 5 OR EXISTS (SELECT 1 FROM b WHERE a.k = b.k)",
            "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)",
            "SELECT id FROM a WHERE k NOT IN (SELECT coalesce(k, 0) FROM b)",
            "SELECT id FROM b WHERE k NOT IN (SELECT coalesce(k, 0) FROM a)",
            "SELECT count(*) FROM (SELECT a.id FROM a JOIN b ON a.k = b.k LIMIT 777)",
            "SELECT a.id, b.id, c.id FROM a JOIN b ON a.k = b.k JOIN a c ON c.id = b.id",
        ] {
            assert_spills_and_agrees(&sessions, query).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_follows_a_join_can_count_on_its_order_and_partitions() {
    let sessions = sessions(&format!("{TABLES}; SET datafusion.execution.target_partitions = 3")).await;
    sessions[1].set("tarsia.memory_limit", "4MB").unwrap();
    let wide = "(SELECT k, repeat(text, 30) AS text FROM a) a";
    let grouped = format!(
        "SELECT b.k, count(a.text) FROM {wide} JOIN (SELECT k, id FROM b GROUP BY k, id) b ON a.k = b.k GROUP BY b.k, b.id"
    );
    assert_spills_and_agrees(&sessions, &grouped).await;
    let ordered = format!(
        "SELECT value, left(text, 1) FROM {wide} JOIN generate_series(1, 20000) ON k = value ORDER BY value"
    );
    assert!(lines(&sessions[0], &ordered).await == lines(&sessions[1], &ordered).await);
    assert!(spills(&sessions[1], &ordered).await);

    for session in &sessions {
        lines(session, "SET datafusion.execution.target_partitions = 1").await;
    }
    sessions[1].set("tarsia.memory_limit", "1MB").unwrap();
    // The order is by a column that the result leaves out.
    for query in [
        "SELECT k FROM (SELECT k, id FROM b ORDER BY id) WHERE k IN (SELECT k FROM a) ORDER BY id",
        "SELECT b.text FROM a JOIN b ON a.k = b.k ORDER BY b.id",
        "SELECT upper(text) FROM (SELECT b.text FROM a JOIN b ON a.k = b.k ORDER BY b.id LIMIT 50)",
        "SELECT text FROM (SELECT * FROM b ORDER BY id) b
         WHERE k < 3100 OR EXISTS (SELECT 1 FROM a WHERE a.k = b.k) ORDER BY id LIMIT 5000",
    ] {
        assert!(spills(&sessions[1], query).await, "{query}");
        assert!(lines(&sessions[0], query).await == lines(&sessions[1], query).await, "{query}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_key_may_have_more_rows_than_fit() {
    let sessions = sessions(
        "CREATE TABLE a AS SELECT value AS id, least(value, 100) AS k, nullif(least(value, 100), 100) AS gap
            FROM generate_series(1, 9000);
         CREATE TABLE b AS SELECT value AS id, value AS k FROM generate_series(50, 10000)",
    )
    .await;
    for query in [
        "SELECT a.id, b.id FROM a FULL JOIN b ON a.k = b.k",
        "SELECT x.id, y.id FROM a x FULL JOIN a y ON x.gap = y.gap",
        "SELECT id FROM a WHERE k IN (SELECT k FROM a WHERE id > 90)",
        "SELECT id FROM a x WHERE NOT EXISTS (SELECT 1 FROM a y WHERE x.k = y.k + 0 * y.id AND y.id > 90)",
    ] {
        assert_spills_and_agrees(&sessions, query).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_writes_the_same() {
    let sessions = sessions(TABLES).await;
    let merge = "MERGE INTO a USING (SELECT 15000 - id AS id, k, text FROM b) s ON a.id = s.id
        WHEN MATCHED AND s.k < 4000 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
        WHEN NOT MATCHED BY SOURCE THEN UPDATE SET k = 0";
    let mut outcomes = Vec::new();
    for session in &sessions {
        let twice = session.sql("UPDATE a SET text = b.text FROM b WHERE a.id = b.k").await.unwrap_err();
        assert!(twice.to_string().contains("more than one source row"), "{twice}");
        let counts: Vec<_> = lines(session, merge).await[0].split(' ').take(4).map(String::from).collect();
        let layers = lines(session, "SELECT count(*) FROM files('a')").await;
        outcomes.push((counts, layers, sorted(session, "SELECT * FROM a").await));
    }
    assert!(outcomes[0] == outcomes[1], "{:?}", outcomes.iter().map(|(a, b, _)| (a, b)).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shuffled_stream_becomes_one_dense_layer() {
    const ROWS: i64 = 50_000;
    let script = format!("CREATE TABLE t AS SELECT value AS id, '' AS text FROM range({ROWS})");
    let [_, session] = sessions(&script).await;
    let (mut spool, mut schema) = (session.spool(), None);
    for first in (0..ROWS).step_by(1000) {
        let ids: Int64Array = (first..first + 1000).map(|row| row * 7919 % ROWS).collect();
        let texts = StringViewArray::from_iter_values(ids.values().iter().map(|id| format!("{id:0>90}")));
        let batch =
            RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("text", Arc::new(texts))]);
        schema = Some(batch.as_ref().unwrap().schema());
        spool.push(batch.unwrap()).unwrap();
    }
    let rows = spool.finish(schema.unwrap()).unwrap();
    let source = Keyed { rows, on: vec![("id".into(), "id".into())], columns: None };
    let done = session.table("t").update_from(source).await.unwrap();

    assert_eq!((done.rows_changed, done.rows_unmatched), (ROWS as u64, 0));
    let right = "SELECT count(*) FROM t WHERE text = lpad(CAST(id AS STRING), 90, '0')";
    assert_eq!(lines(&session, right).await, [ROWS.to_string()]);
    let stored = lines(&session, "SELECT sum(bytes) FROM files('t') WHERE path LIKE 'layers/%'").await;
    assert!(done.bytes_written < stored[0].parse::<u64>().unwrap() + 2000, "it was written once");
}

#[tokio::test(flavor = "multi_thread")]
async fn clustering_sorts_more_than_fits() {
    let [_, session] = sessions(
        "CREATE TABLE t CLUSTERED BY (id) AS
         SELECT value * 7919 % 100000 AS id, repeat('x', 40) || value AS text FROM range(100000)",
    )
    .await;
    lines(&session, "OPTIMIZE t FULL").await;
    let ids = lines(&session, "SELECT id FROM t").await;
    assert!(ids.into_iter().eq((0..100_000).map(|id| id.to_string())));
}

#[tokio::test(flavor = "multi_thread")]
async fn interleaved_partitions_get_one_segment_each() {
    let [_, session] = sessions("CREATE TABLE t (id BIGINT) PARTITIONED BY (part BIGINT)").await;
    lines(&session, "INSERT INTO t SELECT value, value % 20 FROM range(200000)").await;
    assert_eq!(lines(&session, "SELECT count(*) FROM files('t')").await, ["20"]);
    let ids = lines(&session, "SELECT id FROM t WHERE part = 7").await;
    assert!(ids.into_iter().eq((7..200_000).step_by(20).map(|id| id.to_string())));
}

#[tokio::test(flavor = "multi_thread")]
async fn long_texts_are_made_a_few_at_a_time() {
    let [_, session] = sessions("CREATE TABLE t AS SELECT value AS id, '' AS text FROM range(100)").await;
    for query in [
        "SELECT repeat('ab', 10 * 1000) || id FROM t",
        "SELECT rpad(text, 20000, 'x') FROM t WHERE id >= 0",
        "SELECT repeat(md5(CAST(value AS STRING)), 625) FROM range(100)",
    ] {
        let batches = session.sql(query).await.unwrap().collect().await.unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 100);
        assert!(batches.iter().all(|batch| tarsia::spill::bytes_of(batch) < 100_000), "{query}");
    }
    lines(&session, "UPDATE t SET text = repeat('ab', 10000) || id WHERE id > 9").await;
    let made = "SELECT count(*) FROM t WHERE substr(text, 19999) = 'ab' || id";
    assert_eq!(lines(&session, made).await, ["90"]);
}

const DIGESTS: &str = "SELECT value AS id, md5(CAST(value AS STRING)) AS text FROM range(100000)";

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_cannot_spill_says_so() {
    let [_, session] = sessions(&format!("CREATE TABLE t AS {DIGESTS}")).await;
    for (join, cause) in
        [("CROSS JOIN t b", "a cross join"), ("ASOF JOIN t b MATCH_CONDITION (a.id >= b.id)", "an ASOF JOIN")]
    {
        let query = format!("SELECT max(a.text), max(b.text) FROM t a {join}");
        let error = session.sql(&query).await.unwrap().collect().await.unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("memory_limit"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn temporary_tables_stay_within_the_limit() {
    let [_, session] = sessions("").await;
    let create = |name: &str, rows: usize| format!("CREATE TEMPORARY TABLE {name} AS {DIGESTS} LIMIT {rows}");
    let refused = async |sql: String| {
        let error = session.sql(&sql).await.unwrap_err().to_string();
        assert!(error.contains("temporary tables are kept in memory"), "{error}");
    };
    refused(create("whole", 100_000)).await;
    lines(&session, &create("one", 20_000)).await;
    refused(create("two", 20_000)).await;
    refused("INSERT INTO one SELECT * FROM one".into()).await;
    assert_eq!(lines(&session, "SELECT count(*) FROM one").await, ["20000"]);
    lines(&session, &format!("DROP TABLE one; {}", create("two", 20_000))).await;
    assert_eq!(lines(&session, "SHOW TABLES").await, ["two"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn slices_of_a_large_source_count_as_their_own_size() {
    const ROWS: i64 = 3_000_000;
    let ids = Arc::new(Int64Array::from_iter_values(0..ROWS)) as ArrayRef;
    let gaps = Arc::new((0..ROWS).map(|id| (id % 3 > 0).then_some(id)).collect::<Int64Array>()) as ArrayRef;
    let all = RecordBatch::try_from_iter([("id", ids), ("gap", gaps)]).unwrap();
    let session = Session::new(Database::in_memory());
    session.register("s", Source::new(all.schema(), vec![all.slice(1, 100_000)]).unwrap()).unwrap();

    let batches = session.sql("SELECT * FROM s").await.unwrap().collect().await.unwrap();
    let charged: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
    assert!(charged < 2_000_000, "{charged}");
    let joined = tarsia::arrow::compute::concat_batches(batches[0].schema_ref(), &batches).unwrap();
    assert_eq!(joined.columns(), all.slice(1, 100_000).columns());
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_scattered_over_segments_keep_their_values_and_keys() {
    let session = Session::new(Database::in_memory());
    let script = "CREATE TABLE t (id BIGINT, text STRING) PARTITIONED BY (part BIGINT);
        INSERT INTO t SELECT value, '', value % 5 FROM range(1000);
        CREATE TABLE s AS SELECT value * 7 % 9000 AS id, 'n' || value * 7 % 9000 AS text FROM range(9000)";
    lines(&session, script).await;
    let update = "UPDATE t SET text = s.text FROM s WHERE t.id = s.id";
    lines(&session, update).await;
    assert_eq!(lines(&session, "SELECT count(*) FROM t WHERE text = 'n' || id").await, ["1000"]);

    lines(&session, "INSERT INTO s VALUES (123, 'again')").await;
    let twice = session.sql(update).await.unwrap_err().to_string();
    assert!(twice.contains("with id = 123"), "{twice}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_join_on_shuffled_keys_pairs_every_row() {
    let session = Session::new(Database::in_memory());
    let query = "SELECT count(*), count(*) FILTER (WHERE v * 7919 % 3200000 - 9 = value)
        FROM (SELECT nullif(value * 7919 % 3200000, 5) - 9 AS k, value AS v FROM range(3200000))
        JOIN range(-9, 3300000) ON k = value";
    assert_eq!(lines(&session, query).await, ["3199999 3199999"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_of_a_spilled_block_is_charged_for_all_that_it_keeps_alive() {
    const ROWS: usize = 20_000;
    let ids = Arc::new(Int64Array::from_iter_values(0..ROWS as i64)) as ArrayRef;
    let texts = Arc::new(StringArray::new_repeated("x".repeat(1000), ROWS)) as ArrayRef;
    let all = RecordBatch::try_from_iter([("id", ids), ("text", texts)]).unwrap();
    let session = Session::new(Database::in_memory());
    session.set("tarsia.memory_limit", "64MB").unwrap();
    let mut spool = session.spool();
    spool.push(all.clone()).unwrap();
    session.register("s", spool.finish(all.schema()).unwrap()).unwrap();

    let batches = session.sql("SELECT id FROM s").await.unwrap().collect().await.unwrap();
    assert!(batches[0].get_array_memory_size() > 1000 * ROWS);
}
