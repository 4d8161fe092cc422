"""format-spec.md is enough to read tables by: its reader agrees with Tarsia's scans."""

import datetime as dt
import random
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spec_reader


@pytest.fixture
def root(tmp_path):
    return tmp_path / "db"


def assert_agrees(db, root, name="t", version=None):
    table = db.table(name, version)
    scanned = table.scan(["_rowid", *table.schema.names]).to_arrow()
    read = spec_reader.read_table(root, name, version)
    assert read.column_names == scanned.column_names
    for column in read.column_names:
        assert read[column].to_pylist() == scanned[column].to_pylist(), (
            version,
            column,
        )


def assert_every_version_agrees(db, root):
    assert_agrees(db, root)
    for version in db.table("t").history()["version"].to_pylist():
        assert_agrees(db, root, version=version)


def log_text(root):
    return "".join(path.read_text() for path in (root / "t/_log").iterdir())


def test_every_action_and_kind_of_layer(db, root):
    db.sql("""
        CREATE TABLE t (id INT NOT NULL, v INT, s STRING) PARTITIONED BY (dt STRING);
        INSERT INTO t SELECT value, value * 7, 's' || value, 'p' || (value % 2) FROM range(200);
        UPDATE t SET v = NULL WHERE id % 5 = 0;
        UPDATE t SET v = -id, s = NULL WHERE id % 3 = 0 OR dt = 'p1';
        UPDATE t SET s = 'same' WHERE dt = 'p0';
        DELETE FROM t WHERE id % 7 = 0;
        ALTER TABLE t ADD COLUMN n INT DEFAULT 4;
        ALTER TABLE t ADD COLUMN empty DOUBLE;
        ALTER TABLE t ADD COLUMN twice INT GENERATED ALWAYS AS (id * 2);
        UPDATE t SET n = id WHERE id < 20;
        ALTER TABLE t CREATE TAG before;
        ALTER TABLE t ALTER COLUMN n TYPE BIGINT;
        ALTER TABLE t ALTER COLUMN v TYPE DOUBLE;
        ALTER TABLE t RENAME COLUMN s TO text;
        ALTER TABLE t CLONE PARTITION (dt = 'p0') TO (dt = 'copy');
        UPDATE t SET text = 'cloned' WHERE dt = 'copy' AND id > 100;
        UPDATE t SET dt = 'moved' WHERE id = 11;
        ALTER TABLE t DROP COLUMN v;
        ALTER TABLE t ADD COLUMN v STRING;
        ALTER TABLE t SET TBLPROPERTIES ('note' = 'x');
        OPTIMIZE t COLUMNS;
        ALTER TABLE t DROP PARTITION (dt = 'p1');
        OPTIMIZE t FULL;
        RESTORE TABLE t TO VERSION AS OF 'before';
        INSERT INTO t (id, dt) VALUES (1000, 'p0');
        RESTORE TABLE t COLUMNS (v) TO VERSION AS OF 1;
        ALTER TABLE t DROP TAG before;
    """)
    db.table("t").backfill("filled", lambda batch: batch["id"], inputs=["id"])
    db.sql("UPDATE t SET id = 5 WHERE id = 6")
    assert_every_version_agrees(db, root)

    db.sql(
        "ALTER TABLE t CREATE TAG last; CREATE OR REPLACE TABLE t AS SELECT 'new' AS a"
    )
    assert_agrees(db, root)
    assert_agrees(db, root, version="last")

    db.sql("DROP TABLE t; CREATE TABLE t AS SELECT 1 AS a; INSERT INTO t VALUES (2)")
    assert_agrees(db, root)


def test_checkpoints_folds_and_vacuum(db, root):
    t = db.create_table("t", {"id": range(100), "v": [0] * 100})
    for i in range(1, 70):
        t.update({"v": i}, where=f"id % 40 = {i % 40}")
    assert '"folds"' in log_text(root)
    assert (root / "t/_log/64.checkpoint.jsonl").exists()
    assert_every_version_agrees(db, root)

    t.create_tag("old", 37)
    t.vacuum(retain=dt.timedelta(0))
    t.delete("id = 3")
    assert '"expired"' in log_text(root)
    assert_every_version_agrees(db, root)
    assert_agrees(db, root, version="old")


@pytest.mark.parametrize(
    "gone", ["id % 1000 = 1", "id % 3 = 0", "id BETWEEN 9 AND 290000"]
)
def test_each_kind_of_bitmap(db, root, gone):
    db.create_table("t", {"id": range(300_000)}).delete(gone)
    assert_agrees(db, root)


