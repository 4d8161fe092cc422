//! Writers, maintenance and faults, interleaved at storage calls in an order that a seed decides.
//!
//! Every call waits at a gate. When nothing else can run, one waiting call is let through.
//! Afterwards each version must equal some serial order of the commits up to it.
//!
//! `TARSIA_SEEDS` says how many seeds to run, and `TARSIA_FIRST_SEED` where to start.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use tarsia::{Commit, ErrorKind, Optimize, Result, Table};
use tarsia_tests::intercept::{Call, Fate, Hook};
use tokio::sync::oneshot;

use crate::memory::{Memory, seal};
use crate::model::{A, B, ID, Op, P, Row, Where, assert_sound, read, sample};
use crate::setting;

const WRITERS: usize = 3;
const UNKNOWN: &str = "may or may not be committed";

#[derive(Debug)]
struct Gate {
    rng: Rng,
    memory: Memory,
    /// One call in this many goes wrong.
    fault_odds: u32,
    /// For each actor that is still at work, how many of its next calls fail.
    outages: Vec<Option<u32>>,
    waiting: Vec<(usize, oneshot::Sender<()>)>,
    favourite: usize,
    calls: u64,
}

impl Gate {
    fn admit_one(&mut self) {
        self.waiting.retain(|(_, call)| !call.is_closed());
        // An actor with no call is backing off. Going on without it would let real time decide.
        let waits = |actor| self.waiting.iter().any(|(caller, _)| *caller == actor);
        if self.waiting.is_empty()
            || (0..self.outages.len()).any(|actor| self.outages[actor].is_some() && !waits(actor))
        {
            return;
        }
        let mut contents = self.memory.lock();
        if !contents.in_flight.is_empty() && self.rng.u8(..12) == 0 {
            let (path, bytes, mode) = contents.in_flight.remove(0);
            contents.put(path, bytes, mode);
        }
        // Long turns let one actor commit several times within another's single write.
        if self.rng.u8(..10) == 0 || !waits(self.favourite) {
            self.favourite = self.rng.choice(&self.waiting).unwrap().0;
        }
        let calls: Vec<_> =
            (0..self.waiting.len()).filter(|&at| self.waiting[at].0 == self.favourite).collect();
        self.calls += 1;
        self.waiting.remove(self.rng.choice(calls).unwrap()).1.send(()).unwrap();
    }

    fn fate(&mut self, actor: usize, call: &Call) -> Fate {
        let Some(outage) = &mut self.outages[actor] else { return Fate::Proceed };
        let is_put = matches!(call, Call::Put { .. });
        if *outage > 0 {
            *outage -= 1;
            return Fate::Fail;
        } else if self.rng.u32(..if is_put { self.fault_odds / 8 } else { self.fault_odds }) > 0 {
            return Fate::Proceed;
        }
        // Long enough that a commit cannot learn its outcome.
        *outage = if is_put && self.rng.u8(..16) == 0 { 10 } else { 0 };
        match self.rng.u8(..3) {
            0 => return Fate::Fail,
            1 => self.memory.lock().delay_next_put = is_put,
            _ => {}
        }
        Fate::FailAfter
    }
}

#[derive(Debug)]
struct Actor(usize, Arc<Mutex<Gate>>);

#[async_trait]
impl Hook for Actor {
    async fn before(&self, call: Call, _: &str) -> Fate {
        let (admit, admitted) = oneshot::channel();
        self.1.lock().unwrap().waiting.push((self.0, admit));
        admitted.await.unwrap();
        self.1.lock().unwrap().fate(self.0, &call)
    }
}

#[derive(Debug)]
enum Event {
    /// A write, by its unique label.
    Wrote(String, Op, Result<Commit>),
    Read(u64, Vec<Row>),
    Failed(tarsia::Error),
}

fn random_write(rng: &mut Rng, unique: i64, partitioned: bool) -> Op {
    let (p, column) = (rng.i64(0..3), rng.usize(A..=B));
    let rows =
        [Where::All, Where::Is(P, p), Where::Is(ID, rng.i64(0..12)), Where::Below(column, rng.i64(0..110))];
    let some = rows[rng.usize(1..4)];
    match rng.u8(..20) {
        0..4 => Op::Append(vec![[unique, p, rng.i64(0..12), unique], [unique + 1, 1, 3, 103]]),
        4..7 => Op::Set(column, unique, rows[rng.usize(..4)]),
        7..11 => Op::Bump(column, rng.usize(A..=B), rows[rng.usize(..4)]),
        11..13 => Op::Delete(some),
        13 => Op::Set(P, rng.i64(0..3), some),
        14 => Op::Overwrite(p, vec![[unique, p, 5, 105]]),
        15 | 16 if partitioned => Op::Clone(p, (p + rng.i64(1..3)) % 3),
        _ => Op::Merge { p, upsert: rng.i64(8..14), a: unique, delete: rng.i64(0..8) },
    }
}

