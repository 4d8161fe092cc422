"""Versions, transactions and maintenance."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import tarsia

ROW = pa.table({"id": [4], "v": [40], "s": ["d"]})


def v(table: tarsia.Table) -> list[int]:
    return list(table.to_arrow()["v"].to_pylist())


def test_time_travel(db: tarsia.Database, t: tarsia.Table) -> None:
    t.update({"v": "v + 1"})
    t.create_tag("first", 0)
    history = t.history().sort_by("version")
    assert history["operation"][1].as_py() == "UPDATE"
    time = history["time"][0].as_py()
    for version in (0, "first", time, time.astimezone().replace(tzinfo=None)):
        old = db.table("t", version)
        assert (old.version, v(old), old.files().num_rows) == (0, [10, 20, 30], 1)
    for write in (lambda: old.append(ROW), lambda: old.delete("true"), old.vacuum):
        with pytest.raises(tarsia.InvalidInput, match="read-only"):
            write()
    assert t.tags == {"first": 0}
    t.drop_tag("first")
    for version in (99, "first", time - timedelta(1)):
        with pytest.raises(tarsia.NotFound):
            db.table("t", version)
    with pytest.raises(tarsia.InvalidInput):
        db.table("t", -1)


def test_restore(t: tarsia.Table) -> None:
    t.update({"v": 0})
    t.append(ROW)
    t.restore(0, ["v"], where="id < 3")
    assert v(t) == [10, 20, 0, 40]
    t.restore(t.history().sort_by("version")["time"][0].as_py())
    assert v(t) == [10, 20, 30]


def test_optimize_and_vacuum(db: tarsia.Database, t: tarsia.Table) -> None:
    t.update({"v": 0}, "id = 1")
    t.append(ROW)
    t.optimize("columns")
    t.optimize("full")
    assert "layers" not in t.files()["kind"].to_pylist()
    assert t.vacuum().files == []
    planned = t.vacuum(timedelta(0), dry_run=True)
    paths = [Path(db.location, "t", path) for path in planned.files]
    assert sum(path.stat().st_size for path in paths) == planned.bytes > 0
    assert sorted(t.vacuum(timedelta(0)).files) == sorted(planned.files)
    assert not any(path.exists() for path in paths)
    assert v(t) == [0, 20, 30, 40]
    assert t.verify()
    with pytest.raises(tarsia.InvalidInput, match="most"):
        t.optimize("most")  # type: ignore[arg-type]


def test_transaction(db: tarsia.Database, t: tarsia.Table) -> None:
    with db.transaction() as transaction:
        t.append(ROW)
        t.update({"v": "v + 1"})
        assert v(t) == [11, 21, 31, 41]
        assert v(tarsia.connect(db.location).table("t")) == [10, 20, 30]
    assert transaction.result and transaction.result.version == t.version == 1
    with pytest.raises(KeyError), db.transaction():
        t.delete("true")
        raise KeyError
    assert (t.version, t.count_rows()) == (1, 4)


def test_a_stream_can_read_the_table_that_its_transaction_writes(
    db: tarsia.Database, t: tarsia.Table
) -> None:
    def copies() -> Iterator[pa.Table]:
        for _ in range(3):
            yield t.to_arrow()

    with db.transaction():
        t.append(ROW)
        t.append(copies())
    assert t.count_rows() == 16


def test_conflict(db: tarsia.Database, t: tarsia.Table) -> None:
    with pytest.raises(tarsia.Conflict), db.transaction():
        t.update({"v": v(t)[0] + 1})
        tarsia.connect(db.location).table("t").update({"v": 0})
    assert v(t) == [0, 0, 0]


def test_request_ids(db: tarsia.Database, t: tarsia.Table) -> None:
    for _ in range(2):
        assert t.append(ROW, request_id="a").version == 1
        assert t.update({"v": "v + 1"}, request_id="b").version == 2
        with db.transaction(request_id="c"):
            t.append(ROW)
        db.create_table("u", ROW, request_id="d")
    assert v(t) == [11, 21, 31, 41, 40]
    with db.transaction(request_id="a"):
        pass
    assert t.append(ROW).version == 4


def test_drop_table_refuses_a_request_id(db, t):
    with pytest.raises(tarsia.Unsupported, match="cannot take a request id"):
        db.sql("SET tarsia.request_id = 'once'; DROP TABLE t")
    assert db.table("t").version == t.version
