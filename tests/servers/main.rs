//! Tarsia on a real S3 server. `tests/run-servers` starts one and runs these.

mod requests;

use std::collections::HashMap;
use std::sync::Arc;

use tarsia::store::{Objects, Storage};
use tarsia::{Database, ErrorKind};
use tarsia_sql::Session;
use tarsia_tests::scripts::{Setup, lines, run_all};

fn setting(name: &str) -> String {
    std::env::var(format!("TARSIA_TEST_S3_{name}")).expect("run these tests with tests/run-servers")
}

/// Always static keys and a loopback endpoint: without keys, the client asks the network for some.
fn options(port: &str) -> HashMap<String, String> {
    let options = [
        ("endpoint", format!("http://127.0.0.1:{port}")),
        ("access_key_id", setting("KEY")),
        ("secret_access_key", setting("SECRET")),
        ("region", "us-east-1".into()),
        ("allow_http", "true".into()),
    ];
    options.map(|(name, value)| (format!("aws_{name}"), value)).into()
}

fn open(prefix: &str, options: &HashMap<String, String>) -> Database {
    Database::open_with(&format!("s3://tests/{prefix}"), options).unwrap()
}

fn session(prefix: &str) -> Session {
    Session::new(open(prefix, &options(&setting("PORT"))))
}

fn storage(prefix: &str) -> Arc<dyn Storage> {
    let url = format!("s3://tests/{prefix}").parse().unwrap();
    Arc::new(Objects::from_url(&url, &options(&setting("PORT"))).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts() {
    run_all(Setup::default(), |number| storage(&format!("scripts/{number}"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_with_maintenance_after_each_statement() {
    run_all(Setup { maintain: true, ..Setup::default() }, |number| storage(&format!("maintained/{number}")))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_lose_nothing() {
    lines(&session("race"), "CREATE TABLE t AS SELECT 0 AS id, 0 AS v").await;
    let repeat = |script: &'static str| async move { lines(&session("race"), &script.repeat(10)).await };
    let mut scripts = vec!["UPDATE t SET v = v + 1 WHERE id = 0;"; 4];
    scripts.extend(["INSERT INTO t VALUES (1, 0);", "OPTIMIZE t FULL; VACUUM t RETAIN 0 HOURS;"]);
    futures::future::join_all(scripts.into_iter().map(repeat)).await;
    assert_eq!(lines(&session("race"), "SELECT count(*), sum(v) FROM t").await, ["11 40"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_credentials_are_not_in_the_error() {
    lines(&session("guarded"), "CREATE TABLE t AS SELECT 1 AS a").await;
    for name in ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"] {
        let mut options = options(&setting("PORT"));
        options.insert(name.into(), "wrong-credential".into());
        let session = Session::new(open("guarded", &options));
        for statement in ["SELECT * FROM t", "SHOW TABLES", "CREATE TABLE u (a INT)"] {
            let error = session.sql(statement).await.unwrap_err();
            let text = format!("{error} {error:?} {session:?}");
            assert!(!matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt), "{text}");
            assert!(
                !text.contains("wrong-credential") && !text.contains(&setting("SECRET")),
                "{name}: {text}"
            );
        }
    }
}
