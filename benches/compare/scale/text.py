"""More text in one column than 32-bit offsets can address."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import tarsia

from ..workflows.timing import Row, check
from .isolated import failed, isolated
from .settings import Settings

ROWS = 3_000
VALUE_BYTES = 1_000_000


def _texts(batch: pa.RecordBatch) -> pa.Array:
    """Each starts with its row's id."""
    noise = np.random.default_rng(0).bytes(VALUE_BYTES // 2).hex()[8:]
    ids = pc.utf8_lpad(batch["id"].cast(pa.string()), 8, "0")
    return pc.binary_join_element_wise(ids, noise, "")


def _check_texts(db: tarsia.Database, rows: int) -> None:
    intact = (
        f"CAST(left(body, 8) AS BIGINT) = id AND octet_length(body) = {VALUE_BYTES}"
    )
    check(db.table("t").count_rows(intact) == rows, "text")


def _backfill(db: tarsia.Database, rows: int) -> None:
    table = db.create_table("t", {"id": np.arange(rows)}, cluster_by="id")
    table.backfill("body", _texts, "id", batch_size=64)
    _check_texts(db, rows)


def _update(db: tarsia.Database, rows: int) -> None:
    db.sql("UPDATE t SET body = upper(body)")
    check(db.table("t").count_rows("body = upper(body)") == rows, "update")
    _check_texts(db, rows)


def _update_keyed(db: tarsia.Database, rows: int) -> None:
    ids = np.array_split(np.random.default_rng(0).permutation(rows), 1 + rows // 64)
    keys = (pa.record_batch({"id": part}) for part in ids)
    source = (key.append_column("body", _texts(key)) for key in keys)
    db.table("t").update_from(source, on="id")
    _check_texts(db, rows)


def _scan(db: tarsia.Database, rows: int) -> None:
    check(sum(map(len, db.table("t").to_batches())) == rows, "scan")


def _take(db: tarsia.Database, rows: int) -> None:
    check(len(db.table("t").take(range(rows - 1, -1, -1))) == rows, "take")


def _count(db: tarsia.Database, query: str) -> int:
    return sum(map(len, db.sql(query).to_batches()))


def _sort(db: tarsia.Database, rows: int) -> None:
    check(_count(db, "SELECT * FROM t ORDER BY id DESC") == rows, "sort")


def _join(db: tarsia.Database, rows: int) -> None:
    query = "SELECT a.body, b.body AS other FROM t a JOIN t b USING (id)"
    check(_count(db, query) == rows, "join")


def _group(db: tarsia.Database, rows: int) -> None:
    check(_count(db, "SELECT id, max(body) FROM t GROUP BY id") == rows, "groups")


def _optimize(db: tarsia.Database, rows: int) -> None:
    db.sql("OPTIMIZE t FULL")
    _check_texts(db, rows)


def _fill_by_expression(db: tarsia.Database, rows: int) -> None:
    table = db.create_table("made", {"id": np.arange(rows)})
    table.add_columns({"body": f"rpad(CAST(id AS STRING), {VALUE_BYTES}, 'x')"})
    check(table.count_rows(f"octet_length(body) = {VALUE_BYTES}") == rows, "fill")


Job = Callable[[tarsia.Database, int], None]
JOBS: dict[str, Job] = {
    "backfill": _backfill,
    "UPDATE": _update,
    "keyed update": _update_keyed,
    "scan": _scan,
    "take every row": _take,
    "ORDER BY": _sort,
    "join": _join,
    "GROUP BY": _group,
    "OPTIMIZE FULL, clustered": _optimize,
    "fill from an expression": _fill_by_expression,
}


def _run(job: Job, directory: Path, rows: int) -> None:
    job(tarsia.connect(directory, memory_limit="4GB"), rows)


def large_values(settings: Settings) -> Iterator[Row]:
    rows = settings.size(ROWS)
    for name, step in JOBS.items():
        job = f"{name}, {rows:,} texts of 1 MB"
        cost = isolated(_run, step, settings.directory, rows)
        if cost.error:
            yield failed(job, cost.error)
        else:
            yield (
                job,
                f"{cost.ms:,.0f} ms, {cost.megabytes:,.0f} MB",
                "",
                "",
                "finishes",
            )
        tarsia.connect(settings.directory).sql("VACUUM t RETAIN 0 HOURS")
