import functools
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import ray

import tarsia
import tarsia.ray as connector
from places import ROWS, SEGMENTS, rows
from trouble import append_row

RETRYING = {"task_bytes": None, "ray_remote_args": {"retry_exceptions": True}}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init(
        address="local",
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        num_cpus=2,
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    yield
    ray.shutdown()


@pytest.fixture
def afflict(monkeypatch):
    """Gives the next jobs some trouble."""
    run = connector._run

    def install(trouble):
        monkeypatch.setattr(
            connector, "_run", lambda job, *rest: run(trouble.afflict(job), *rest)
        )
        return trouble

    return install


def blocks(table, count=SEGMENTS):
    """Each has rows from all over the table."""
    return ray.data.from_arrow(
        [table.take(np.arange(part, len(table), count)) for part in range(count)]
    )


def collect(dataset):
    return pa.concat_tables(
        dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    ).sort_by("id")


def test_a_read_is_of_one_version_on_two_workers_even_if_one_dies(place, trouble):
    table, faults = place.filled(), trouble("kill")

    def passing(batch):
        faults.meet()
        faults.strike()
        return batch

    dataset = connector.read(place.db, "t", override_num_blocks=SEGMENTS)
    table.update({"v": 0})
    assert collect(dataset.map_batches(passing, batch_format="pyarrow")) == rows(
        0, ROWS
    )
    faults.assert_all_struck()


def test_a_read_chooses_columns_rows_and_a_version(disk):
    table = disk.filled()
    table.create_tag("full")
    table.delete("id % 2 = 1")
    chosen = connector.read(
        disk.location, "t", ["s", "id"], "id >= @least", params={"least": 3996}
    )
    assert collect(chosen).to_pydict() == {
        "s": ["row 3996", "row 3998"],
        "id": [3996, 3998],
    }
    assert connector.read(disk.location, "t").count() == ROWS // 2
    assert connector.read(disk.location, "t", version="full").count() == ROWS
    nothing = connector.read(disk.location, "t", filter="id < 0")
    assert (nothing.take_all(), nothing.columns()) == ([], ["id", "v", "s"])
    with pytest.raises(tarsia.InvalidInput, match="nope"):
        connector.read(disk.location, "t", ["nope"])


def test_retried_killed_and_repeated_tasks_write_each_row_once(place, trouble, afflict):
    faults = afflict(trouble("kill", "raise", "repeat"))
    result = connector.write(blocks(rows(0, ROWS)), place.db, "t", "create", **RETRYING)
    faults.assert_all_struck()
    assert (result.version, result.rows_changed) == (0, ROWS)
    assert place.contents() == rows(0, ROWS)
    place.assert_vacuum_clears_strays()


def test_a_failed_write_or_update_commits_nothing(place, trouble, afflict):
    table = place.filled()
    for job in (
        functools.partial(connector.write, mode="overwrite"),
        functools.partial(connector.update, on="id"),
    ):
        version, _ = table.version, afflict(trouble("always"))
        with pytest.raises(RuntimeError, match="the task failed"):
            job(blocks(rows(1, ROWS), 2), place.db, "t", task_bytes=None)
        assert table.version == version
        assert place.contents() == rows(0, ROWS)
        place.assert_vacuum_clears_strays()


@pytest.mark.parametrize("on", ["id", "_rowid"])
def test_an_update_keeps_base_files_and_a_concurrent_append(
    place, on, trouble, afflict
):
    table = place.filled()
    base, version = place.stored("base"), table.version
    late = functools.partial(append_row, place.db, ROWS)
    faults = afflict(trouble("kill", "raise", "repeat", "meanwhile", meanwhile=late))
    source = table.scan([on, "v"]).to_arrow()
    source = source.set_column(1, "v", pc.negate(source["v"]))

    result = connector.update(blocks(source), place.db, "t", on, **RETRYING)
    faults.assert_all_struck()
    assert (result.version, result.rows_changed, result.columns) == (
        version + 2,
        ROWS,
        ["v"],
    )
    assert place.contents()["v"].to_pylist() == [-2 * id for id in range(ROWS)] + [
        2 * ROWS
    ]
    assert base.items() < place.stored("base").items()
    place.assert_vacuum_clears_strays()
    assert len(place.stored("layers")) == 1


def test_read_compute_and_add_a_column(disk):
    table = disk.filled()
    version = table.version
    halves = connector.read(disk.location, "t", ["_rowid", "v"]).map_batches(
        lambda batch: {"_rowid": batch["_rowid"], "half": batch["v"] / 2}
    )
    assert (
        connector.update(halves, disk.location, "t", add_columns=True).version
        == version + 1
    )
    assert table.count_rows("half = id") == ROWS

    twice = ray.data.from_arrow(
        [pa.table({"key": [id, 7], "v": [0, 0]}) for id in (1, 2)]
    )
    with pytest.raises(tarsia.InvalidInput, match="with id = 7"):
        connector.update(twice, disk.location, "t", {"id": "key"}, task_bytes=None)
    assert table.version == version + 1


def test_write_modes(disk):
    def write(ids, *arguments, **options):
        data = ray.data.from_items([{"id": id, "p": id % 2} for id in ids])
        connector.write(data, disk.location, "t", *arguments, **options)
        return disk.contents()["id"].to_pylist()

    assert write([0, 1], partition_by="p") == [0, 1]
    assert (
        write([2, 3], request_id="once")
        == write([2, 3], request_id="once")
        == [0, 1, 2, 3]
    )
    assert write([5], "overwrite_partitions") == [0, 2, 5]
    assert write([7], "overwrite") == [7]
    for mistake, text in (
        ({"mode": "create"}, "exists"),
        ({"mode": "upsert"}, "mode"),
        ({"partition_by": "id"}, "partitioned"),
    ):
        with pytest.raises(tarsia.InvalidInput, match=text):
            write([9], **mistake)
    wider = connector.read(disk.location, "t").map_batches(
        lambda frame: frame.assign(q=1.5), batch_format="pandas"
    )
    connector.write(wider, disk.location, "t", "overwrite", replace_schema=True)
    assert disk.contents().to_pylist() == [{"id": 7, "p": 1, "q": 1.5}]
    assert disk.db.table("t").partition_by == ["p"]


def test_an_overwrite_fails_rather_than_lose_rows_that_came_after_its_read(disk):
    disk.filled()
    dataset, other = (
        connector.read(disk.location, "t"),
        ray.data.from_arrow(rows(-1, 0)),
    )
    append_row(disk.db, ROWS)
    for derived in (
        dataset.map_batches(lambda batch: batch).materialize(),
        other.union(dataset),
    ):
        with pytest.raises(tarsia.Conflict, match="nothing was overwritten"):
            connector.write(derived, disk.db, "T", "overwrite")
    assert disk.contents() == rows(0, ROWS + 1)
    connector.write(ray.data.from_arrow(rows(-1, 0)), disk.db, "t", "overwrite")
    assert disk.contents() == rows(-1, 0)


def test_tasks_do_not_grow_with_the_table(disk):
    def sizes(name, segments):
        disk.db.create_table(name, {"id": range(segments)}, partition_by="id")
        target = connector.Target(disk.db, name)
        source = connector._Source(
            connector.Reading(target.scan(None, None, None)), None
        )
        return len(pickle.dumps(source.get_read_tasks(2)[1])), len(
            pickle.dumps(connector.Job.to_update(target, "id"))
        )

    assert np.allclose(sizes("a", 4), sizes("b", 500), atol=16)


def model_class():
    class Model:
        """Doubles `v`, and notes its loading and its rows."""

        def __init__(self, faults, fails_at=None):
            self.faults, self.fails_at, self.calls = faults, fails_at, 0
            faults.note("loaded")

        def __call__(self, batch):
            values = batch["v"].to_pylist()
            if self.fails_at in values:
                raise ValueError("the model failed")
            # The very first batch runs alone.
            if values[0] != 0:
                self.faults.meet()
                self.faults.strike()
            self.faults.note(" ".join(map(str, values)))
            return [2 * value for value in values]

    return Model


def backfill(place, faults, fails_at=None, **options):
    options = {
        "batch_size": 100,
        "commit_rows": 500,
        "fn_constructor_args": [faults, fails_at],
        **options,
    }
    result = connector.backfill(place.db, "t", "out", model_class(), ["v"], **options)
    seen = [
        int(value)
        for note in faults.notes()
        if note != "loaded"
        for value in note.split()
    ]
    return result, sorted(seen), faults.notes().count("loaded")


def test_a_backfill_loads_a_model_once_per_worker_and_is_incremental(place, trouble):
    table, faults = place.filled(), trouble()
    base, version = place.stored("base"), table.version
    result, seen, loads = backfill(place, faults)
    faults.assert_all_struck()
    assert (result.rows_changed, seen, loads) == (
        ROWS,
        [2 * id for id in range(ROWS)],
        2,
    )
    assert result.version == table.version > version + 2
    assert table.count_rows("out = 2 * v") == ROWS
    assert place.stored("base") == base

    assert backfill(place, trouble())[1:] == ([], 0)
    table.update({"v": -1}, "id = 7")
    append_row(place.db, ROWS)
    assert backfill(place, trouble(workers=1))[1] == [-1, 2 * ROWS]
    assert table.count_rows("out = 2 * v") == ROWS + 1


def test_a_backfill_outlives_a_killed_worker_and_a_concurrent_append(place, trouble):
    table = place.filled()
    faults = trouble(
        "kill", "meanwhile", meanwhile=functools.partial(append_row, place.db, ROWS)
    )
    result, _, loads = backfill(place, faults)
    faults.assert_all_struck()
    assert (result.rows_changed, loads) == (ROWS, 3)
    assert (table.count_rows("out = 2 * v"), table.pending_rows("out")) == (ROWS, 1)


def test_a_backfill_resumes_after_its_function_fails(disk, trouble):
    table = disk.filled()
    with pytest.raises(ValueError, match="the model failed"):
        backfill(disk, trouble(), fails_at=2 * (ROWS - 1))
    pending = table.scan(["v"], "out IS NULL").to_arrow()["v"].to_pylist()
    assert 0 < len(pending) == table.pending_rows("out") <= ROWS - 1000
    assert backfill(disk, trouble(workers=1), concurrency=1)[1] == pending
    assert table.count_rows("out = 2 * v") == ROWS


def test_a_backfill_takes_a_function_a_filter_and_more_actors_than_fit(disk):
    table = disk.filled()
    options = {
        "params": {"end": 1500},
        "concurrency": 2,
        "num_cpus": 2,
        "batch_size": 100,
    }
    connector.backfill(
        disk.location,
        "t",
        "pair",
        lambda batch: np.ones((len(batch), 2)),
        "v",
        "id < @end",
        **options,
    )
    assert table.schema.field("pair").type == pa.list_(pa.float64(), 2)
    assert table.pending_rows("pair") == ROWS - 1500
    with pytest.raises(tarsia.InvalidInput, match="nope"):
        connector.backfill(disk.location, "t", "out", len, "nope")


def test_tensors_are_written_and_fit_a_vector_column(disk):
    def with_vectors(batch):
        return {
            "id": batch["id"],
            "vector": np.repeat(batch["id"][:, None], 3, 1).astype(np.float32),
        }

    dataset = ray.data.range(4, override_num_blocks=1).map_batches(with_vectors)
    connector.write(dataset, disk.location, "new")
    assert connector.read(disk.location, "new").take_batch()["vector"].shape == (4, 3)
    disk.db.sql(
        "CREATE TABLE t (id BIGINT, vector FLOAT[3]); INSERT INTO t (id) VALUES (2)"
    )
    assert connector.update(dataset, disk.location, "t", "id").rows_unmatched == 3
    assert disk.contents()["vector"].to_pylist() == [[2, 2, 2]]
