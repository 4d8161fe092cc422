//! Many processes that write to one table at once.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use tarsia::Database;
use tarsia_sql::{Output, Session};

use crate::sandbox::Sandbox;

const ROUNDS: usize = 10;

/// The command does not say how often a statement ran, so this test runs itself as the writers.
#[test]
fn writers_of_different_columns_redo_no_work() {
    if let (Ok(path), Ok(statement)) = (std::env::var("TARSIA_TEST_DB"), std::env::var("TARSIA_TEST_WRITE")) {
        let (session, runtime) =
            (Session::new(Database::open(&path).unwrap()), tarsia_cli::runtime().unwrap());
        // The input closes once every writer has started.
        std::io::read_to_string(std::io::stdin()).unwrap();
        for _ in 0..ROUNDS {
            let Output::Written(commit) = runtime.block_on(session.sql(&statement)).unwrap() else {
                panic!("a write")
            };
            assert_eq!(commit.attempts, 1, "{statement}");
        }
        return;
    }
    let db = Sandbox::new();
    let each = |text: &str| (0..8).map(|column| text.replace('#', &column.to_string())).collect::<Vec<_>>();
    db.sql(&format!("CREATE TABLE t AS SELECT value AS id, {} FROM range(100)", each("0 AS c#").join(", ")));
    let start = |statement: String| {
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "processes::writers_of_different_columns_redo_no_work"])
            .env("TARSIA_TEST_DB", db.path("db"))
            .env("TARSIA_TEST_WRITE", statement)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let statements =
        each("UPDATE t SET c# = c# + 1").into_iter().chain(["INSERT INTO t (id) VALUES (-1)".into()]);
    let mut writers: Vec<_> = statements.map(start).collect();
    writers.iter_mut().for_each(|writer| drop(writer.stdin.take()));
    for output in writers.into_iter().map(|writer| writer.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    let all_done = each(&format!("c# = {ROUNDS}")).join(" AND ");
    let counts = db.lines(&format!("SELECT count(*), count(*) FILTER (WHERE {all_done}) FROM t"));
    assert_eq!(counts, [format!("{},100", 100 + ROUNDS)]);
    assert_eq!(db.lines("SELECT max(version) FROM history('t')"), [(9 * ROUNDS).to_string()]);
}

#[test]
fn no_increment_is_lost_beside_maintenance() {
    let (db, done) = (Sandbox::new(), AtomicBool::new(false));
    db.sql("CREATE TABLE t AS SELECT value AS id, 0 AS v FROM range(10)");
    let script = "UPDATE t SET v = v + 1;".repeat(50);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                db.sql("OPTIMIZE t; OPTIMIZE t FULL; VACUUM t RETAIN 0 HOURS");
            }
        });
        let writers: Vec<_> = (0..8).map(|_| scope.spawn(|| db.sql(&script))).collect();
        let failed = writers.into_iter().filter_map(|writer| writer.join().err()).count();
        done.store(true, Ordering::Relaxed);
        assert_eq!(failed, 0);
    });
    assert_eq!(db.lines("SELECT count(*), min(v), max(v) FROM t"), ["10,400,400"]);
    db.ok(&["verify", "db"]);
}
