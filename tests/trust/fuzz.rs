//! Mutated files whose checksums are made good again, so that the parsers see the mutations.
//!
//! Any answer and any error will do, but no panic, hang or huge allocation. Each test tries
//! `TARSIA_FUZZ_CASES` cases from `TARSIA_FIRST_SEED` on, and goes on for `TARSIA_FUZZ_SECONDS`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::*;
use arrow::datatypes::{DataType, Float32Type, Int32Type};
use fastrand::Rng;
use serde_json::{Value, json};
use tarsia::{Database, Filter, NewColumn, Optimize, Result, Table, TableSpec, col};

use crate::memory::{Memory, seal_with_lines};
use crate::model::{self, A, ID, Op, Where, integers};
use crate::{damage, setting};

const HUGE_BYTES: usize = 256 << 20;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

/// `case` damages a copy of the storage, uses it, and returns how each use ended.
fn fuzz(sound: &Memory, case: impl AsyncFn(&Memory, &mut Rng) -> Vec<Result<()>>) {
    let (start, first) = (Instant::now(), setting("TARSIA_FIRST_SEED", 0));
    let (least, seconds) = (setting("TARSIA_FUZZ_CASES", 200), setting("TARSIA_FUZZ_SECONDS", 0));
    let (mut cases, mut refused, mut failed) = (0, 0, Vec::new());
    while (cases < least || start.elapsed().as_secs() < seconds) && failed.len() < 20 {
        let seed = first + cases;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            LARGEST.set(0);
            let (memory, mut rng) = (sound.copy(), Rng::with_seed(seed));
            let outcomes = block_on(async {
                tokio::time::timeout(Duration::from_secs(20), case(&memory, &mut rng)).await
            });
            assert!(LARGEST.get() < HUGE_BYTES, "seed {seed} allocates {} bytes", LARGEST.get());
            let errors: Vec<_> = outcomes.expect("a hang").into_iter().filter_map(Result::err).collect();
            for error in errors.iter().map(ToString::to_string) {
                assert!(!error.contains("a worker stopped"), "seed {seed}: {error}");
            }
            errors.iter().any(|error| !error.to_string().contains("checksum"))
        }));
        match outcome {
            Ok(reached) => refused += u64::from(reached),
            Err(_) => failed.push(seed),
        }
        cases += 1;
    }
    println!("{cases} cases, {refused} refused by a parser");
    assert_eq!(failed, [0; 0]);
    assert!(refused >= cases / 20, "the mutations do not get past the checksums");
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| pointers(item, format!("{at}/{index}"), found))
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, item)| pointers(item, format!("{at}/{key}"), found))
        }
        _ => {}
    }
    found.push(at);
}

fn mutate_json(file: &[u8], rng: &mut Rng) -> bytes::Bytes {
    let mut lines =
        file.split(|byte| *byte == b'\n').map(|line| serde_json::from_slice::<Value>(line).unwrap());
    let mut envelope = json!({"body": lines.next().unwrap()["body"], "lines": lines.collect::<Vec<_>>()});
    for _ in 0..rng.usize(1..3) {
        let mut places = Vec::new();
        pointers(&envelope["body"], "/body".into(), &mut places);
        for (index, line) in envelope["lines"].as_array().unwrap().iter().enumerate() {
            pointers(line, format!("/lines/{index}"), &mut places);
        }
        let donor = envelope.pointer(rng.choice(&places).unwrap()).unwrap().clone();
        let value = envelope.pointer_mut(rng.choice(&places).unwrap()).unwrap();
        let edges =
            [0, 1, i32::MAX as u64, u32::MAX.into(), u64::from(u32::MAX) - 1, i64::MAX as u64, u64::MAX];
        match (value, rng.u8(..8)) {
            (value, 0) => *value = donor,
            (Value::Number(number), 1..4) => {
                *number = number.as_u64().unwrap_or(0).wrapping_add_signed(rng.i64(-2..3)).into()
            }
            (Value::Number(number), _) => *number = rng.choice(edges).unwrap().into(),
            (Value::String(text), 1..4) if text.is_ascii() => text.truncate(rng.usize(..=text.len())),
            (Value::String(text), 4..6) if text.is_ascii() && !text.is_empty() => {
                let at = rng.usize(..text.len());
                text.replace_range(at..=at, &rng.alphanumeric().to_string());
            }
            (value @ Value::String(_), _) => {
                *value = json!(rng.choice(["string", "bool", "null", "float64", "int8", "date32"]))
            }
            (Value::Array(items), 1..3) if !items.is_empty() => {
                items.push(rng.choice(&*items).unwrap().clone())
            }
            (Value::Array(items), 3..6) if !items.is_empty() => drop(items.remove(rng.usize(..items.len()))),
            (Value::Array(items), _) => items.reverse(),
            (Value::Object(members), _) if !members.is_empty() => {
                let key = members.keys().nth(rng.usize(..members.len())).unwrap().clone();
                members.remove(&key);
            }
            (value, _) => *value = Value::Null,
        }
    }
    seal_with_lines(envelope["body"].take(), envelope["lines"].as_array().unwrap())
}

