//! The scripts' statements, mutated, never cause a panic. `TARSIA_FUZZ_SECONDS` makes the run
//! longer, and `TARSIA_FUZZ_SEED` says where it starts.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::FutureExt;
use sqllogictest::{DefaultColumnType, Record};
use tarsia::Database;
use tarsia_sql::{DryRun, Parameters, Session};
use tarsia_tests::scripts::scripts;

const ODD_WORDS: &str = "( ) , ; . * ' \" ` [ ] < >> @ @p $1 $0 -- /* é İ '' \"\" NULL DEFAULT 0 -1 1e999 0.5 \
    18446744073709551616 _rowid \"#rowid\" \"#target\" \"#source\" UNNEST VERSION AS OF EXPLAIN CASE END INTERVAL";

/// The statements of each script that has few rows.
fn corpus() -> Vec<Vec<String>> {
    let sql = |record| match record {
        Record::<DefaultColumnType>::Statement { sql, .. } | Record::Query { sql, .. } => Some(sql),
        _ => None,
    };
    let all = scripts()
        .into_iter()
        .map(|path| sqllogictest::parse_file(path).unwrap().into_iter().filter_map(sql).collect::<Vec<_>>());
    all.filter(|script| !script.concat().contains("generate_series")).collect()
}

fn words(sql: &str) -> Vec<String> {
    sql.replace('(', " ( ")
        .replace(')', " ) ")
        .replace(',', " , ")
        .split_whitespace()
        .map(String::from)
        .collect()
}

fn mutate(rng: &mut Rng, sql: &str, donor: &str) -> String {
    let (mut own, donor) = (words(sql), words(donor));
    for _ in 0..rng.usize(1..3) {
        let (at, from) = (rng.usize(..own.len()), rng.usize(..donor.len()));
        let odd = rng.choice(ODD_WORDS.split_whitespace().collect::<Vec<_>>()).unwrap().to_owned();
        match rng.u8(..6) {
            0 => own[at].clear(),
            1 => own[at] = odd,
            2 => own.insert(at, odd),
            3 => own[at] = own[rng.usize(..own.len())].clone(),
            4 => own[at] = donor[from].clone(),
            _ => drop(own.splice(at.., donor[from..].to_vec())),
        }
    }
    own.join(" ")
}

/// Plans a text, and returns whether it parsed.
async fn plan(session: &Session, sql: &str) -> bool {
    tarsia_sql::is_complete(sql);
    let (Ok(statements), parameters) = (Session::parse(sql), Parameters::from([("p".into(), 1i64.into())]))
    else {
        return false;
    };
    for statement in &statements {
        // What only a write looks at, such as a column's type, needs a real run.
        let _ = if statement.text().starts_with("SELECT") {
            DryRun::new(session.clone()).execute(statement, &parameters).await
        } else {
            session.execute(statement, &parameters).await
        };
    }
    true
}

#[tokio::test]
async fn mutated_statements_cause_no_panic() {
    let setting = |name| std::env::var(name).map_or(0, |value| value.parse().unwrap());
    let (first, end) =
        (setting("TARSIA_FUZZ_SEED"), Instant::now() + Duration::from_secs(setting("TARSIA_FUZZ_SECONDS")));
    let (corpus, mut tried, mut parsed, mut panics) = (corpus(), 0, 0, Vec::new());
    for seed in (first..).take_while(|seed| *seed < first + 12 || Instant::now() < end) {
        let (mut rng, session) = (Rng::with_seed(seed), Session::new(Database::in_memory()));
        for sql in rng.choice(&corpus).unwrap() {
            let _ = session.sql(sql).await;
            for _ in 0..20 {
                let script = rng.choice(&corpus).unwrap();
                let donor = rng.choice(script).unwrap();
                let mutated = mutate(&mut rng, sql, donor);
                match AssertUnwindSafe(plan(&session, &mutated)).catch_unwind().await {
                    Ok(did_parse) => (tried, parsed) = (tried + 1, parsed + usize::from(did_parse)),
                    Err(_) => panics.push(format!("seed {seed}: {mutated}")),
                }
            }
        }
    }
    println!("{tried} mutations, of which {parsed} parsed");
    assert!(panics.is_empty(), "{}", panics.join("\n"));
    assert!(parsed > tried / 20, "too few mutations get past the parser");
}
