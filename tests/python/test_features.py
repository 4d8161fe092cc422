"""Generated columns, backfills, the change feed, and reads for training."""

import multiprocessing
import os
import pickle
import runpy
import signal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest

import tarsia

ROWS = 20_000


@pytest.fixture
def big(db: tarsia.Database) -> tarsia.Table:
    return db.create_table("big", pa.table({"id": range(ROWS), "x": range(ROWS)}))


class Doubler:
    """Counts the rows that it is given, and fails once it has had `most`."""

    def __init__(self, most: int = ROWS + 1, failure: Any = None) -> None:
        self.rows, self.most, self.failure = 0, most, failure

    def __call__(self, batch: pa.RecordBatch) -> pa.Array:
        if self.rows >= self.most:
            self.failure()
        assert batch.schema.names == ["x"]
        self.rows += batch.num_rows
        return pc.multiply(batch["x"], 2)


def fill(table: tarsia.Table, **options: Any) -> int:
    doubler = Doubler()
    table.backfill("y", doubler, inputs=["x"], **options)
    return doubler.rows


def test_generated_columns_follow_every_write(t: tarsia.Table) -> None:
    t.add_columns({"twice": "v * 2", "large": "twice > 30"}, generated=True)
    t.update({"v": 50}, where="id = 1")
    t.upsert({"id": [2, 4], "v": [1, 7], "s": ["b", "d"]}, on="id")
    rows = t.scan(["id", "twice", "large"]).to_arrow().sort_by("id").to_pydict()
    assert rows["twice"] == [100, 2, 60, 14]
    assert rows["large"] == [True, False, True, False]
    with pytest.raises(tarsia.InvalidInput, match="twice"):
        t.update({"twice": 0})
    with pytest.raises(tarsia.InvalidInput, match="random"):
        t.add_columns({"noise": "random()"}, generated=True)


def test_a_rerun_sees_only_new_and_changed_rows(big: tarsia.Table) -> None:
    assert big.pending_rows("x") is None
    assert fill(big) == ROWS
    assert big.update({"x": "x + 1"}, where="id % 100 = 7").rows_changed == 200
    big.append({"id": [-1], "x": [5]})
    big.optimize("full")
    assert big.pending_rows("y") == 201
    assert "201 rows pending" in big.info()
    assert fill(big) == 201
    assert (fill(big), big.count_rows("y = 2 * x")) == (0, ROWS + 1)
    assert fill(big, where="id >= 0 AND id < 10", recompute=True) == 10


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failing_function_keeps_what_it_did(
    big: tarsia.Table, error: type[BaseException]
) -> None:
    def fail() -> None:
        raise error

    with pytest.raises(error):
        big.backfill("y", Doubler(3000, fail), inputs="x", batch_size=1000)
    assert fill(big) == ROWS - 3000


def die_halfway(table: tarsia.Table) -> None:
    doubler = Doubler(7000, lambda: os.kill(os.getpid(), signal.SIGKILL))
    table.backfill("y", doubler, inputs="x", batch_size=1000, commit_rows=2000)


def test_a_killed_backfill_loses_only_its_batches_in_flight(big: tarsia.Table) -> None:
    process = multiprocessing.get_context("fork").Process(
        target=die_halfway, args=(big,)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert ROWS - 7000 <= fill(big) <= ROWS - 5000
    assert big.count_rows("y = 2 * x") == ROWS


def test_results_give_their_types(t: tarsia.Table) -> None:
    def embed(batch: pa.RecordBatch) -> dict[str, Any]:
        return {
            "emb": np.ones((batch.num_rows, 4), "float32"),
            "n": [None] * batch.num_rows,
        }

    t.backfill(["emb", "n"], embed, inputs="s", type={"n": pa.int8()})
    assert t.schema.field("emb").type == pa.list_(pa.float32(), 4)
    assert t.schema.field("n").type == pa.int8()
    assert t.pending_rows("n") == 0


@pytest.mark.parametrize(
    ("result", "message"),
    [([1, 2], "2 values for 3 rows"), (["a", "b", "c"], "Utf8"), (7, "not an array")],
)
def test_a_wrong_result_is_named(t: tarsia.Table, result: Any, message: str) -> None:
    with pytest.raises(tarsia.InvalidInput, match=message):
        t.backfill("v", lambda _: result, inputs="id")
    assert t.version == 0


def test_the_change_feed_has_old_and_new_values(t: tarsia.Table) -> None:
    t.update({"v": 11}, where="id = 1")
    t.optimize("full")
    t.delete("id = 1")
    t.append({"id": [4], "v": [40], "s": ["d"]})
    feed = t.changes(0, columns=["id", "v"]).to_arrow().to_pylist()
    assert [
        (row["version"], row["change"], row["columns"], row["old"], row["new"])
        for row in feed
    ] == [
        (1, "update", ["v"], {"id": 1, "v": 10}, {"id": 1, "v": 11}),
        (3, "delete", None, {"id": 1, "v": 11}, None),
        (4, "insert", None, None, {"id": 4, "v": 40}),
    ]
    assert feed[0]["_rowid"] == feed[1]["_rowid"]


def test_shards_have_every_row_once(big: tarsia.Table) -> None:
    def ids(seed: int, rank: int) -> list[int]:
        scan = big.scan("id", shuffle=True, seed=seed, shard=(rank, 3))
        return list(pickle.loads(pickle.dumps(scan)).to_arrow()["id"].to_pylist())

    assert sorted(ids(1, 0) + ids(1, 1) + ids(1, 2)) == list(range(ROWS))
    assert ids(1, 0) == ids(1, 0) != ids(2, 0)
    assert max(ids(1, 0)[:100]) - min(ids(1, 0)[:100]) > ROWS // 2


def test_vectors_reach_numpy_without_a_copy(db: tarsia.Database) -> None:
    matrix = np.arange(400, dtype="float32").reshape(100, 4)
    vectors = pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), 4)
    table = db.create_table("e", {"id": range(100), "emb": vectors})
    batches = list(table.scan(shuffle=True, batch_size=32).to_numpy_batches())
    assert sum(len(batch["id"]) for batch in batches) == 100
    for batch in batches:
        assert not batch["emb"].flags.writeable
        assert (batch["emb"] == matrix[batch["id"]]).all()


def test_an_export_has_merged_values(t: tarsia.Table, tmp_path: Path) -> None:
    t.update({"v": 0}, where="id = 2")
    assert t.scan("v").export(tmp_path / "v.parquet") == 3
    assert pyarrow.parquet.read_table(tmp_path / "v.parquet")["v"].to_pylist() == [
        10,
        0,
        30,
    ]


def test_a_notebook_shows_names_as_text(db: tarsia.Database) -> None:
    shown = db.create_table("n", {"<b>": [1]})._repr_html_()
    assert "&lt;b&gt;" in shown
    assert "<b>" not in shown


def test_the_training_example_never_looks_ahead(db: tarsia.Database) -> None:
    runpy.run_path(str(Path(__file__).parents[2] / "examples/training_set.py"))["main"](
        db.location
    )
    training = db.table("training")
    assert training.count_rows() == db.table("labels").count_rows()
    assert training.count_rows("feature_day > label_day") == 0
    assert training.count_rows("feature_day <= label_day") > 0
    assert db.table("features").tags == {"training-v1": 1}


def test_a_backfill_binds_the_parameters_of_its_filter(db):
    t = db.create_table("few", {"id": [1, 2, 3]})
    t.backfill("copy", lambda batch: batch["id"], "id", "id > @n", params={"n": 1})
    assert t.to_arrow()["copy"].to_pylist() == [None, 2, 3]
