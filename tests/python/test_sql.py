"""SQL, its parameters, and the command."""

import enum
import subprocess
import sys
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tarsia


class Color(enum.Enum):
    RED = "red"


def test_queries_are_pinned_and_changes_run_at_once(
    db: tarsia.Database, t: tarsia.Table
) -> None:
    query = db.sql("SELECT sum(v) AS total FROM t")
    change = db.sql("UPDATE t SET v = @v WHERE id = 1", {"v": 0})
    assert t.version == 1
    assert change.write and change.write.rows_changed == 1
    assert change.to_arrow()["columns"].to_pylist() == [["v"]]
    assert query.write is None
    assert query.schema.names == ["total"]
    assert query.to_pandas()["total"][0] == query.to_polars().item() == 60
    assert db.sql("SET tarsia.allow_full_scan = true").to_arrow().num_rows == 0
    with pytest.raises(tarsia.InvalidInput):
        db.sql("SELECT CAST(s AS INT) FROM t").to_batches().read_all()


def test_register(db: tarsia.Database, t: tarsia.Table) -> None:
    db.register("src", (pd.DataFrame({"id": [key], "w": [key * 2]}) for key in (1, 3)))
    for _ in range(2):
        assert (
            db.sql("SELECT sum(w * v) FROM t JOIN src USING (id)").to_polars().item()
            == 200
        )
    db.unregister("src")
    with pytest.raises(tarsia.NotFound):
        db.sql("SELECT * FROM src")


@pytest.mark.parametrize(
    "value",
    [
        None, True, -5, 2**63, 10**30, 1.5, "it's; -- \0 @x", b"\xff", Decimal("1.25"), date(2024, 2, 29),
        datetime(9999, 1, 1, 1, 1, 1, 1), datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=2))),
        time(1, 2, 3), timedelta(days=1, microseconds=1), [1, None], {"a": "b"}, np.int16(3), np.float32(0.5),
        pd.Timestamp("2024-01-01 00:00:00.000000001"),
    ],
    ids=repr,
)  # fmt: skip
def test_parameters_keep_their_value(db: tarsia.Database, value: object) -> None:
    assert db.sql("SELECT @x", {"x": value}).to_arrow()[0].to_pylist() == [value]


def test_other_parameters(db: tarsia.Database, t: tarsia.Table) -> None:
    key = uuid.uuid4()
    params = {
        "a": key,
        "b": Color.RED,
        "c": {1},
        "d": pd.NA,
        "e": pa.scalar(1, pa.int8()),
        "f": (2,),
    }
    row = db.sql("SELECT @a, @b, @c, @d, @e, @f", params).to_polars().row(0)
    assert row == (str(key), "red", [1], None, 1, [2])
    assert t.count_rows("array_has(@ids, id)", params={"ids": [1, 3, 9]}) == 2
    for wrong in ({"bad": object()}, {"other": 1}):
        with pytest.raises(tarsia.InvalidInput, match="bad"):
            db.sql("SELECT @bad", wrong)


def test_memory_limit(tmp_path: Path) -> None:
    with pytest.raises(tarsia.InvalidInput, match="memory limit"):
        tarsia.connect(tmp_path, memory_limit="plenty")
    for limit in (1 << 30, "1GB"):
        assert (
            tarsia.connect(tmp_path, memory_limit=limit)
            .sql("SELECT 1")
            .to_polars()
            .item()
            == 1
        )


def test_command(db: tarsia.Database, t: tarsia.Table) -> None:
    def run(sql: str) -> subprocess.CompletedProcess[str]:
        command = [
            str(Path(sys.executable).with_name("tarsia")),
            "sql",
            db.location,
            sql,
            "--format",
            "csv",
        ]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("SELECT max(v) AS m FROM t").stdout == "m\n30\n"
    failed = run("SELECT * FROM gone")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith("error: ")


def test_a_list_parameter_skips_partitions(db):
    db.sql("CREATE TABLE p (v INT) PARTITIONED BY (k BIGINT)")
    db.sql("INSERT INTO p VALUES (1, 1), (2, 2), (3, 3)")
    for test in ["k IN UNNEST(@keys)", "k = ANY(@keys)"]:
        plan = db.sql(f"EXPLAIN SELECT v FROM p WHERE {test}", params={"keys": [2]})
        assert "partitions=1, files=1" in str(plan.to_arrow().to_pylist())


def test_a_float_parameter_finds_its_decimal_and_skips_files(db):
    db.sql("CREATE TABLE p (k DECIMAL(10, 2))")
    db.sql("INSERT INTO p VALUES (1); INSERT INTO p VALUES (4.07)")
    query, params = "SELECT k FROM p WHERE k = @x", {"x": 4.07}
    assert db.sql(query, params=params).to_arrow().num_rows == 1
    plan = db.sql(f"EXPLAIN {query}", params=params)
    assert "files=1" in str(plan.to_arrow().to_pylist())


def test_numbered_rows_stay_in_the_windows_order(db):
    db.sql("CREATE TABLE many AS SELECT value AS id FROM range(200000)")
    rows = db.sql("SELECT row_number() OVER (ORDER BY id DESC) AS n FROM many")
    assert rows.to_arrow()["n"].to_pylist() == list(range(1, 200001))
    rows = db.sql(
        "SELECT row_number() OVER (ORDER BY id DESC) AS n FROM many QUALIFY n % 2 = 0"
    )
    assert rows.to_arrow()["n"].to_pylist() == list(range(2, 200001, 2))
