//! Clones, many partitions, and partitions by time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType as T, TimeUnit};
use fastrand::Rng;
use tarsia::{
    Filter, Optimize, Options, Overwrite, PARTITION_DATE, PARTITION_TIME, PartitionBy, Period, TableSpec,
    Value, col, properties,
};
use tarsia_tests::intercept::Call;

use crate::samples::dictionary;
use crate::support::*;

fn day(name: &str) -> [(&'static str, Value); 1] {
    [("day", name.into())]
}

#[tokio::test]
async fn a_clone_copies_nothing_and_outlives_its_origin() {
    let rows = batch([("id", ints(0..6)), ("v", ints(0..6)), ("day", texts(&["mon"; 6]))]);
    let fixture = Fixture::with(rows, &["day"], Options::default()).await;
    let (table, on) = (&fixture.table, |name| Filter::partition(&day(name)));
    let values = async |name| column(fixture.scan().await.filter(on(name)), "v").await.join(" ");
    table.update(&[("v", constant(10))], &col("id").eq(0)).await.unwrap();
    table.delete(&col("id").eq(5)).await.unwrap();

    fixture.calls.take();
    commit!(table, clone_partition(&day("mon"), &day("tue"), false)).unwrap();
    commit!(table, clone_partition(&day("tue"), &day("wed"), false)).unwrap();
    assert_eq!(fixture.data_calls(), []);
    let error = commit!(table, clone_partition(&day("mon"), &day("tue"), false)).unwrap_err();
    assert!(error.to_string().contains("OVERWRITE"), "{error}");

    table.update(&[("v", constant(21))], &on("tue").and(col("id").eq(1))).await.unwrap();
    table.delete(&on("mon").and(col("id").lt(3))).await.unwrap();
    commit!(table, optimize(Optimize::Auto, &Filter::ALL, None)).unwrap();
    assert_eq!(fixture.files().await.iter().filter(|path| path.starts_with("t/base")).count(), 1);
    assert_eq!([values("mon").await, values("tue").await], ["3 4", "10 21 2 3 4"]);

    commit!(table, optimize(Optimize::Full, &on("tue"), None)).unwrap();
    commit!(table, drop_partitions(&on("mon"))).unwrap();
    table.vacuum(Duration::ZERO).await.unwrap();
    assert_eq!(
        [values("mon").await, values("tue").await, values("wed").await],
        ["", "10 21 2 3 4", "10 1 2 3 4"]
    );
}

#[tokio::test]
async fn thousands_of_partitions_keep_few_files_open() {
    let mut keys: Vec<_> = (0..10_000).map(|row| row % 5000).collect();
    Rng::with_seed(0).shuffle(&mut keys);
    let fixture = Fixture::with(batch([("p", ints(keys))]), &["p"], Options::default()).await;
    let (mut open, mut most) = (HashSet::new(), 0);
    for (call, path) in fixture.data_calls() {
        match call {
            Call::Create => open.insert(path),
            Call::Finish => open.remove(&path),
            _ => continue,
        };
        most = most.max(open.len());
    }
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!((1..=16.max(2 * cores)).contains(&most), "{most} files were open at once");
    assert_eq!(fixture.table.snapshot().await.unwrap().segments(), 5000);
    let (rows, files) = fixture.run(fixture.scan().await.filter(col("p").eq(4321))).await;
    assert_eq!((rows, files.len()), (2, 1));
}

fn instant(unit: TimeUnit) -> T {
    T::Timestamp(unit, Some("UTC".into()))
}

async fn by_time(times: ArrayRef, period: Period, zone: &str) -> Fixture {
    let rows = batch([("id", ints(0..times.len() as i64)), ("at", times)]);
    let mut spec = TableSpec::new("t", &rows.schema());
    spec.partition_by.push(PartitionBy::Time("at".into(), period));
    spec.properties.insert(properties::TIME_ZONE.into(), zone.into());
    let fixture = Fixture::create(&spec, Options::default()).await;
    fixture.table.append(rows).await.unwrap();
    fixture
}

#[tokio::test]
async fn days_start_on_the_tables_clock() {
    let times = [
        "2024-03-10T04:59:59Z",
        "2024-03-10T05:00:00Z",
        "2024-03-11T04:00:00Z",
        "2024-11-04T04:59:59Z",
        "1969-12-31T04:59:59Z",
        "never",
    ];
    let times = arrow::compute::cast(&texts(&times), &instant(TimeUnit::Microsecond)).unwrap();
    let fixture = by_time(times, Period::Day, "America/New_York").await;
    let dates = ["2024-03-09", "2024-03-10", "2024-03-11", "2024-11-03", "1969-12-30", "NULL"];
    assert_eq!(column(fixture.scan().await, PARTITION_DATE).await, dates);
    let starts = ["2024-03-09T05", "2024-03-10T05", "2024-03-11T04", "2024-11-03T04", "1969-12-30T05"];
    assert_eq!(
        column(fixture.scan().await, PARTITION_TIME).await[..5],
        starts.map(|hour| format!("{hour}:00:00Z"))
    );

    let filters = [
        (col(PARTITION_DATE).eq("2024-11-03"), "3"),
        (col(PARTITION_TIME).lt("1970-01-01T00:00:00Z"), "4"),
        (col(PARTITION_DATE).is_null(), "5"),
        (col("at").is_null(), "5"),
        (col("at").gt("2024-11-04T04:30:00Z"), "3"),
    ];
    for (filter, id) in filters {
        let scan = fixture.scan().await.filter(filter);
        assert_eq!(scan.estimate().unwrap().partitions, 1);
        assert_eq!(column(scan, "id").await, [id]);
    }

    let moved = constant(Value(cast(&texts(&["2024-03-10T12:00:00Z"]), &instant(TimeUnit::Second))));
    fixture.table.update(&[("at", moved)], &col("id").eq(4)).await.unwrap();
    commit!(fixture.table, drop_partitions(&col(PARTITION_DATE).eq("2024-03-10"))).unwrap();
    assert_eq!(column(fixture.scan().await, "id").await, ["0", "2", "3", "5"]);
}

#[tokio::test]
async fn pruning_by_time_loses_no_row_where_clocks_jump() {
    let jumps = [
        ("America/New_York", "2024-11-03T06:00:00Z"),
        ("America/Sao_Paulo", "2017-10-15T03:00:00Z"),
        ("America/St_Johns", "2006-10-29T02:31:00Z"),
        ("Australia/Lord_Howe", "2024-10-05T15:30:00Z"),
        ("Pacific/Apia", "2011-12-30T10:00:00Z"),
        ("Africa/Monrovia", "1972-01-07T00:44:30Z"),
        ("UTC", "1970-01-01T00:00:00Z"),
    ];
    let seconds = instant(TimeUnit::Second);
    let types = [seconds.clone(), instant(TimeUnit::Nanosecond), dictionary(T::Int32, seconds.clone())];
    let mut types = types.iter().cycle();
    for (zone, jump) in jumps {
        let jump: i64 = shown(&cast(&cast(&texts(&[jump]), &seconds), &T::Int64))[0].parse().unwrap();
        let times =
            cast(&ints([-3601, -3600, -61, -1, 0, 1, 1799, 3599, 3600].map(|by| jump + by)), &seconds);
        for period in [Period::Hour, Period::Day, Period::Month, Period::Year] {
            let fixture = by_time(cast(&times, types.next().unwrap()), period, zone).await;
            for row in 0..times.len() {
                let scan = fixture.scan().await.filter(col("at").eq(Value(times.slice(row, 1))));
                assert_eq!(column(scan, "id").await, [row.to_string()], "{zone}, {period:?}");
            }
        }
    }
}

#[tokio::test]
async fn dates_are_not_shifted_by_the_zone() {
    let days: ArrayRef = Arc::new(Int64Array::from(vec![Some(-1), Some(0), Some(30), Some(31), None]));
    let fixture = by_time(cast(&cast(&days, &T::Int32), &T::Date32), Period::Month, "Asia/Tokyo").await;
    let months = ["1969-12-01", "1970-01-01", "1970-01-01", "1970-02-01", "NULL"];
    assert_eq!(column(fixture.scan().await, PARTITION_DATE).await, months);
    assert_eq!(column(fixture.scan().await.filter(col("at").eq("1970-01-31")), "id").await, ["2"]);

    let january = batch([("id", ints([9])), ("at", cast(&texts(&["1970-01-15"]), &T::Date32))]);
    commit!(fixture.table, overwrite(january, &Overwrite::WrittenPartitions)).unwrap();
    assert_eq!(column(fixture.scan().await, "id").await, ["0", "3", "4", "9"]);
}

#[tokio::test]
async fn hundreds_of_segments_prune_rightly_from_a_checkpoint() {
    let mut rng = Rng::with_seed(1);
    let days: Vec<_> = (0..400).map(|id| (rng.u8(..40) > 0).then(|| id / 2 + rng.i64(0..9))).collect();
    let times =
        Arc::new(days.iter().map(|day| Some((*day)? * 86_400 + 5)).collect::<Int64Array>()) as ArrayRef;
    let time = |seconds: ArrayRef| cast(&seconds, &T::Timestamp(TimeUnit::Second, None));
    let rows = batch([("id", ints(0..400)), ("p", ints((0..400).map(|id| -id / 3))), ("ts", time(times))]);
    let mut spec = TableSpec::new("t", &rows.schema());
    spec.partition_by = vec![PartitionBy::Value("p".into()), PartitionBy::Time("ts".into(), Period::Day)];
    let fixture = Fixture::create(&spec, Options::default()).await;
    fixture.table.append(rows).await.unwrap();
    fixture.table.delete(&col("id").gt_eq(60).and(col("id").lt(150))).await.unwrap();
    fixture.table.update(&[("id", constant(1000))], &col("id").eq(200)).await.unwrap();
    fixture.table.vacuum(Duration::ZERO).await.unwrap();
    let unparsed = tarsia::Database::new(fixture.storage.clone()).table("t").await.unwrap();
    unparsed.update(&[("id", constant(-1))], &col("id").eq(300)).await.unwrap();
    unparsed.vacuum(Duration::ZERO).await.unwrap();

    let now = |id: i64| [(200, 1000), (300, -1)].iter().find(|pair| pair.0 == id).map_or(id, |pair| pair.1);
    let check = async |filter: Filter, passes: &dyn Fn(i64) -> bool| {
        let mut expected: Vec<_> = (0..60).chain(150..400).filter(|&id| passes(id)).map(now).collect();
        expected.sort();
        for scan in [fixture.reopened().await, fixture.scan().await] {
            let mut found = numbers(scan.filter(filter.clone()), "id").await;
            found.sort();
            assert_eq!(found, expected, "{filter:?}");
        }
    };
    check(col("ts").is_null(), &|id| days[id as usize].is_none()).await;
    for at in (-1..400).step_by(7).chain([200, 300, 1000]) {
        let on_the_day = |id: i64| days[id as usize] == Some(at);
        check(col("id").eq(at), &|id| now(id) == at).await;
        check(col("p").eq(-at), &|id| id / 3 == at).await;
        check(col("ts").eq(Value(time(ints([at * 86_400 + 5])))), &on_the_day).await;
        check(col(PARTITION_DATE).eq(Value(cast(&cast(&ints([at]), &T::Int32), &T::Date32))), &on_the_day)
            .await;
    }
}

#[tokio::test]
async fn a_line_of_snapshots_is_copied_only_when_thinned_out() {
    let fixture = Fixture::with(
        batch([("id", ints(0..100)), ("day", texts(&["0"; 100]))]),
        &["day"],
        Options::default(),
    )
    .await;
    for number in 1..30 {
        let (yesterday, today) = (day(&(number - 1).to_string()), day(&number.to_string()));
        commit!(fixture.table, clone_partition(&yesterday, &today, false)).unwrap();
        fixture.table.delete(&Filter::partition(&today).and(col("id").lt(number))).await.unwrap();
        commit!(fixture.table, optimize(Optimize::Auto, &Filter::ALL, None)).unwrap();
        let bases = fixture.files().await.iter().filter(|path| path.starts_with("t/base")).count();
        // A sixteenth of 100, 93, 86 and 79 rows is deleted by then, and the file has eight users.
        assert_eq!(bases as i64, 1 + number / 7, "day {number}");
        assert_eq!(
            numbers(fixture.scan().await.filter(Filter::partition(&today)), "id").await,
            Vec::from_iter(number..100)
        );
    }
}

#[tokio::test]
async fn the_copy_of_a_snapshot_takes_its_small_segments_along() {
    let rows = |ids, count| batch([("id", ints(ids)), ("day", texts(&vec!["0"; count]))]);
    let fixture = Fixture::with(rows(0..100, 100), &["day"], Options::default()).await;
    fixture.table.append(rows(100..120, 20)).await.unwrap();
    for number in 1..=7 {
        let (yesterday, today) = (day(&(number - 1).to_string()), day(&number.to_string()));
        commit!(fixture.table, clone_partition(&yesterday, &today, false)).unwrap();
        fixture.table.delete(&Filter::partition(&today).and(col("id").lt(number))).await.unwrap();
        commit!(fixture.table, optimize(Optimize::Auto, &Filter::partition(&today), None)).unwrap();
        let scan = fixture.scan().await.filter(Filter::partition(&today));
        assert_eq!(scan.splits(9, 1000).unwrap().len(), if number < 7 { 2 } else { 1 }, "day {number}");
        assert_eq!(numbers(scan, "id").await, Vec::from_iter(number..120));
    }
}
