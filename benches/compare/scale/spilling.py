"""Jobs five times as large as the memory limit."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv

import tarsia

from ..workflows.timing import Row, check, within
from .isolated import failed, isolated
from .settings import Settings

LIMIT_MEGABYTES = 256
VALUES = [f"v{n}" for n in range(7)]
ROW_BYTES = 8 * (1 + len(VALUES))
BATCH_ROWS = 32_768
PARTITIONS = 50
# A prime above any count of rows, so that multiplying by it permutes them.
STRIDE = 2_147_483_647


def _rows(rows: int, mark: int, shuffled: bool = True) -> Iterator[pa.RecordBatch]:
    """Each value is its row's id and a mark, so that a misplaced one shows."""
    for start in range(0, rows, BATCH_ROWS):
        ids = np.arange(start, min(rows, start + BATCH_ROWS))
        ids = ids * STRIDE % rows if shuffled else ids
        yield pa.record_batch({"id": ids, **dict.fromkeys(VALUES, ids + mark / 8)})


def _check_marked(db: tarsia.Database, rows: int, mark: int) -> None:
    check(db.table("t").count_rows(f"v6 = id + {mark / 8}") == rows, "new values")


def _keyed_stream(db: tarsia.Database, rows: int, _: Path) -> None:
    db.table("t").update_from(_rows(rows, 2), on="id")
    _check_marked(db, rows, 2)


def _registered_stream(db: tarsia.Database, rows: int, _: Path) -> None:
    db.register("stream", _rows(rows, 3))
    db.sql("UPDATE t SET v6 = stream.v6 FROM stream WHERE t.id = stream.id")
    _check_marked(db, rows, 3)


def _by_address(db: tarsia.Database, rows: int, _: Path) -> None:
    shuffled = db.sql("SELECT * FROM addressed").to_batches()
    db.table("t").update_from(shuffled, on={"_rowid": "address"})
    _check_marked(db, rows, 4)


def _join(db: tarsia.Database, rows: int, _: Path) -> None:
    differences = " + ".join(f"s.{name} - t.{name}" for name in VALUES)
    query = f"SELECT count({differences}) AS n FROM t JOIN s USING (id)"
    check(db.sql(query).to_arrow()["n"][0].as_py() == rows, "join")


def _merge(db: tarsia.Database, rows: int, _: Path) -> None:
    db.sql(
        "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * "
        "WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE THEN DELETE"
    )
    _check_marked(db, rows, 1)


def _cluster(db: tarsia.Database, rows: int, _: Path) -> None:
    db.table("s").optimize("full")
    ends = db.table("s").take([0, rows - 1], "id")["id"].to_pylist()
    check(ends == [0, rows - 1], "clustering")


def _import(db: tarsia.Database, rows: int, directory: Path) -> None:
    db.sql(
        "CREATE TABLE imported PARTITIONED BY (part) AS "
        f"SELECT *, id % {PARTITIONS} AS part FROM read_csv('{directory}/rows.csv')"
    )
    check(db.table("imported").count_rows() == rows, "import")


Job = Callable[[tarsia.Database, int, Path], None]
JOBS: dict[str, Job] = {
    "keyed update from a shuffled stream": _keyed_stream,
    "UPDATE from a registered stream": _registered_stream,
    "update by shuffled _rowid": _by_address,
    "join": _join,
    "MERGE": _merge,
    "clustering": _cluster,
    f"import CSV into {PARTITIONS} partitions": _import,
}


def _run(job: Job, directory: Path, limit: int, rows: int) -> None:
    job(tarsia.connect(directory / "db", memory_limit=f"{limit}MB"), rows, directory)


def _prepare(directory: Path, rows: int) -> None:
    db = tarsia.connect(directory / "db")
    db.create_table("t", _rows(rows, 0, shuffled=False))
    db.create_table("s", _rows(rows, 1), cluster_by="id")
    values = ", ".join(f"id + 0.5 AS {name}" for name in VALUES)
    db.sql(
        f"CREATE TABLE addressed AS SELECT _rowid AS address, {values} FROM t "
        f"ORDER BY id * {STRIDE} % {rows}"
    )
    schema = db.table("t").schema
    with pyarrow.csv.CSVWriter(directory / "rows.csv", schema) as writer:
        for batch in _rows(rows, 1):
            writer.write(batch)


def under_a_limit(settings: Settings) -> Iterator[Row]:
    limit, spills = settings.size(LIMIT_MEGABYTES), settings.directory / "spills"
    rows = 5 * (limit << 20) // ROW_BYTES
    _prepare(settings.directory, rows)
    spills.mkdir()
    for name, job in JOBS.items():
        with mock.patch.dict(os.environ, TMPDIR=str(spills)):
            cost = isolated(_run, job, settings.directory, limit, rows)
        check(not any(spills.iterdir()), f"{name} left spill files")
        if cost.error:
            yield failed(name, cost.error)
        else:
            took = f"{name}, {5 * limit:,} MB in {cost.ms / 1000:.1f} s"
            yield within(took, cost.megabytes, limit, "MB", 1.5, "the limit")
