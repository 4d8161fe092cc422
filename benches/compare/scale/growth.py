"""Ten times the rows of the comparison's mixed table. It needs 26 GB of disk."""

import shutil
import statistics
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
        starts = range(0, rows, BATCH_ROWS)
        ids = (np.arange(start, min(start + BATCH_ROWS, rows)) for start in starts)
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
    ids = np.load(path.with_suffix(".npy"), mmap_mode="r")
    done = _table(path).update_from({"id": ids, "count_0": ids}, on="id")
    check(done.rows_changed == rows, "keyed update")


def _rewrite(path: Path, _rows: int) -> None:
    _table(path).optimize("full")


# With its number of runs, each in a new process. Part of the larger table leaves the page cache
# while it is written, so the first runs of a scan read the disk.
JOBS: list[tuple[str, Callable[[Path, int], None], int]] = [
    ("load", _load, 3),
    ("scan 10 columns", _scan_ten, 3),
    ("scan all columns", _scan, 5),
    ("add a column", _add_column, 1),
    ("update a scattered 1%", _update_scattered, 3),
    ("update all rows from a shuffled source", _update_keyed, 5),
    ("OPTIMIZE FULL", _rewrite, 1),
]


def tenfold(settings: Settings) -> Iterator[Row]:
    MIXED.cached(BATCH_ROWS, settings.directory)

    def cost(step: Callable[[Path, int], None], rows: int, runs: int) -> Cost:
        costs, path = [], settings.directory / str(rows)
        for _ in range(runs):
            if step is _load and path.exists():
                shutil.rmtree(path)
            costs.append(isolated(step, path, rows))
        return Cost(
            statistics.median(each.ms for each in costs),
            statistics.median(each.megabytes for each in costs),
            next((each.error for each in costs if each.error), None),
        )

    rows = settings.size(MIXED.default_rows)
    label = f"{rows:,} rows"
    for size in (rows, 10 * rows):
        shuffled = np.random.default_rng(0).permutation(size)
        np.save(settings.directory / f"{size}.npy", shuffled)
    for name, step, runs in JOBS:
        job = f"{name}, {10 * rows:,} rows"
        small, large = cost(step, rows, runs), cost(step, 10 * rows, runs)
        if error := small.error or large.error:
            yield failed(job, error)
            continue
        yield within(job, large.ms, small.ms, "ms", 12, label)
        # A join holds one of its sides.
        if step is not _update_keyed:
            before = max(small.megabytes, NOISE_MEGABYTES)
            yield within("its memory", large.megabytes, before, "MB", 1.25, label)