async fn write(table: &Table, label: String, op: Op, retried: bool) -> Event {
    let table = if retried { table.with_request_id(&label) } else { table.clone() };
    let (name, staged) = (&label, &op);
    let attempt = || {
        table.transact(|mut txn| async move {
            txn.describe(name, &txn.snapshot().version().to_string());
            staged.stage(&mut txn).await.map(|()| txn)
        })
    };
    let mut outcome = attempt().await;
    if retried && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Storage) {
        outcome = match (outcome, attempt().await) {
            // The first try may still land.
            (Err(first), Err(_)) if first.to_string().contains(UNKNOWN) => Err(first),
            (_, second) => second,
        };
    }
    Event::Wrote(label, op, outcome)
}

async fn maintain(table: &Table, rng: &mut Rng, label: String) -> Result<Option<Event>> {
    let snapshot = table.snapshot().await?;
    let tag = rng.choice(snapshot.tags());
    let recent = snapshot.version().saturating_sub(rng.u64(..3));
    let op = match (rng.u8(..12), tag) {
        (0..4, _) => return table.vacuum(Duration::from_micros(rng.u64(..3) * 3)).await.map(|_| None),
        (4, _) => return Ok(Some(Event::Read(snapshot.version(), read(&snapshot).await?))),
        (5..8, _) => Op::Optimize([Optimize::Auto, Optimize::Columns, Optimize::Full][rng.usize(..3)]),
        (8, _) => Op::Restore(tag.map_or(recent, |(_, version)| *version)),
        (9 | 10, Some((name, _))) => Op::DropTag(name.clone()),
        _ => Op::Tag(label.clone(), recent),
    };
    Ok(Some(write(table, label, op, false).await))
}

async fn act(table: Table, actor: usize, mut rng: Rng, partitioned: bool) -> Vec<Event> {
    let mut events = Vec::new();
    for step in 0..3 {
        let label = format!("{actor}.{step}");
        if actor < WRITERS {
            let op = random_write(&mut rng, (1000 * (actor + 1) + 100 * step) as i64, partitioned);
            events.push(write(&table, label, op, rng.bool()).await);
        } else {
            events.extend(
                maintain(&table, &mut rng, label).await.unwrap_or_else(|error| Some(Event::Failed(error))),
            );
        }
    }
    events
}

/// A write that is in the log, and the version that it read.
type Logged<'a> = (&'a Op, u64);

/// Whether the writes that are not yet `done` can turn `rows` into the last of `versions`, each
/// running after all that it saw. The write at index 0 made version 2.
fn has_serial_order(
    writes: &[Logged],
    versions: &[Vec<Row>],
    done: u32,
    rows: &[Row],
    tried: &mut HashSet<(u32, Vec<Row>)>,
) -> bool {
    if done.count_ones() as usize == writes.len() {
        return versions.last().is_some_and(|last| last == rows);
    }
    let ready = |&at: &usize| done >> at & 1 == 0 && u64::from(done.trailing_ones()) + 1 >= writes[at].1;
    tried.insert((done, rows.to_vec()))
        && (0..writes.len()).filter(ready).any(|at| {
            has_serial_order(
                writes,
                versions,
                done | 1 << at,
                &writes[at].0.apply(rows.to_vec(), versions),
                tried,
            )
        })
}

