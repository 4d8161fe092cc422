import contextlib
import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import tarsia
from places import ROWS, SEGMENTS, rows
from tarsia.beam import Disposition, ReadFromTarsia, UpdateTarsia, WriteToTarsia
from trouble import append_row

SCHEMA = rows(0, 1).schema
TWO_WORKERS = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]


def pipeline(workers=TWO_WORKERS, **options):
    return beam.Pipeline(FnApiRunner(**options), PipelineOptions(workers))


def in_process():
    return pipeline([])


def afflicted(transform, faults):
    class Troubled(type(transform)):
        def _plan(self, *arguments):
            return faults.afflict(super()._plan(*arguments))

    transform.__class__ = Troubled
    return transform


def batches(start, end):
    return beam.Create(rows(start, end).to_batches((end - start) // 16 + 1))


def test_a_read_chooses_columns_rows_and_a_version(disk):
    table = disk.filled()
    table.create_tag("full")
    table.delete("id % 2 = 1")
    with in_process() as p:
        chosen = p | "a" >> ReadFromTarsia(
            disk.location, "t", "s", "id >= @n", "full", params={"n": 3998}
        )
        assert_that(chosen, equal_to([{"s": "row 3998"}, {"s": "row 3999"}]), "rows")
        sizes = (
            p
            | "b" >> ReadFromTarsia(disk.location, "t", as_batches=True)
            | beam.Map(len)
        )
        assert_that(sizes, equal_to([ROWS // SEGMENTS // 2] * SEGMENTS), "batches")
        assert_that(
            p | "c" >> ReadFromTarsia(disk.location, "t", filter="id < 0"),
            equal_to([]),
            "none",
        )


def test_repeated_bundles_write_each_row_once(place, trouble):
    faults = trouble("repeat")
    # The runner runs every bundle twice, the commit's included, and keeps one attempt's output.
    with pipeline(bundle_repeat=1) as p:
        result = (
            p
            | batches(0, ROWS)
            | afflicted(WriteToTarsia(place.db, "t", SCHEMA), faults)
        )
        assert_that(result | beam.Map(lambda result: result.version), equal_to([0]))
    faults.assert_all_struck()
    assert place.contents() == rows(0, ROWS)
    place.assert_vacuum_clears_strays()


@pytest.mark.parametrize(
    ("place", "updates"), [("disk", False), ("s3", True)], indirect=["place"]
)
def test_a_failed_write_or_update_commits_nothing(place, updates, trouble):
    table = place.filled()
    version = table.version
    sink = (
        UpdateTarsia(place.db, "t", "id") if updates else WriteToTarsia(place.db, "t")
    )
    with pytest.raises(RuntimeError, match="the task failed"), pipeline() as p:
        p | batches(1, ROWS) | afflicted(sink, trouble("always"))
    assert table.version == version
    assert place.contents() == rows(0, ROWS)
    place.assert_vacuum_clears_strays()


@pytest.mark.parametrize(
    ("place", "on"), [("disk", "id"), ("s3", "_rowid")], indirect=["place"]
)
def test_an_update_keeps_base_files_and_a_concurrent_append(place, on, trouble):
    table = place.filled()
    base, version = place.stored("base"), table.version
    faults = trouble(
        "repeat", "meanwhile", meanwhile=functools.partial(append_row, place.db, ROWS)
    )
    with pipeline(bundle_repeat=1) as p:
        (
            p
            | ReadFromTarsia(place.db, "t", [on, "v"])
            | beam.Map(lambda row: {on: row[on], "v": -row["v"]})
            | beam.Reshuffle()
            | afflicted(UpdateTarsia(place.db, "t", on), faults)
        )
    faults.assert_all_struck()
    assert table.version == version + 2
    assert place.contents()["v"].to_pylist() == [-2 * id for id in range(ROWS)] + [
        2 * ROWS
    ]
    assert base.items() < place.stored("base").items()
    place.assert_vacuum_clears_strays()
    assert len(place.stored("layers")) == 1


def append_rows(db, faults):
    with pipeline() as p:
        p | batches(ROWS, 2 * ROWS) | afflicted(WriteToTarsia(db, "t"), faults)


def append_rows_in_a_new_group(db, faults):
    os.setsid()
    append_rows(db, faults)


def test_a_pipeline_whose_worker_is_killed_commits_nothing_and_can_run_again(
    disk, trouble
):
    table, faults = disk.filled(), trouble("kill")
    version, spawn = table.version, multiprocessing.get_context("spawn")
    run = spawn.Process(target=append_rows_in_a_new_group, args=(disk.db, faults))
    run.start()
    try:
        while run.is_alive() and not os.listdir(faults.folder / "struck"):
            time.sleep(0.1)
        # This runner replaces no worker, and may wait for a dead one for ever.
        run.join(2)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
        run.join()
    faults.assert_all_struck()
    assert table.version == version

    append_rows(disk.db, trouble())
    assert disk.contents() == rows(0, 2 * ROWS)
    disk.assert_vacuum_clears_strays()


def test_adding_a_column_by_overwriting_fails_rather_than_lose_a_row(disk, trouble):
    disk.filled()
    db, wider = disk.db, SCHEMA.append(pa.field("half", pa.float64()))

    def overwrite(faults):
        def compute(row):
            faults.strike()
            return {**row, "half": row["v"] / 2}

        with in_process() as p:
            sink = WriteToTarsia(
                db, "t", wider, write_disposition=Disposition.WRITE_TRUNCATE
            )
            p | ReadFromTarsia(db, "t") | beam.Map(compute) | sink

    with pytest.raises(Exception, match="conflicts with the APPEND"):
        overwrite(
            trouble("meanwhile", meanwhile=functools.partial(append_row, db, ROWS))
        )
    assert disk.contents() == rows(0, ROWS + 1)
    disk.assert_vacuum_clears_strays()
    overwrite(trouble())
    assert db.table("t").count_rows("half = id") == ROWS + 1


def test_adding_a_column_by_a_temporary_table_and_merge(disk):
    table = disk.filled()
    halves = pa.schema({"id": pa.int64(), "half": pa.float64()})
    with in_process() as p:
        (
            p
            | ReadFromTarsia(disk.location, "t", ["id", "v"])
            | beam.Map(lambda row: beam.Row(id=row["id"], half=row["v"] / 2))
            | WriteToTarsia(disk.location, "halves", halves)
        )
    append_row(disk.db, ROWS)
    disk.db.sql("""
        ALTER TABLE t ADD COLUMN half DOUBLE;
        MERGE INTO t USING halves h ON t.id = h.id WHEN MATCHED THEN UPDATE SET half = h.half;
        DROP TABLE halves""")
    assert (table.count_rows("half = id"), table.count_rows()) == (ROWS, ROWS + 1)


def test_the_example_writes_one_sidecar(disk):
    example = Path(__file__).parents[2] / "examples" / "beam_column.py"
    arguments = [
        sys.executable,
        example,
        disk.location,
        "--runner=FnApiRunner",
        *TWO_WORKERS,
    ]
    subprocess.run(arguments, check=True)
    orders = disk.db.table("orders")
    assert (orders.version, sorted(orders.files()["kind"].to_pylist())) == (
        1,
        ["base", "layers"],
    )
    assert orders.count_rows("total = price * quantity") == 100_000


def test_dispositions(disk):
    def write(ids, schema=None, **options):
        with in_process() as p:
            (
                p
                | beam.Create([{"id": id} for id in ids])
                | WriteToTarsia(disk.location, "t", schema, **options)
            )
        return disk.contents()["id"].to_pylist()

    schema = pa.schema({"id": pa.int32()})
    with pytest.raises(Exception, match='no table "t"'):
        write([1], schema, create_disposition=Disposition.CREATE_NEVER)
    with pytest.raises(Exception, match="needs a `schema`"):
        write([1])
    assert write([], schema) == []
    assert write([1], write_disposition=Disposition.WRITE_EMPTY) == [1]
    with pytest.raises(Exception, match="not empty"):
        write([2], write_disposition=Disposition.WRITE_EMPTY)
    assert write([2], create_disposition=Disposition.CREATE_NEVER) == [1, 2]
    assert write([3], write_disposition=Disposition.WRITE_TRUNCATE) == [3]
    assert write([], write_disposition=Disposition.WRITE_TRUNCATE) == []
    with pytest.raises(tarsia.InvalidInput, match="WRITE_APPEND"):
        write([4], write_disposition="append")


class Pair(NamedTuple):
    id: int
    n: int


def test_elements_fit_the_table_or_are_refused(disk):
    disk.db.sql("CREATE TABLE t (id INT, n INT DEFAULT 9)")

    def write(*elements):
        with in_process() as p:
            (
                p
                | beam.Impulse()
                | beam.FlatMap(lambda _: elements)
                | WriteToTarsia(disk.location, "t")
            )

    write(
        {"id": 1},
        {"n": None, "id": 2},
        Pair(3, 3),
        beam.Row(id=4, n=4),
        pa.table({"id": [5]}),
    )
    assert disk.contents()["n"].to_pylist() == [9, None, 3, 4, 9]
    for element, text in (
        ({"id": 1.5}, "1.5"),
        ({"id": 1, "typo": 1}, "typo"),
        (7, "not int"),
    ):
        with pytest.raises(Exception, match=text):
            write(element)
    assert disk.db.table("t").version == 1


def test_the_elements_of_an_update_may_differ_in_types_and_columns(disk):
    disk.filled()
    elements = [
        pa.table({"id": [0], "v": [None]}),
        {"v": 7, "id": 1},
        {"id": 2, "s": "new"},
    ]
    with in_process() as p:
        (
            p
            | beam.Impulse()
            | beam.FlatMap(lambda _: elements)
            | UpdateTarsia(disk.location, "t", "id")
        )
    assert disk.contents()[:3].to_pydict() == {
        "id": [0, 1, 2],
        "v": [None, 7, 4],
        "s": ["row 0", "row 1", "new"],
    }
