"""Parquet files become a table where they lie."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tarsia


def test_a_hive_folder_takes_a_column(db: tarsia.Database, tmp_path: Path) -> None:
    rows = pa.table({"id": [1, 2, 3], "part": ["a/b", "a/b", None]})
    pq.write_to_dataset(rows, tmp_path / "raw", partition_cols=["part"])
    t = db.adopt("t", tmp_path / "raw")
    t.add_columns({"twice": "id * 2"})
    assert t.scan().to_arrow().sort_by("id").to_pydict() == {
        **rows.to_pydict(),
        "twice": [2, 4, 6],
    }

    gone = next((tmp_path / "raw").rglob("*.parquet"))
    gone.unlink()
    with pytest.raises(tarsia.Corrupt, match=gone.name):
        t.scan().to_arrow()


def test_an_export_does_not_replace_an_adopted_file(tmp_path):
    path = tmp_path / "f.parquet"
    pq.write_table(pa.table({"id": [1, 2]}), path)
    db = tarsia.connect(tmp_path / "db")
    t = db.adopt("t", path)
    for rows in (t, t.scan(filter="id = 1"), t.changes(), db.sql("SELECT 1 AS id")):
        with pytest.raises(tarsia.InvalidInput, match="has adopted"):
            rows.export(path)
    assert t.to_arrow()["id"].to_pylist() == [1, 2]
