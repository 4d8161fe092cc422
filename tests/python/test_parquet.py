"""Base files and sidecars are Parquet that other readers read correctly."""

import random
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tarsia

ROWS = 70_001
Files = dict[str, tuple[Path, pa.Table]]


def every_encoding() -> pa.Table:
    numbers, draw, row = np.random.default_rng(1), random.Random(1), np.arange(ROWS)
    few = 3000

    def vectors(size: int, kind: Any) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(
            (numbers.random(ROWS * size) * 99).astype(kind), size
        )

    def cycle(value: Callable[[int], object], kind: pa.DataType = None) -> pa.Array:
        return pa.array([value(index) for index in range(few)], kind).take(row % few)

    flat = {
        "plain_int": pa.array(numbers.integers(-(2**63), 2**63 - 1, ROWS)),
        "plain_double": pa.array(numbers.random(ROWS)),
        "plain_float": pa.array(numbers.random(ROWS, np.float32)),
        "delta_long": pa.array(row * 3 - 1000),
        "delta_int": pa.array(numbers.integers(-5000, 5000, ROWS, np.int32)),
        "delta_wide": pa.array(numbers.integers(0, 2**30, ROWS)),
        "delta_unsigned": pa.array((row + 2**31 - 500).astype(np.uint32)),
        "delta_time": pa.array(row * 1000, pa.timestamp("us")),
        "constant": pa.array(np.full(ROWS, 7)),
        "tiny": pa.array(numbers.integers(-128, 127, ROWS, np.int8)),
        "flag": pa.array(numbers.random(ROWS) < 0.3),
        "day": cycle(lambda index: date(2020, 1, 1) + timedelta(index)),
        "money": cycle(lambda index: Decimal(index - 99) / 100, pa.decimal128(12, 2)),
        "dict_double": pa.array(numbers.random(9)[numbers.integers(0, 9, ROWS)]),
        "dict_long": pa.array(
            numbers.integers(0, 2**62, 300)[numbers.integers(0, 300, ROWS)]
        ),
        "dict_text": cycle(lambda index: f"city {index % 40}"),
        "dict_one": cycle(lambda _: "same"),
        "lengths": pa.array([draw.randbytes(8 + index % 9) for index in range(ROWS)]),
        "floats": cycle(lambda index: [index / 7] * (index % 5)),
        "longs": pa.ListArray.from_arrays(
            np.arange(ROWS + 1) * 3 // 2, numbers.integers(0, 2**62, ROWS * 3 // 2)
        ),
        "lengths_lz4": pa.array(
            [f"a sentence that repeats itself é {index}" for index in range(ROWS)]
        ),
    }
    # A stretch this long makes whole pages NULL.
    valid = (numbers.random(ROWS) < 0.8) & ((row < 10_000) | (row > 45_000))
    holes = pa.array(row, mask=~valid)
    return pa.table(
        {
            **flat,
            **{f"{name}_nulls": column.take(holes) for name, column in flat.items()},
            "no_ints": pa.nulls(ROWS, pa.int64()),
            "no_texts": pa.nulls(ROWS, pa.string()),
            "no_flags": pa.nulls(ROWS, pa.bool_()),
            "vector_1": vectors(1, np.float64),
            "vector_3": vectors(3, np.int32),
            "vector_40": vectors(40, np.float32),
            "vector_nulls": vectors(2, np.float32).take(holes),
            "big_money": cycle(
                lambda index: Decimal(index) * 10**20, pa.decimal128(30, 2)
            ),
            "list": cycle(
                lambda index: [index, None][: index % 3] if index % 7 else None
            ),
            "struct": cycle(
                lambda index: {"a": index, "b": [str(index)]} if index % 5 else None
            ),
        }
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory: pytest.TempPathFactory) -> Files:
    """A file of each kind, and what it must hold."""
    folder, data = tmp_path_factory.mktemp("parquet"), every_encoding()
    db, found = tarsia.connect(folder), {}

    def note(kind: str, table: tarsia.Table, expected: pa.Table) -> None:
        place = "base" if kind == "base" else "layers"
        (path,) = [
            file["path"] for file in table.files().to_pylist() if file["kind"] == place
        ]
        found[kind] = (folder / table.name / path, expected)

    note("base", db.create_table("base", data), data)
    for kind, rows in [
        ("dense", np.arange(ROWS)),
        ("patch", np.arange(ROWS) * 10 // 9),
    ]:
        table = db.create_table(kind, {"id": np.arange(rows[-1] + 1)})
        table.add_columns(data.append_column("id", pa.array(rows)), on="id")
        positions = pa.array(rows, pa.uint32())
        note(
            kind,
            table,
            data if kind == "dense" else data.append_column("_pos", positions),
        )
    return found


@pytest.mark.parametrize("kind", ["base", "dense", "patch"])
@pytest.mark.parametrize("reader", ["pyarrow", "duckdb", "polars"])
def test_other_readers(
    files: Files, duck: duckdb.DuckDBPyConnection, kind: str, reader: str
) -> None:
    path, expected = files[kind]
    readers: dict[str, Callable[[str], pa.Table]] = {
        "pyarrow": lambda name: pq.read_table(path, columns=[name]),
        "duckdb": lambda name: pa.table(
            duck.read_parquet(str(path)).select(f'"{name}"')
        ),
        "polars": lambda name: pl.read_parquet(path, columns=[name]).to_arrow(),
    }
    wrong = {}
    for field in expected.schema:
        try:
            if (
                not readers[reader](field.name)[0]
                .cast(field.type)
                .equals(expected[field.name])
            ):
                wrong[field.name] = "other values"
        except Exception as error:  # noqa: BLE001
            wrong[field.name] = str(error)
    assert wrong == {}


@pytest.mark.parametrize("kind", ["base", "dense", "patch"])
def test_the_data_draws_out_every_encoding(files: Files, kind: str) -> None:
    metadata = pq.read_metadata(files[kind][0])
    assert metadata.num_row_groups > 1
    if kind == "dense":
        assert pq.read_table(files[kind][0], columns=["_pos"])[0].null_count == ROWS
    group = metadata.row_group(0)
    chunks = {
        chunk.path_in_schema: chunk
        for chunk in map(group.column, range(group.num_columns))
    }
    for suffix in ["", "_nulls"]:
        assert set(chunks["plain_double" + suffix].encodings) == {"PLAIN", "RLE"}
        assert "DELTA_BINARY_PACKED" in chunks["delta_long" + suffix].encodings
        for name in ["dict_long", "dict_text"]:
            assert "RLE_DICTIONARY" in chunks[name + suffix].encodings
        for name, is_compressed in [("lengths", False), ("lengths_lz4", True)]:
            chunk = chunks[name + suffix]
            assert "DELTA_LENGTH_BYTE_ARRAY" in chunk.encodings
            assert (chunk.compression != "UNCOMPRESSED") == is_compressed


def test_statistics_do_not_hide_rows(
    files: Files, duck: duckdb.DuckDBPyConnection
) -> None:
    path, expected = files["base"]
    for name in [
        "plain_double",
        "delta_unsigned",
        "money",
        "lengths_lz4_nulls",
        "tiny",
    ]:
        value = expected[name].drop_null()[-1].as_py()
        count = expected[name].to_pylist().count(value)
        assert (
            pq.read_table(path, columns=[name], filters=[(name, "=", value)]).num_rows
            == count
        )
        assert (
            pl.scan_parquet(path)
            .filter(pl.col(name) == value)
            .select(name)
            .collect()
            .height
            == count
        )
        sql = f"SELECT count(*) FROM read_parquet(?) WHERE {name} = ?"
        assert duck.execute(sql, [str(path), value]).fetchall() == [(count,)]