async fn check(memory: &Memory, events: &[Event]) {
    let (mut versions, mut writes, mut labels) = (Vec::new(), Vec::<Logged>::new(), Vec::new());
    let housekeeping = Op::Optimize(Optimize::Auto);
    let records = memory.lock().archive.clone();
    // The log is played back a record at a time, over every data file that there ever was.
    let bare = Memory::default();
    bare.lock().files = records
        .iter()
        .filter(|(path, _)| !path.contains("_log"))
        .map(|(path, bytes)| (path.clone(), bytes.clone()))
        .collect();
    let replayed = bare.table();
    for version in 0..records.keys().filter(|path| path.contains("_log") && path.ends_with(".json")).count() {
        let path = format!("t/_log/{version}.json");
        bare.lock().files.insert(path.clone(), records[&path].clone());
        let record: serde_json::Value = serde_json::from_slice(&records[&path]).unwrap();
        let record = &record["body"]["commit"];
        // With a hint, only the new record is read.
        let hint = serde_json::json!({"version": version, "txn": record["txn"], "checkpoint": 0});
        bare.lock().files.insert("t/_log/latest.json".into(), seal(hint));
        versions.push(read(&replayed.snapshot().await.unwrap()).await.unwrap());
        labels.push(record["operation"].as_str().unwrap().to_owned());
        if version >= 2 {
            let op = events.iter().find_map(|event| match event {
                Event::Wrote(label, op, _) if record["operation"] == *label => Some(op),
                _ => None,
            });
            let seen = record["statement"].as_str().map_or(0, |seen| seen.parse().unwrap());
            writes.push((op.unwrap_or(&housekeeping), seen));
            let found = has_serial_order(&writes, &versions, 0, &versions[1], &mut HashSet::new());
            assert!(found, "no serial order of {writes:?} gives {:?}", versions.last());
        }
    }

    let excusable = |error: &tarsia::Error| match error.kind() {
        ErrorKind::Storage => error.to_string().contains("injected"),
        kind => kind == ErrorKind::NotFound,
    };
    for event in events {
        match event {
            Event::Read(version, rows) => assert_eq!(*rows, versions[*version as usize]),
            Event::Failed(error) => assert!(excusable(error), "{error:?}"),
            Event::Wrote(label, op, outcome) => {
                let made: Vec<_> =
                    (0..labels.len() as u64).filter(|&at| labels[at as usize] == *label).collect();
                let fine = match (outcome, made.as_slice()) {
                    (Ok(commit), [version]) => commit.version == *version,
                    // Nothing to do, or only in rows that others have deleted since.
                    (Ok(commit), []) => {
                        let rows = &versions[commit.version as usize];
                        op.apply(rows.clone(), &versions) == *rows
                            || matches!(op, Op::Set(A | B, ..) | Op::Bump(..))
                                && commit.rows_changed > 0
                                && outlived(op, &versions[..=commit.version as usize])
                    }
                    (Err(error), []) if error.kind() == ErrorKind::Conflict => {
                        matches!(op, Op::Overwrite(..) | Op::Clone(..))
                    }
                    (Err(error), []) => excusable(error),
                    (Err(error), [_]) => error.to_string().contains(UNKNOWN),
                    _ => false,
                };
                assert!(fine, "{event:?} made the versions {made:?}");
            }
        }
    }

    let table = memory.table();
    assert_sound(&table).await;
    table.vacuum(Duration::ZERO).await.unwrap();
    let latest = table.snapshot().await.unwrap();
    assert_eq!(Some(&read(&latest).await.unwrap()), versions.last());
    let mut needed = latest.files().unwrap();
    for &version in latest.tags().values() {
        let tagged = table.snapshot_at(version).await.unwrap();
        assert_eq!(read(&tagged).await.unwrap(), versions[version as usize]);
        needed.extend(tagged.files().unwrap().into_iter().filter(|file| file.kind != "moves"));
    }
    assert_eq!(
        memory.data_files(),
        needed.iter().map(|file| format!("t/{}", file.path)).collect::<BTreeSet<_>>()
    );
}

/// Whether some version had rows for an update to change, none of which is left in the last.
fn outlived(update: &Op, versions: &[Vec<Row>]) -> bool {
    versions.iter().any(|rows| {
        let mut changed = rows.iter().filter(|row| update.apply(vec![**row], &[]) != [**row]).peekable();
        changed.peek().is_some() && changed.all(|row| !versions[versions.len() - 1].contains(row))
    })
}

/// Returns what happened, in words.
fn simulate(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let (partitioned, actors) = (rng.bool(), WRITERS + rng.usize(1..=2));
    let plain = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (memory, _) = plain().block_on(sample(partitioned));
    memory.lock().is_remote = seed % 2 == 1;
    let gate = Arc::new(Mutex::new(Gate {
        fault_odds: [u32::MAX, 200, 64][rng.usize(..3)],
        rng: rng.fork(),
        memory: memory.clone(),
        outages: vec![Some(0); actors],
        waiting: Vec::new(),
        favourite: 0,
        calls: 0,
    }));
    let keeper = gate.clone();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().on_thread_park(move || keeper.lock().unwrap().admit_one());
    let events = runtime.build().unwrap().block_on(async {
        let start = |actor| {
            let table = memory.hooked(Arc::new(Actor(actor, gate.clone()))).table_unchecked("t").unwrap();
            let (gate, work) = (gate.clone(), act(table, actor, rng.fork(), partitioned));
            tokio::spawn(async move {
                let events = work.await;
                gate.lock().unwrap().outages[actor] = None;
                events
            })
        };
        let all = futures::future::try_join_all((0..actors).map(start).collect::<Vec<_>>());
        let all = tokio::time::timeout(Duration::from_secs(120), all).await.expect("a hang");
        all.unwrap().into_iter().flatten().collect::<Vec<_>>()
    });
    let late = std::mem::take(&mut memory.lock().in_flight);
    for (path, bytes, mode) in late {
        memory.lock().put(path, bytes, mode);
    }
    plain().block_on(check(&memory, &events));
    format!("{} calls: {events:?}", gate.lock().unwrap().calls)
}

#[test]
fn every_version_equals_a_serial_order() {
    let first = setting("TARSIA_FIRST_SEED", 0);
    let seeds = first..first + setting("TARSIA_SEEDS", 150);
    let failed: Vec<_> =
        seeds.filter(|&seed| std::panic::catch_unwind(|| simulate(seed)).is_err()).take(5).collect();
    assert_eq!(failed, [0; 0], "replay one with TARSIA_SEEDS=1 and TARSIA_FIRST_SEED");
}

#[test]
fn a_seed_replays() {
    for seed in 0..10 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
}
