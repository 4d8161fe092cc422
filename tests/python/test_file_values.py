"""Reading a file changes no value."""

import math
import subprocess
import sys
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tarsia


def imported(tmp_path, kind, file):
    db = tarsia.connect(tmp_path / "db")
    db.create_table("t", {"v": pa.array([], kind)})
    command = ["import", tmp_path / "db", "t", file, "--mode", "append"]
    run = subprocess.run(
        [sys.executable, "-m", "tarsia", *command], capture_output=True, check=False
    )
    return run.stderr.decode(), db.table("t").to_arrow()["v"].to_pylist()


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        (pa.timestamp("us"), "in.jsonl", '{"v": 1700000000}'),
        (pa.date32(), "in.jsonl", '{"v": 20240101}'),
        (pa.date32(), "in.jsonl", '{"v": "2024-01-01T10:00:00"}'),
        (pa.float32(), "in.jsonl", '{"v": 1e300}'),
        (pa.list_(pa.int32()), "in.csv", "v\n[1.5]"),
        (pa.timestamp("s"), "in.csv", "v\n2024-01-01T10:00:00.999"),
        (pa.duration("s"), "in.csv", "v\nPT1.5S"),
        (pa.time32("s"), "in.csv", "v\n10:00:00.5"),
        (pa.list_(pa.timestamp("us")), "in.csv", "v\n[1700000000]"),
        (pa.list_(pa.date32()), "in.jsonl", '{"v": ["2024-01-01T10:00:00"]}'),
    ],
)
def test_a_value_that_does_not_fit_is_refused(tmp_path, kind, name, text):
    (tmp_path / name).write_text(text)
    message, values = imported(tmp_path, kind, tmp_path / name)
    assert 'column "v"' in message
    assert values == []


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        (pa.list_(pa.int32()), '"[1.0,2e3]"', [1, 2000]),
        (pa.date32(), "20240102", date(2024, 1, 2)),
    ],
)
def test_another_spelling_of_a_value_fits(tmp_path, kind, cell, value):
    (tmp_path / "in.csv").write_text(f"v\n{cell}")
    assert imported(tmp_path, kind, tmp_path / "in.csv")[1] == [value]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    "values",
    [
        pa.array([timedelta(seconds=90), timedelta(0), -timedelta(milliseconds=1500)]),
        pa.array([[math.inf, 0.5]], pa.list_(pa.float16())),
        pa.array([["a", "b"]], pa.list_(pa.dictionary(pa.int32(), pa.string()))),
        pa.array([[("a", 2**60 + 1)]], pa.map_(pa.string(), pa.int64())),
        pa.array([{"n": 1, "at": datetime(2024, 1, 1, 10), "b": b"\0"}]),
    ],
)
def test_an_export_comes_back(db, tmp_path, values, name):
    db.create_table("source", {"v": values}).export(tmp_path / name)
    assert imported(tmp_path, values.type, tmp_path / name)[1] == values.to_pylist()


@pytest.mark.parametrize("nest", [lambda at: [at], lambda at: {"n": 1, "at": [at]}])
def test_a_nested_int96_timestamp_does_not_wrap_around(db, tmp_path, nest):
    values = [nest(datetime(2024, 1, 1)), nest(datetime(9999, 1, 1))]
    (tmp_path / "in").mkdir()
    for number, value in enumerate(values):
        pq.write_table(
            pa.table({"v": [value]}),
            tmp_path / "in" / f"{number}.parquet",
            use_deprecated_int96_timestamps=True,
            store_schema=False,
        )
    assert db.adopt("a", tmp_path / "in").to_arrow()["v"].to_pylist() == values
    read = db.sql(f"SELECT v FROM '{tmp_path}/in/*.parquet'")
    assert read.to_arrow()["v"].to_pylist() == values
