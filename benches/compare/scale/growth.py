"""Ten times the rows of the comparison's mixed table. It needs 26 GB of disk."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import tarsia

from ..shapes import BATCH_ROWS, MIXED
from ..workflows.timing import Row, check, within
from .isolated import Cost, failed, isolated
from .settings import Settings

# Allocators keep this much without any job asking for it.
NOISE_MEGABYTES = 32


def _table(path: Path) -> tarsia.Table:
    return tarsia.connect(path).table("t")


def _load(path: Path, rows: int) -> None:
    """One batch is repeated under new ids, as making more would take longer than loading them."""
    with pa.memory_map(str(path.parent / f"mixed-{BATCH_ROWS}.arrow")) as file:
        batch = pa.ipc.open_file(file).read_all()
        ids = np.array_split(np.arange(rows), range(BATCH_ROWS, rows, BATCH_ROWS))
        parts = (batch[: len(part)].set_column(0, "id", [part]) for part in ids)
        tarsia.connect(path).create_table("t", parts)


def _scan(path: Path, rows: int, columns: list[str] | None = None) -> None:
    batches = _table(path).scan(columns).to_batches()
    check(sum(batch.num_rows for batch in batches) == rows, "scan")


def _scan_ten(path: Path, rows: int) -> None:
    _scan(path, rows, MIXED.scanned)


def _add_column(path: Path, _rows: int) -> None:
    _table(path).add_columns({"total": "float_1 + float_2"})


def _update_scattered(path: Path, _rows: int) -> None:
    _table(path).update({"float_0": "float_1 * 2"}, where="bucket = 7")


def _update_keyed(path: Path, rows: int) -> None:
    ids = np.random.default_rng(0).permutation(rows)
    done = _table(path).update_from({"id": ids, "count_0": ids}, on="id")
    check(done.rows_changed == rows, "keyed update")


def _rewrite(path: Path, _rows: int) -> None:
    _table(path).optimize("full")


# With whether its memory may grow with the rows.
JOBS: list[tuple[str, Callable[[Path, int], None], bool]] = [
    ("load", _load, False),
    ("scan 10 columns", _scan_ten, False),
    ("scan all columns", _scan, False),
    ("add a column", _add_column, False),
    ("update a scattered 1%", _update_scattered, False),
    ("update all rows from a shuffled source", _update_keyed, True),
    ("OPTIMIZE FULL", _rewrite, False),
]


def tenfold(settings: Settings) -> Iterator[Row]:
    MIXED.cached(BATCH_ROWS, settings.directory)

    def cost(step: Callable[[Path, int], None], rows: int) -> Cost:
        return isolated(step, settings.directory / str(rows), rows)

    rows = settings.size(MIXED.default_rows)
    label = f"{rows:,} rows"
    for name, step, may_grow in JOBS:
        job = f"{name}, {10 * rows:,} rows"
        small, large = cost(step, rows), cost(step, 10 * rows)
        if error := small.error or large.error:
            yield failed(job, error)
            continue
        yield within(job, large.ms, small.ms, "ms", 12, label)
        if not may_grow:
            before = max(small.megabytes, NOISE_MEGABYTES)
            yield within("its memory", large.megabytes, before, "MB", 1.25, label)
