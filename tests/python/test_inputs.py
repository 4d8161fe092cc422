"""What a write takes: Arrow, pandas, Polars and streams."""

import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import tarsia

ROWS = pa.table({"s": ["d", None], "ID": [4, 5], "v": [40, 50]})
FORMS: dict[str, Callable[[pa.Table], Any]] = {
    "table": lambda rows: rows,
    "batch": lambda rows: pa.record_batch(
        [column.combine_chunks() for column in rows], rows.schema
    ),
    "list": lambda rows: [rows.slice(0, 1), rows.slice(1)],
    "reader": lambda rows: rows.to_reader(1),
    "generator": lambda rows: (
        part for part in (rows.slice(0, 1), pl.DataFrame(rows.slice(1)))
    ),
    "dataset": ds.dataset,
    "dict": lambda rows: dict(zip(rows.column_names, rows.columns, strict=True)),
    "pandas": lambda rows: rows.to_pandas(),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(db: tarsia.Database, t: tarsia.Table, form: str) -> None:
    t.append(FORMS[form](ROWS))
    assert t.take([3, 4]).to_pydict() == {"id": [4, 5], "v": [40, 50], "s": ["d", None]}
    assert (
        db.create_table("u", FORMS[form](ROWS)).to_arrow().to_pydict()
        == ROWS.to_pydict()
    )
    assert t.update_from(FORMS[form](ROWS), on="id").rows_matched == 2
    assert t.append(FORMS[form](ROWS.slice(0, 0))).rows_changed == 0


@pytest.mark.parametrize("form", ["table", "reader", "pandas"])
@pytest.mark.parametrize("length", [0, 2])
def test_a_wrong_column_is_named(t: tarsia.Table, form: str, length: int) -> None:
    for name, rows in [
        ("v", ROWS.drop_columns("v")),
        ("extra", ROWS.append_column("extra", [[1, 2]])),
        ("v", ROWS.set_column(2, "v", [[True, False]])),
    ]:
        with pytest.raises(tarsia.InvalidInput, match=f'"{name}"'):
            t.append(FORMS[form](rows.slice(0, length)))
    assert t.version == 0


def test_keyed_batches_match_by_name(t: tarsia.Table) -> None:
    t.update_from([{"id": [1], "v": [2]}, {"v": [1], "id": [3]}], on="id")
    assert t.to_arrow()["v"].to_pylist() == [2, 20, 1]
    with pytest.raises(tarsia.InvalidInput, match="'v'"):
        t.update_from([{"id": [1], "v": [2]}, {"id": [3]}], on="id")


def test_what_is_not_rows(db: tarsia.Database, t: tarsia.Table) -> None:
    for data in (
        5,
        "file.csv",
        None,
        [1],
        [{"id": 1}],
        pa.chunked_array([[1]]),
        pd.Series([1]),
    ):
        with pytest.raises(tarsia.InvalidInput):
            t.append(data)
    for data in ({"mixed": [1, "a"]}, pd.DataFrame({"mixed": [1, "a"]})):
        with pytest.raises(tarsia.InvalidInput, match="mixed"):
            db.create_table("u", data)
    with pytest.raises(tarsia.InvalidInput):
        db.create_table("u", iter([]))
    assert t.append(iter([])).version == 0


def test_sliced_and_misaligned_buffers(db: tarsia.Database) -> None:
    numbers = pa.array([Decimal(n) for n in range(20)], pa.decimal128(30, 0))
    shifted = pa.py_buffer(b"x" + numbers.buffers()[1].to_pybytes()).slice(1)
    rows = pa.table(
        {
            "n": pa.Array.from_buffers(numbers.type, 20, [None, shifted]),
            "deep": [
                {"a": {"b": n}, "c": [str(n)]} if n % 3 else None for n in range(20)
            ],
            "vector": pa.array([[n, -n] for n in range(20)], pa.list_(pa.float32(), 2)),
            "flag": [n % 2 == 0 if n % 5 else None for n in range(20)],
        }
    ).slice(3, 11)
    t = db.create_table("t", rows)
    assert t.to_arrow().to_pylist() == rows.to_pylist()
    assert t.scan(batch_size=3).to_arrow().to_pylist() == rows.to_pylist()


def test_no_copy_is_made(db: tarsia.Database) -> None:
    rows = pa.table({"x": range(1000)})
    db.register("src", rows)
    back = db.sql("SELECT x FROM src").to_arrow()
    assert (
        back["x"].chunk(0).buffers()[1].address
        == rows["x"].chunk(0).buffers()[1].address
    )


def test_streams_from_tarsia_and_duckdb(
    db: tarsia.Database, t: tarsia.Table, duck: duckdb.DuckDBPyConnection
) -> None:
    t.append(t.scan(batch_size=1))
    t.append(db.sql("SELECT * FROM t ORDER BY v"))
    t.append(pa.RecordBatchReader.from_stream(t))
    t.append(t.take([row]) for row in range(3))
    duck.register("ours", t.to_pyarrow_dataset())
    t.overwrite(duck.sql("SELECT * FROM ours WHERE id = 1"))
    assert t.to_arrow()["id"].to_pylist() == [1] * 9


def test_a_stream_runs_on_the_calling_thread(db: tarsia.Database) -> None:
    source = sqlite3.connect(":memory:")
    cursor = source.execute("VALUES (1), (2), (3)")
    assert db.create_table("t", ({"x": row} for row in cursor), "x").count_rows() == 3
    source.close()


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_iterators_exception_comes_back(t: tarsia.Table, wrapped: bool) -> None:
    mine = LookupError("mine")

    def failing() -> Iterator[pa.RecordBatch]:
        yield from ROWS.to_batches()
        raise mine

    for write in (t.append, t.overwrite, partial(t.upsert, on="id")):
        with pytest.raises(LookupError) as raised:
            write(
                pa.RecordBatchReader.from_batches(ROWS.schema, failing())
                if wrapped
                else failing()
            )
        assert raised.value is mine
    assert t.version == 0


def test_pandas_index(db: tarsia.Database) -> None:
    frame = pd.DataFrame({"a": [3, 1, 2], "b": [4, 5, 6]})
    for data, names in [
        (frame, ["a", "b"]),
        (frame.sort_values("a"), ["a", "b"]),
        (frame.rename_axis("row"), ["row", "a", "b"]),
        (frame.set_index("b"), ["b", "a"]),
        (frame.set_index("b", drop=False), ["a", "b"]),
        (frame.set_index("b", append=True), ["b", "a"]),
    ]:
        t = db.create_table("t", data, replace=True)
        assert list(t.to_pandas().columns) == names
        assert t.to_pandas()["a"].tolist() == data["a"].tolist()
    with pytest.raises(tarsia.InvalidInput, match="insert a"):
        t.append(frame.rename_axis("a"))


def test_categoricals(db: tarsia.Database) -> None:
    first = pd.DataFrame(
        {"c": pd.Categorical(["low", "high", None], ["low", "high"], ordered=True)}
    )
    more = [f"c{n}" for n in range(300)]
    t = db.create_table("t", first)
    t.append(pd.DataFrame({"c": pd.Categorical(more)}))
    t.append({"c": ["plain"]})
    back = t.to_pandas()["c"]
    assert back.dropna().tolist() == ["low", "high", *more, "plain"]
    assert not back.cat.ordered
    assert t.take(range(304)).num_rows == 304
    assert t.to_polars().schema["c"] == pl.Categorical
    db.register("src", pa.table(first))
    assert not db.sql("SELECT c FROM src").to_pandas()["c"].cat.ordered
    t = db.create_table(
        "u", pl.DataFrame({"c": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"]))})
    )
    assert t.to_pandas()["c"].tolist() == ["b", "a"]
    assert t.to_polars().schema["c"] == pl.Categorical


def test_only_pyarrow_is_needed(db: tarsia.Database) -> None:
    script = """
import sys
class Absent:
    def find_spec(self, name, *rest):
        if name in ("pandas", "polars", "numpy"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import tarsia
t = tarsia.connect(sys.argv[1]).create_table("t", {"x": [1]})
assert t.scan(filter="x = @x", params={"x": 1}).to_arrow() == t.take([0])
"""
    subprocess.run([sys.executable, "-c", script, db.location], check=True)
