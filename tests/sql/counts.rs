//! What statements read, counted at the storage.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::memory::InMemory;
use tarsia::store::Objects;
use tarsia::{Database, Options};
use tarsia_sql::datafusion::prelude::SessionContext;
use tarsia_sql::{DryRun, Parameters, Session, TarsiaProvider};
use tarsia_tests::intercept::{Call, Intercepted, Recorder};
use tarsia_tests::scripts::lines;

struct Counted {
    storage: Arc<Intercepted>,
    recorder: Arc<Recorder>,
}

impl Counted {
    async fn new(script: &str) -> Self {
        let (inner, recorder) =
            (Objects::new(Arc::new(InMemory::new()), "db".into()), Arc::<Recorder>::default());
        let counted = Self {
            storage: Arc::new(Intercepted { inner: Arc::new(inner), hook: recorder.clone() }),
            recorder,
        };
        lines(&counted.session(), script).await;
        counted
    }

    /// 40 segments, sorted by `id`.
    async fn with_segments() -> Self {
        Self::new("CREATE TABLE t AS SELECT value AS id, md5(CAST(value AS STRING)) AS text, 0 AS v FROM range(20000)").await
    }

    /// With nothing cached, and nothing counted yet.
    fn session(&self) -> Session {
        self.recorder.take();
        Session::new(
            Database::new(self.storage.clone())
                .with_options(Options { segment_rows: 500, ..Options::default() }),
        )
    }

    /// The data files and bytes that were read.
    fn read(&self) -> (usize, u64) {
        let (mut files, mut total) = (BTreeSet::new(), 0);
        for (call, path) in self.recorder.take() {
            if let (Call::Read { bytes }, true) = (call, path.ends_with(".parquet")) {
                files.insert(path);
                total += bytes;
            }
        }
        (files.len(), total)
    }

    async fn cost(&self, sql: &str, expected: &str) -> (usize, u64) {
        let found = lines(&self.session(), sql).await.join("|");
        assert!(found.starts_with(expected), "{sql} gave {found}");
        self.read()
    }
}

#[tokio::test]
async fn projection_filter_and_limit_reach_the_engine() {
    let db = Counted::with_segments().await;
    let (wide, narrow) = (
        db.cost("SELECT count(text) FROM t", "20000").await,
        db.cost("SELECT max(id) FROM t", "19999").await,
    );
    assert!(wide.0 == 40 && narrow.1 < wide.1 / 3, "{narrow:?} against {wide:?}");
    assert_eq!(db.cost("SELECT count(*) FROM t", "20000").await, (0, 0));
    assert_eq!(db.cost("SELECT id, text FROM t WHERE id IN (7, 19000)", "7 ").await.0, 2);
    assert_eq!(db.cost("SELECT id, text FROM t LIMIT 3", "0 ").await.0, 1);
    assert_eq!(db.cost("UPDATE t SET v = v + 1 WHERE id = 7", "1 1 1 0 [v]").await.0, 1);
}

#[tokio::test]
async fn a_join_reads_only_the_segments_that_its_keys_are_in() {
    let db = Counted::with_segments().await;
    let source = "(VALUES (7, 1), (8, 2), (19000, 3), (-1, 4)) s(id, v)";
    for (statement, result) in [
        (format!("SELECT count(text) FROM t JOIN {source} ON t.id = s.id"), "3"),
        (format!("UPDATE t SET v = s.v FROM {source} WHERE t.id = s.id"), "1 3 3 1 [v]"),
        (
            format!(
                "MERGE INTO t USING {source} ON t.id = s.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)"
            ),
            "2 3 4 1",
        ),
    ] {
        assert_eq!(db.cost(&statement, result).await.0, 2, "{statement}");
    }
}

#[tokio::test]
async fn only_matching_shards_are_opened() {
    let tables: String =
        (1..=9).map(|day| format!("CREATE TABLE events_2024010{day} AS SELECT {day} AS n;")).collect();
    let db = Counted::new(&tables).await;
    for condition in [
        "_TABLE_SUFFIX = '20240103'",
        "n > 0 AND e._table_suffix = FORMAT_TIMESTAMP('%Y%m%d', TIMESTAMP '2024-01-02 20:00:00', 'Asia/Tokyo')",
    ] {
        assert_eq!(
            lines(&db.session(), &format!("SELECT * FROM `events_*` e WHERE {condition}")).await,
            ["3"]
        );
        let calls = db.recorder.take();
        assert!(
            calls.iter().all(|(_, path)| path.is_empty() || path.starts_with("events_20240103/")),
            "{calls:?}"
        );
    }
}

#[tokio::test]
async fn a_dry_run_and_explain_read_no_data_and_write_nothing() {
    let db = Counted::with_segments().await;
    for statement in [
        "SELECT text FROM t WHERE id < 1000",
        "UPDATE t SET v = id WHERE id < 1000",
        "DELETE FROM t WHERE id < 1000",
    ] {
        let session = db.session();
        let dry = DryRun::new(session.clone())
            .execute(&Session::parse(statement).unwrap()[0], &Parameters::new())
            .await
            .unwrap();
        let said =
            arrow::util::pretty::pretty_format_batches(&dry.collect().await.unwrap()).unwrap().to_string();
        assert!(said.replace(' ', "").contains("|2|1000|"), "{said}");
        assert!(
            lines(&session, &format!("EXPLAIN {statement}")).await.concat().contains("files=2, rows=1000")
        );
        let calls = db.recorder.take();
        let is_harmless = |(call, path): &(Call, String)| {
            matches!(call, Call::Get | Call::Open | Call::Read { .. }) && !path.ends_with(".parquet")
        };
        assert!(calls.iter().all(is_harmless), "{calls:?}");
    }
}

#[tokio::test]
async fn the_provider_prunes_in_a_programs_own_context() {
    let db = Counted::with_segments().await;
    lines(&db.session(), "UPDATE t SET v = 5 WHERE id = 7").await;
    let snapshot = db.session().database().table("t").await.unwrap().snapshot().await.unwrap();
    let context = SessionContext::new();
    context.register_table("mine", Arc::new(TarsiaProvider::new(snapshot))).unwrap();
    let found = context
        .sql("SELECT id, v FROM mine WHERE id < 100 AND v > 0")
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    assert_eq!(found, [arrow::array::record_batch!(("id", Int64, [7]), ("v", Int64, [5])).unwrap()]);
    assert_eq!(db.read().0, 2);
}

#[tokio::test]
async fn a_join_by_a_repeating_key_is_known_to_be_large_so_the_next_builds_on_its_other_side() {
    let session = Session::new(Database::in_memory());
    let tables = "CREATE TABLE customers AS SELECT value AS id FROM range(10);
        CREATE TABLE orders AS SELECT value AS id, value % 10 AS customer FROM range(1000);
        CREATE TABLE late AS SELECT value * 3 AS id FROM range(100)";
    lines(&session, tables).await;
    let query = "SELECT count(*), count(DISTINCT o.id) FROM customers c JOIN orders o ON c.id = customer
        WHERE o.id IN (SELECT id FROM late)";
    assert!(lines(&session, &format!("EXPLAIN {query}")).await.concat().contains("RightSemi"));
    assert_eq!(lines(&session, query).await, ["100 100"]);
    // The bounds allow 298 values, which is no answer.
    lines(&session, "INSERT INTO late SELECT 3 FROM range(300)").await;
    assert_eq!(lines(&session, "SELECT count(DISTINCT id) FROM late").await, ["100"]);
}
