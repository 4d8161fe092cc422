"""Arguments that are easy to get wrong are understood or refused, never misread."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tarsia

COLUMNS = [list, tuple, np.array, pd.Series, pl.Series, pa.array]


@pytest.mark.parametrize("values", [{0: "x", 1: "y"}, {1, 2}, 5])
def test_a_column_is_a_sequence(db, values):
    with pytest.raises(tarsia.InvalidInput, match="'a' needs a sequence"):
        db.create_table("u", {"a": values})


def test_a_matrix_is_a_column_of_vectors(t):
    matrix = np.arange(4, dtype="float32").reshape(2, 2).T
    t.add_columns({"id": [3, 1], "emb": matrix}, on="id")
    assert t.schema.field("emb").type == pa.list_(pa.float32(), 2)
    assert t.to_arrow()["emb"].to_pylist() == [[1, 3], None, [0, 2]]


@pytest.mark.parametrize("column", COLUMNS)
def test_data_without_a_key_is_not_one_list_for_every_row(t, column):
    with pytest.raises(tarsia.InvalidInput, match="`on`"):
        t.add_columns({"z": column([7, 8, 9])})
    t.add_columns({"z": "@z", "n": np.int64(4)}, params={"z": column([7, 8])})
    assert t.take([2], ["z", "n"]).to_pylist() == [{"z": [7, 8], "n": 4}]


@pytest.mark.parametrize("column", COLUMNS)
def test_any_array_is_a_list_parameter(t, column):
    assert t.count_rows("array_has(@ids, id)", params={"ids": column([1, 3, 5])}) == 2


def test_a_value_never_takes_a_parameters_name(t):
    t.update({"v": "@_value1", "s": None}, params={"_value1": 5})
    assert t.take([0], ["v", "s"]).to_pylist() == [{"v": 5, "s": None}]


def test_a_bad_value_is_named_by_its_column(t):
    with pytest.raises(tarsia.InvalidInput, match="column 'v'"):
        t.update({"v": object()})


def test_nothing_is_ignored(t):
    with pytest.raises(tarsia.InvalidInput, match="mapping"):
        t.scan({"v": "id"})
    with pytest.raises(tarsia.InvalidInput, match="params"):
        t.add_columns({"id": [1], "z": [1]}, on="id", params={"a": 1})


@pytest.mark.parametrize("location", ["", ":memory:"])
def test_a_database_needs_a_place(location):
    with pytest.raises(tarsia.InvalidInput, match="folder or a URL"):
        tarsia.connect(location)


def test_an_export_knows_the_home_folder(t, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    t.scan("id").export("~/ids.csv")
    assert (tmp_path / "ids.csv").read_text().split() == ["id", "1", "2", "3"]


def test_pandas_rounds_no_integer(db):
    rows = pa.table(
        {
            "key": [2**60 + 1, None],
            "hash": pa.array([None, 2**64 - 1], pa.uint64()),
            "whole": [1, 2],
        }
    )
    t = db.create_table("u", rows)
    assert list(map(str, t.to_pandas().dtypes)) == ["Int64", "UInt64", "int64"]
    assert db.create_table("back", t.to_pandas()).to_arrow().equals(rows)
    assert t.to_pandas(types_mapper=pd.ArrowDtype)["key"].dtype == "int64[pyarrow]"
