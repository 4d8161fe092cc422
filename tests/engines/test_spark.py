import datetime as dt
import functools
import os
import sys
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as f

import tarsia.spark
from places import ROWS, SEGMENTS, rows
from trouble import append_row

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.python.filterPushdown.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ["PYSPARK_PYTHON"] = sys.executable
    warehouse = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    # Two workers, and three attempts for each task.
    session = (
        SparkSession.builder.master("local[2,3]")
        .config(map=SETTINGS | warehouse)
        .getOrCreate()
    )
    tarsia.spark.register(session)
    yield session
    session.stop()


def settings(place, options):
    return {
        "table": "t",
        **{f"storage.{key}": value for key, value in place.options.items()},
        **options,
    }


def read(spark, place, **options):
    return (
        spark.read.format("tarsia")
        .options(**settings(place, options))
        .load(place.location)
    )


def write(frame, place, mode="append", faults=None, **options):
    class Troubled(tarsia.spark.TarsiaDataSource):
        @classmethod
        def name(cls):
            return "troubled"

        def writer(self, schema, overwrite):
            writer = super().writer(schema, overwrite)
            faults.afflict(writer._job)
            return writer

    if faults:
        frame.sparkSession.dataSource.register(Troubled)
    writer = frame.write.format("troubled" if faults else "tarsia").mode(mode)
    writer.options(**settings(place, options)).save(place.location)


def made(spark, start, end, tasks=SEGMENTS):
    return spark.range(start, end, numPartitions=tasks).selectExpr(
        "id", "2 * id AS v", "'row ' || id AS s"
    )


def ids(frame):
    return sorted(row.id for row in frame.collect())


def test_a_read_is_of_one_version_on_two_workers_even_if_one_dies(
    spark, place, trouble
):
    table, faults = place.filled(), trouble("kill")

    def passing(batches):
        faults.meet()
        faults.strike()
        yield from batches

    frame = read(spark, place)
    table.update({"v": 0})
    passed = frame.mapInArrow(passing, frame.schema)
    assert passed.toArrow().sort_by("id") == rows(0, ROWS)
    faults.assert_all_struck()
    plan = passed._jdf.queryExecution().toString()
    assert place.options.get("aws_secret_access_key", "secret") not in plan


def test_a_read_chooses_columns_rows_and_a_version(spark, disk):
    table = disk.filled()
    table.create_tag("full")
    table.delete("id % 2 = 1")
    chosen = read(spark, disk, columns="s, id", filter="id >= 3998", version="full")
    assert chosen.collect() == [("row 3998", 3998), ("row 3999", 3999)]
    assert chosen.rdd.getNumPartitions() == 1
    narrow = (
        spark.read.format("tarsia").schema("id INT").options(table="t", filter="id < 3")
    )
    assert narrow.load(disk.location).collect() == [(0,), (2,)]
    assert read(spark, disk, filter="id < 0").collect() == []
    with pytest.raises(Exception, match="the option 'verison' does not apply"):
        read(spark, disk, verison=1)


def test_a_frame_keeps_its_rows_after_a_filtered_query(spark, disk):
    disk.filled()
    frame = read(spark, disk)
    # With pushdown, Spark would apply the last filter to all three reads.
    assert frame.filter("id = 1").union(frame.filter("id = 3999")).count() == 2
    assert frame.count() == ROWS


def test_pushed_filters_skip_files(spark, disk):
    disk.filled()
    # A file's name starts with the version that its writer read.
    os.remove(os.path.join(disk.location, "t", min(disk.stored("base"))))
    frame = read(spark, disk, pushdown=True, filter="id % 2 = 0 -- even")
    assert ids(
        frame.filter(
            "id >= 3990 AND v IN (7984, 7986, 7992) AND s <> 'row 3996' AND s LIKE 'r%'"
        )
    ) == [3992]


def test_pushed_filters_pass_what_spark_would(spark, disk):
    noon = dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC)
    data = {
        "id": [0, 1, 2, 3],
        "x": pa.array([0.1, float("nan"), -float("nan"), None], pa.float32()),
        "at": [noon, noon, noon + dt.timedelta(hours=1), None],
        "d": [Decimal("1.50"), Decimal("2.25"), Decimal("2.25"), None],
        'o"dd': ["it's", "a", "it's", None],
    }
    disk.db.create_table("t", data)
    for condition, expected in (
        ("x > 0.1F AND x IN (float('nan'), 5F)", [1, 2]),
        (
            "at > TIMESTAMP '2026-01-01 12:30:00' AND d >= 2.25 AND `o\"dd` = \"it's\"",
            [2],
        ),
        ("NOT (d <=> 1.5) AND NOT (id IN (1, 2)) AND x IS NULL", [3]),
    ):
        assert ids(read(spark, disk, pushdown=True).filter(condition)) == expected, (
            condition
        )