fn open(memory: &Memory, name: &str) -> Table {
    Database::new(Arc::new(memory.clone())).table_unchecked(name).unwrap()
}

async fn read_in_every_way(table: &Table, filter: Filter) -> Vec<Result<()>> {
    let snapshot = match table.snapshot().await {
        Ok(snapshot) => snapshot,
        Err(error) => return vec![Err(error), table.verify().await.map(drop)],
    };
    vec![
        // A segment may honestly claim billions of rows of a constant.
        snapshot.scan().limit(10_000).collect().await.map(drop),
        snapshot.scan().filter(filter.clone()).limit(10_000).collect().await.map(drop),
        snapshot.scan().filter(filter).estimate().map(drop),
        snapshot.scan().take(&[7, 1]).await.map(drop),
        snapshot.partitions().map(drop),
        snapshot.column_info().await.map(drop),
        table.verify().await.map(drop),
    ]
}

fn fuzz_log(wanted: impl Fn(&str) -> bool) {
    let sound = block_on(async {
        let memory = damage::with_everything().await;
        let table = memory.table();
        if wanted("t/_log/0.checkpoint.jsonl") {
            table.vacuum(Duration::ZERO).await.unwrap();
        } else {
            let more = [
                Op::Optimize(Optimize::Columns),
                Op::Clone(0, 2),
                Op::Optimize(Optimize::Auto),
                Op::Restore(9),
                Op::Append(model::rows(20..21)),
            ];
            for op in more {
                op.run(&table).await.unwrap();
            }
        }
        memory
    });
    let paths: Vec<_> =
        sound.lock().files.keys().filter(|path| path.contains("_log") && wanted(path)).cloned().collect();
    fuzz(&sound, async |memory, rng| {
        let (path, table) = (rng.choice(&paths).unwrap(), open(memory, "t"));
        let mutated = mutate_json(&memory.lock().files[path], rng);
        memory.lock().files.insert(path.clone(), mutated);
        let mut outcomes = read_in_every_way(&table, col("a").lt(5).and(col("p").lt(2))).await;
        outcomes.push(table.history().await.map(drop));
        outcomes.push(
            async { table.snapshot_at("old").await?.scan().limit(100).collect().await }.await.map(drop),
        );
        outcomes.push(match rng.u8(..7) {
            0 => table.vacuum(Duration::from_micros(rng.u64(..8))).await.map(drop),
            1 => table.change_rows(&[model::set_at(vec![1], A, 0)]).await.map(drop),
            2 => table.add_columns(&[NewColumn::new("y", DataType::Int8)]).await.map(drop),
            3 => Op::Append(model::rows(30..32)).run(&table).await.map(drop),
            4 => Op::Optimize(Optimize::Full).run(&table).await.map(drop),
            5 => Op::Restore(1).run(&table).await.map(drop),
            _ => Op::Delete(Where::Is(ID, 3)).run(&table).await.map(drop),
        });
        outcomes
    });
}

#[test]
fn log_records() {
    fuzz_log(|path| !path.contains("checkpoint"));
}

#[test]
fn checkpoints_and_hints() {
    fuzz_log(|path| path.contains("checkpoint") || path.contains("latest"));
}

