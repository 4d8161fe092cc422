"""Reading and changing a table."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tarsia


def values(rows: tarsia.Rows, column: str) -> list[object]:
    """A column, in the order of `id`."""
    return list(rows.to_arrow().sort_by("id")[column].to_pylist())


def test_scan(t: tarsia.Table) -> None:
    assert (t.name, t.version, t.schema.names, t.count_rows()) == (
        "t",
        0,
        ["id", "v", "s"],
        3,
    )
    scan = t.scan(["s", "id"], "v >= @least", batch_size=1, params={"least": 20})
    t.delete("id = 2")
    assert scan.to_arrow().to_pydict() == {"s": ["b", None], "id": [2, 3]}
    assert [batch.num_rows for batch in scan.to_batches()] == [1, 1]
    assert (scan.version, scan.count_rows(), t.count_rows("v >= 20")) == (0, 2, 1)
    assert pa.table(scan) == scan.to_arrow()
    assert t.scan("id", limit=1).to_polars().rows() == [(1,)]
    assert t.scan(filter="false").to_arrow().schema == t.schema
    assert t.scan([]).to_arrow().num_rows == 2


def test_take(t: tarsia.Table) -> None:
    t.delete("id = 1")
    for indices in (
        [1, 0, 1],
        np.array([1, 0, 1]),
        pa.array([1, 0, 1]),
        iter([1, 0, 1]),
    ):
        assert t.take(indices, ["id"]).to_pydict() == {"id": [3, 2, 3]}
    assert t.take([]).schema == t.schema
    for wrong in ([2], [-1], np.array([True, False])):
        with pytest.raises(tarsia.InvalidInput):
            t.take(wrong)


def test_update(t: tarsia.Table) -> None:
    done = t.update({"v": "v * @by"}, where="id > 1", params={"by": 2})
    assert done == tarsia.WriteResult(1, 2, 2, 0, ["v"], done.bytes_written)
    assert done.bytes_written > 0
    t.update({"v": 0, "s": None}, where="id = 1")
    assert (values(t, "v"), values(t, "s")) == ([0, 40, 60], [None, "b", None])
    assert t.update({"v": 1}, where="id = 9").version == t.version == 2


def test_update_from(t: tarsia.Table) -> None:
    done = t.update_from({"V": [7, 8], "id": [3, 9]}, on="id")
    assert (done.rows_matched, done.rows_unmatched) == (1, 1)
    t.update_from(
        {"key": [1], "new": [5], "other": [0]}, on={"id": "key"}, columns={"v": "new"}
    )
    t.update_from({"id": [2, 1], "v": [20, 0], "s": ["x", "y"]}, on=["id", "v"])
    assert (values(t, "v"), values(t, "s")) == ([5, 20, 7], ["a", "x", None])
    rows = t.scan("_rowid", "id = 2").to_arrow()
    t.update_from(rows.append_column("v", [[6]]), on="_rowid")
    assert values(t, "v") == [5, 6, 7]
    with pytest.raises(tarsia.InvalidInput, match="extra"):
        t.update_from({"id": [1], "extra": [1]}, on="id")


def test_add_rename_and_drop_columns(t: tarsia.Table) -> None:
    assert t.add_columns({"ratio": "v / 4", "one": 1}).version == 1
    t.add_columns({"id": [3, 1], "seats": [30, 10]}, on="id")
    t.rename_column("seats", "size")
    t.drop_columns(["v", "s"])
    assert t.to_arrow().to_pydict() == {
        "id": [1, 2, 3],
        "ratio": [2.5, 5.0, 7.5],
        "one": [1, 1, 1],
        "size": [10, None, 30],
    }
    with pytest.raises(tarsia.InvalidInput, match="ratio"):
        t.add_columns({"ratio": "1"})
    with pytest.raises(tarsia.InvalidInput, match="`on`"):
        t.add_columns(pa.table({"id": [1], "x": [1]}))


def test_upsert_and_overwrite(t: tarsia.Table) -> None:
    t.upsert({"id": [3, 4], "v": [0, 40], "s": ["c", "d"]}, on="id")
    assert values(t, "v") == [10, 20, 0, 40]
    t.overwrite({"id": [5], "v": [50], "s": ["e"]}, where="id > 2")
    assert values(t, "id") == [1, 2, 5]
    t.overwrite({"id": [6], "w": [0.5]}, replace_schema=True)
    assert t.to_arrow().to_pydict() == {"id": [6], "w": [0.5]}


def test_partitions(db: tarsia.Database) -> None:
    rows = pa.table({"id": [1], "ts": pa.array([0], pa.timestamp("us"))})
    t = db.create_table(
        "t", rows.schema, "day(ts)", {"require_partition_filter": True}, cluster_by="id"
    )
    assert (t.partition_by, t.properties["require_partition_filter"]) == (
        ["day(ts)"],
        "true",
    )
    t.append(rows, partition_by="day(ts)")
    with pytest.raises(tarsia.InvalidInput, match=r"\(id\).*\(day\(ts\)\)"):
        t.append(rows, partition_by=["id"])
    with pytest.raises(tarsia.InvalidInput, match="require_partition_filter"):
        t.to_arrow()
    assert t.count_rows("ts < '1970-01-02'") == 1


def test_create_and_drop(db: tarsia.Database, t: tarsia.Table) -> None:
    with pytest.raises(tarsia.InvalidInput, match="already exists"):
        db.create_table("T", {"x": [1]})
    db.create_table("t", {"x": [1]}, replace=True)
    db.create_table('a "b"', {"x": [1]})
    assert (db.table_names(), t.schema.names) == (['a "b"', "t"], ["x"])
    db.drop_table('a "b"')
    db.drop_table("gone", if_exists=True)
    assert db.table_names() == ["t"]
    for call in (db.table, db.drop_table):
        with pytest.raises(tarsia.NotFound, match="gone"):
            call("gone")


def test_error_kinds(db: tarsia.Database, t: tarsia.Table, tmp_path: Path) -> None:
    with pytest.raises(tarsia.InvalidInput, match="nope"):
        t.scan(["nope"])
    with pytest.raises(tarsia.Unsupported):
        tarsia.connect("ftp://localhost/db")
    (tmp_path / "file").touch()
    with pytest.raises(tarsia.StorageError):
        tarsia.connect(tmp_path / "file").create_table("t", {"x": [1]})
    (base,) = t.files()["path"].to_pylist()
    Path(db.location, "t", base).unlink()
    t = tarsia.connect(db.location).table("t")
    for read in (
        t.to_arrow,
        lambda: t.to_batches().read_all(),
        lambda: t.append(t.scan()),
    ):
        with pytest.raises(tarsia.Corrupt, match=base):
            read()
    found = t.verify()
    assert not found
    assert base in found.problems[0]


def test_credentials_stay_hidden() -> None:
    secret = "a-very-secret-key"
    options = {
        "access_key_id": "test",
        "secret_access_key": secret,
        "endpoint": "http://127.0.0.1:9",
        "allow_http": True,
    }
    assert secret not in repr(tarsia.connect("s3://bucket/db", options))
    for location, more in [
        ("s3://bucket/db", {"typo": secret}),
        (f"s3://me:{secret}@bucket/db", {}),
    ]:
        with pytest.raises(tarsia.InvalidInput) as raised:
            tarsia.connect(location, options | more)
        assert secret not in str(raised.value)
