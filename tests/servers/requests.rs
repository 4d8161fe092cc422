//! What work costs in HTTP requests, counted by a relay in front of the server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tarsia::{Database, Options};
use tarsia_sql::Session;
use tarsia_tests::scripts::lines;

use crate::{open, options, session, setting};

#[derive(Debug, Default)]
struct Tally {
    /// Each request's first line.
    requests: Vec<String>,
    /// The longest chain of requests in which each started after the one before had been passed on.
    round_trips: usize,
    /// Long enough for all requests that do not wait for each other to arrive.
    delay: Duration,
}

impl Tally {
    fn count(&self, part: &str) -> usize {
        self.requests.iter().filter(|request| request.contains(part)).count()
    }
}

struct Relay {
    port: String,
    tally: Arc<Mutex<Tally>>,
}

fn relay(client: TcpStream, tally: &Mutex<Tally>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(format!("127.0.0.1:{}", setting("PORT")))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    server.set_nodelay(true).and(back.set_nodelay(true))?;
    std::thread::spawn(move || (std::io::copy(&mut answers, &mut back), back.shutdown(Shutdown::Both)));
    let mut client = BufReader::new(client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if client.read_line(&mut head)? == 0 {
                return server.shutdown(Shutdown::Both);
            }
        }
        let (depth, delay) = {
            let mut tally = tally.lock().unwrap();
            tally.requests.extend(head.lines().next().map(String::from));
            (tally.round_trips + 1, tally.delay)
        };
        std::thread::sleep(delay);
        {
            let mut tally = tally.lock().unwrap();
            tally.round_trips = tally.round_trips.max(depth);
        }
        let length =
            head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        server.write_all(head.as_bytes())?;
        std::io::copy(&mut client.by_ref().take(length.unwrap_or(0)), &mut server)?;
    }
}

impl Relay {
    fn new(delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, tally) = (
            listener.local_addr().unwrap().port().to_string(),
            Arc::new(Mutex::new(Tally { delay, ..Tally::default() })),
        );
        let shared = tally.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let tally = shared.clone();
                std::thread::spawn(move || relay(client, &tally));
            }
        });
        Self { port, tally }
    }

    fn database(&self, prefix: &str) -> Database {
        open(prefix, &options(&self.port))
    }

    fn take(&self) -> Tally {
        let mut tally = self.tally.lock().unwrap();
        let fresh = Tally { delay: tally.delay, ..Tally::default() };
        std::mem::replace(&mut tally, fresh)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn opening_takes_four_round_trips_at_most_and_lists_nothing() {
    let (relay, writer) = (Relay::new(Duration::from_millis(500)), session("long"));
    lines(&writer, "CREATE TABLE t (a INT)").await;
    for round in 1..=4 {
        lines(&writer, &"INSERT INTO t VALUES (1);".repeat(37)).await;
        let opened = relay.database("long").table_unchecked("t").unwrap().snapshot().await.unwrap();
        let tally = relay.take();
        assert_eq!((opened.version(), tally.count("list-type")), (37 * round, 0));
        assert!((1..=4).contains(&tally.round_trips), "{tally:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_change_to_many_segments_takes_three_puts() {
    let relay = Relay::new(Duration::ZERO);
    let session =
        Session::new(relay.database("many").with_options(Options { segment_rows: 4, ..Options::default() }));
    lines(&session, "CREATE TABLE t AS SELECT value AS id, 0 AS v FROM range(200)").await;
    for statement in ["UPDATE t SET v = id WHERE id % 2 = 0", "DELETE FROM t WHERE id % 2 = 1"] {
        relay.take();
        assert_eq!(lines(&session, statement).await[0].split(' ').nth(2), Some("100"));
        let tally = relay.take();
        assert_eq!(
            (tally.count("PUT "), tally.count("POST "), tally.count("list-type")),
            (3, 0, 0),
            "{tally:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_uploads_in_parts() {
    let relay = Relay::new(Duration::ZERO);
    let session = Session::new(relay.database("large"));
    let each = |text: &str| (1..=30).map(|column| text.replace('#', &column.to_string())).collect::<Vec<_>>();
    lines(
        &session,
        &format!(
            "CREATE TABLE t AS SELECT value AS id, {} FROM range(80000)",
            each("sin(value * #) AS c#").join(", ")
        ),
    )
    .await;
    let tally = relay.take();
    assert_eq!((tally.count("?uploads"), tally.count("partNumber=")), (1, 2), "{tally:?}");
    let intact = each("c# = sin(id * #)").join(" AND ");
    assert_eq!(lines(&session, &format!("SELECT count(*) FROM t WHERE {intact}")).await, ["80000"]);
}