/// Columns that take every encoding.
fn varied() -> Vec<ArrayRef> {
    let (mut rng, rows) = (Rng::with_seed(1), 0..200);
    let sometimes = |row: i32| (row % 7 > 0).then_some(row);
    let vector = |row: i32| Some([Some(row as f32), Some(0.5)]);
    vec![
        integers(rows.clone().map(i64::from)),
        integers(rows.clone().map(|_| rng.i64(..))),
        integers(rows.clone().map(|row| i64::from(row % 3) << 40)),
        Arc::new(Int32Array::from_iter(rows.clone().map(sometimes))),
        Arc::new(Int8Array::from_iter_values(rows.clone().map(|row| row as i8))),
        Arc::new(Float64Array::from_iter(rows.clone().map(|row| sometimes(row).map(|_| rng.f64())))),
        Arc::new(BooleanArray::from_iter(rows.clone().map(|row| sometimes(row).map(|row| row % 2 == 0)))),
        Arc::new(StringArray::from_iter(
            rows.clone().map(|row| sometimes(row).map(|row| ["é", "yes"][row as usize % 2])),
        )),
        Arc::new(StringArray::from_iter_values(rows.clone().map(|_| format!("{:x}", rng.u64(..))))),
        Arc::new(StringArray::from_iter_values(rows.clone().map(|row| format!("{row:0100}")))),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(rows.clone().map(vector), 2)),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
            rows.clone().map(|row| Some(vec![sometimes(row); row as usize % 3])),
        )),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(
            rows.clone().map(|row| vector(sometimes(row)?)),
            2,
        )),
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(
            rows.clone().map(|row| Some(vec![Some(0.5); sometimes(row)? as usize % 3])),
        )),
        Arc::new(Decimal128Array::from_iter_values(rows.map(i128::from))),
    ]
}

/// Where the entries of the page map at `map` are, each with the place of its checksum.
fn entries(file: &[u8], map: usize) -> Vec<(Range<usize>, usize)> {
    let number = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
    let slots = (map..map + number(map)).step_by(16);
    slots.map(|slot| (map + number(slot)..map + number(slot) + number(slot + 8), slot + 12)).collect()
}

/// The pages of an entry, likewise: wherever five numbers are followed by the checksum of the
/// bytes that the first two name.
fn pages(file: &[u8], entry: Range<usize>) -> Vec<(Range<usize>, usize)> {
    let page_at = |mut at: usize| {
        let mut numbers = [0usize; 5];
        for number in &mut numbers {
            let len = file[at..].iter().take(4).position(|byte| *byte < 0x80)? + 1;
            *number =
                file[at..at + len].iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
            at += len;
        }
        let page = numbers[0]..numbers[0] + numbers[1];
        (!page.is_empty() && crc32fast::hash(file.get(page.clone())?).to_le_bytes() == file[at..at + 4])
            .then_some((page, at))
    };
    entry.filter_map(page_at).collect()
}

fn fuzz_parquet(in_pages: bool) {
    // A table for each column keeps a case cheap.
    let (sound, mut files) = (Memory::default(), Vec::new());
    for (index, column) in varied().into_iter().enumerate() {
        let (name, sample) = (format!("t{index}"), tarsia::Value(column.slice(100, 1)));
        let filter =
            if column.data_type().is_nested() { col("c").is_not_null() } else { col("c").gt(sample) };
        let data = RecordBatch::try_from_iter([("c", column)]).unwrap();
        let (db, spec) = (Database::new(Arc::new(sound.clone())), TableSpec::new(&name, &data.schema()));
        block_on(async { db.create_table(&spec).await?.append(data).await }).unwrap();
        let record: Value =
            serde_json::from_slice(&sound.lock().files[&format!("{name}/_log/1.json")]).unwrap();
        let base = &record["body"]["commit"]["actions"][0]["add_segment"]["base"];
        files.push((
            format!("{name}/{}", base["path"].as_str().unwrap()),
            base["map"][0].as_u64().unwrap() as usize,
            name,
            filter,
        ));
    }
    fuzz(&sound, async |memory, rng| {
        let (path, map, name, filter) = rng.choice(&files).unwrap();
        let mut file = memory.lock().files[path].to_vec();
        let mut checked = vec![entries(&file, *map).remove(0)];
        if in_pages {
            checked.insert(0, rng.choice(pages(&file, checked[0].0.clone())).unwrap());
        }
        let target = checked[0].0.clone();
        for _ in 0..rng.usize(1..3) {
            // Headers and lengths are at the front.
            let reach = if in_pages && rng.bool() { target.len().min(24) } else { target.len() };
            let at = target.start + rng.usize(..reach);
            match rng.u8(..4) {
                0 => file[at] ^= 1 << rng.u8(..8),
                1 => file[at] = rng.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
                2 => file[at] = rng.u8(..),
                _ => file[at..target.end]
                    .iter_mut()
                    .zip([0xff, 0xff, 0xff, 0xff, 0x07])
                    .for_each(|(old, new)| *old = new),
            }
        }
        for (range, at) in checked {
            let crc = crc32fast::hash(&file[range]);
            file[at..at + 4].copy_from_slice(&crc.to_le_bytes());
        }
        memory.lock().files.insert(path.clone(), file.into());
        read_in_every_way(&open(memory, name), filter.clone()).await
    });
}

#[test]
fn page_maps() {
    fuzz_parquet(false);
}

#[test]
fn page_contents() {
    fuzz_parquet(true);
}