VALUES = [
    (pa.null(), None),
    (pa.bool_(), True),
    (pa.int8(), -3),
    (pa.uint16(), 65535),
    (pa.uint32(), 2**32 - 1),
    (pa.int64(), -(2**63)),
    (pa.uint64(), 2**64 - 1),
    (pa.float16(), 1.5),
    (pa.float32(), 2.5),
    (pa.float64(), 0.1),
    (pa.decimal32(5, 2), Decimal("-1.25")),
    (pa.decimal64(12, 2), Decimal("-1.25")),
    (pa.decimal128(30, 2), Decimal("-1.25")),
    (pa.decimal256(50, 2), Decimal("-1.25")),
    (pa.date32(), dt.date(2024, 3, 1)),
    (pa.date64(), dt.date(2024, 3, 1)),
    (pa.time32("s"), dt.time(1, 2, 3)),
    (pa.time32("ms"), dt.time(1, 2, 3)),
    (pa.time64("us"), dt.time(1, 2, 3)),
    (pa.timestamp("s"), dt.datetime(2024, 3, 1, 4)),
    (pa.timestamp("s", "UTC"), dt.datetime(2024, 3, 1, 4)),
    (pa.timestamp("ns", "Asia/Tokyo"), dt.datetime(2024, 3, 1, 4)),
    (pa.duration("s"), dt.timedelta(days=2)),
    (pa.string(), "é" * 40),
    (pa.large_string(), ""),
    (pa.string_view(), "a view"),
    (pa.binary(), b"\xff\0"),
    (pa.large_binary(), b"\xff\0"),
    (pa.binary(3), b"abc"),
    (pa.dictionary(pa.int8(), pa.string()), "red"),
    (pa.list_(pa.int32()), [1, None]),
    (pa.large_list(pa.large_string()), ["a"]),
    (pa.list_(pa.float32(), 2), [1.0, 2.0]),
    (
        pa.struct([("a", pa.list_(pa.string())), ("b", pa.date32())]),
        {"a": ["x"], "b": None},
    ),
    (pa.map_(pa.string(), pa.int64()), [("k", 1)]),
]


@pytest.mark.parametrize(("kind", "value"), VALUES, ids=lambda case: str(case)[:24])
def test_each_type_in_a_base_file_and_each_layer(db, root, kind, value):
    t = db.create_table(
        "t", {"id": range(4), "v": pa.array([value, None, None, value], kind)}
    )
    t.update_from({"id": [0, 1], "v": pa.array([None, value], kind)}, on="id")
    t.add_columns({"copy": "v"})
    t.update({"v": pa.array([value], kind)[0]})
    t.update({"copy": None})
    assert '"constant"' in log_text(root)
    assert_every_version_agrees(db, root)


def test_each_encoding_over_many_pages(db, root):
    rows = 100_000
    draw = random.Random(0)
    columns = {
        "plain": [draw.random() for _ in range(rows)],
        "dictionary": [draw.choice(["red", "green", "blue"]) for _ in range(rows)],
        "delta": list(range(rows)),
        "text": [draw.randbytes(6) for _ in range(rows)],
        "compressed": [f"https://example.com/a/long/path/{i}" for i in range(rows)],
    }
    with_nulls = {
        f"{name}_nulls": [
            v if i % 3 and i > 40_000 else None for i, v in enumerate(values)
        ]
        for name, values in columns.items()
    }
    db.create_table("t", columns | with_nulls)
    assert_agrees(db, root)


def test_adopted_files(db, root, tmp_path):
    files = {
        "k=1": pa.table({"a": pa.array([1, 2, 3], pa.int32()), "l": [[1], None, []]}),
        "k=2": pa.table({"l": [[4, 5]], "b": ["x"], "a": [2**40]}),
    }
    for folder, data in files.items():
        (tmp_path / "hive" / folder).mkdir(parents=True)
        pq.write_table(data, tmp_path / "hive" / folder / "f.parquet", row_group_size=2)
    db.adopt("t", tmp_path / "hive").update({"a": 0}, where="a = 2")
    assert_every_version_agrees(db, root)


@pytest.mark.parametrize("name", ["Sales 2024.v1/é", "ÜBER_a-b", "表½"])
def test_folder_names(db, root, name):
    db.create_table(name, {"a": [1]})
    assert_agrees(db, root, name)


@pytest.mark.parametrize("pattern", ["base/*", "layers/*", "deletes/*", "_log/1.json"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
def test_a_flipped_bit_is_noticed(db, root, pattern, share):
    t = db.create_table("t", {"id": range(5000), "v": [i / 7 for i in range(5000)]})
    t.update({"v": "v * 3"}, where="id % 2 = 0")
    t.delete("id % 9 = 0")
    [path] = (root / "t").glob(pattern)
    data = bytearray(path.read_bytes())
    data[int(len(data) * share)] ^= 1
    path.write_bytes(data)
    with pytest.raises(spec_reader.Damaged, match=re.escape(path.name)):
        spec_reader.read_table(root, "t")