def test_types_make_the_round_trip(spark, disk):
    data = pa.table(
        {
            "id": pa.array([1, 2], pa.uint8()),
            "big": pa.array([2**64 - 1, None], pa.uint64()),
            "vector": pa.array([[1, 2], None], pa.list_(pa.float32(), 2)),
            "kind": pa.array(["a", None]).dictionary_encode(),
            "long": pa.array(["a", None], pa.large_string()),
            "local": pa.array([10**9, None], pa.timestamp("ns")),
            "instant": pa.array([1, None], pa.timestamp("s", "Europe/Oslo")),
            "day": [dt.date(2026, 1, 1), None],
            "nested": pa.array(
                [{"a": [1]}, None], pa.struct([("a", pa.large_list(pa.uint16()))])
            ),
            "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.uint32())),
        }
    )
    table = disk.db.create_table("t", data)
    write(read(spark, disk), disk, "overwrite")
    assert table.version == 1
    assert disk.contents().to_pylist() == data.to_pylist()


def test_retried_killed_and_repeated_tasks_write_each_row_once(spark, place, trouble):
    faults = trouble("kill", "raise", "repeat")
    write(made(spark, 0, ROWS), place, faults=faults)
    faults.assert_all_struck()
    assert place.db.table("t").version == 0
    assert place.contents() == rows(0, ROWS)
    place.assert_vacuum_clears_strays()


def test_a_failed_write_or_update_commits_nothing(spark, place, trouble):
    table = place.filled()
    for options in ({"mode": "overwrite"}, {"on": "id"}):
        version = table.version
        with pytest.raises(Exception, match="the task failed"):
            write(made(spark, 1, ROWS, 2), place, faults=trouble("always"), **options)
        assert table.version == version
        assert place.contents() == rows(0, ROWS)
        place.assert_vacuum_clears_strays()


@pytest.mark.parametrize(
    ("place", "on"), [("disk", "id"), ("s3", "_rowid")], indirect=["place"]
)
def test_an_update_keeps_base_files_and_a_concurrent_append(spark, place, on, trouble):
    table = place.filled()
    base, version = place.stored("base"), table.version
    late = functools.partial(append_row, place.db, ROWS)
    faults = trouble("kill", "raise", "repeat", "meanwhile", meanwhile=late)
    frame = read(spark, place, columns=f"{on},v").withColumns(
        {"w": f.col("v") / 2, "v": -f.col("v")}
    )

    write(frame.repartition(3), place, faults=faults, on=on, add_columns=True)
    faults.assert_all_struck()
    assert table.version == version + 2
    assert place.contents()["v"].to_pylist() == [-2 * id for id in range(ROWS)] + [
        2 * ROWS
    ]
    assert place.contents()["w"].to_pylist() == [*range(ROWS), None]
    assert base.items() < place.stored("base").items()
    place.assert_vacuum_clears_strays()


def test_two_source_rows_for_one_row_are_an_error(spark, disk):
    version = disk.filled().version
    with pytest.raises(Exception, match="with id = 7"):
        write(made(spark, 0, 8, 1).union(made(spark, 7, 9, 1)), disk, on="id")
    assert disk.db.table("t").version == version


def test_overwrites(spark, disk):
    def parity(start, end):
        return spark.range(start, end, numPartitions=1).selectExpr("id", "id % 2 AS p")

    write(parity(0, 4), disk, partition_by="p")
    write(parity(5, 6), disk, "overwrite", overwrite_partitions=True)
    assert disk.contents()["id"].to_pylist() == [0, 2, 5]

    stale = read(spark, disk).withColumn("q", f.lit(1.5))
    disk.db.table("t").append({"id": [6], "p": [0]})
    with pytest.raises(Exception, match="conflicts with the APPEND"):
        write(stale, disk, "overwrite", replace_schema=True)
    write(
        read(spark, disk).withColumn("q", f.lit(1.5)),
        disk,
        "overwrite",
        replace_schema=True,
    )
    assert disk.contents().to_pydict() == {
        "id": [0, 2, 5, 6],
        "p": [0, 0, 1, 0],
        "q": [1.5] * 4,
    }
    with pytest.raises(Exception, match=r"(?i)partition"):
        parity(0, 1).write.format("tarsia").partitionBy("id").mode("append").save(
            disk.location, table="u"
        )
