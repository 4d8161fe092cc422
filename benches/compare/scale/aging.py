"""Tables that nobody maintains."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import tarsia

from ..shapes import MIXED
from ..workflows.timing import Row, check, medians_in_turn, within
from .settings import Settings

COMMITS = 10_000
EARLY = 100
# How many commits around a point make its median.
WINDOW = 100
PATCHES = 1_000
ADDED_COLUMNS = 500
RUNS = 7
LIMIT = 1.5


def _scanned(rows: int) -> pa.Table:
    parts = (part.select(MIXED.scanned) for part in MIXED.generate(rows))
    return pa.concat_tables(parts)


def _scans_ms(directory: Path, *names: str) -> list[float]:
    def scan(name: str) -> Callable[[int], object]:
        return lambda _: tarsia.connect(directory).table(name).to_arrow()

    return medians_in_turn([scan(name) for name in names], RUNS)


def _window(
    directory: Path, name: str, write: Callable[[int], tarsia.WriteResult], first: int
) -> list[float]:
    """The median time and bytes of some writes, and the time to open the table after each."""
    samples = []
    for number in range(first, first + WINDOW):
        start = time.perf_counter()
        written = write(number).bytes_written
        middle = time.perf_counter()
        tarsia.connect(directory).table(name)
        end = time.perf_counter()
        samples.append((1000 * (middle - start), written, 1000 * (end - middle)))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def many_commits(settings: Settings) -> Iterator[Row]:
    data, db = _scanned(settings.rows), tarsia.connect(settings.directory)
    updated, appended = db.create_table("update", data), db.create_table("append", data)
    keys = np.random.default_rng(0).integers(0, settings.rows, 2 * COMMITS)

    def update(number: int) -> tarsia.WriteResult:
        return updated.update({"float_0": number}, where=f"id = {keys[number]}")

    def append(number: int) -> tarsia.WriteResult:
        return appended.append(data.slice(keys[number], 10))

    late = max(settings.size(COMMITS), EARLY + WINDOW)
    for name, write in {"update": update, "append": append}.items():
        done, medians = 0, []
        for point in (EARLY, late):
            for number in range(done, point - WINDOW // 2):
                write(number)
            medians.append(
                _window(settings.directory, name, write, point - WINDOW // 2)
            )
            done = point + WINDOW // 2
        (ms, size, opening), (late_ms, late_size, late_opening) = medians
        label = f"the {EARLY}th"
        yield within(f"the {late:,}th small {name}", late_ms, ms, "ms", LIMIT, label)
        yield within("its size", late_size, size, "bytes", LIMIT, label)
        # Each append adds a segment, which opening has to read.
        if write is update:
            yield within("opening then", late_opening, opening, "ms", LIMIT, label)


def many_patches(settings: Settings) -> Iterator[Row]:
    data, db = _scanned(settings.rows), tarsia.connect(settings.directory)
    db.create_table("clean", data)
    count, rng = settings.size(PATCHES), np.random.default_rng(0)
    columns = [name for name in MIXED.scanned if name != "id"]
    for name, chosen in {"one column": columns[:1], "nine columns": columns}.items():
        table = db.create_table(name, data)
        for number in range(count):
            ids = rng.choice(settings.rows, settings.rows // 1000, replace=False)
            source = data.select(["id", chosen[number % len(chosen)]]).take(ids)
            table.update_from(source, on="id")
        check(table.to_arrow().equals(data), "scan after updates")
        job = f"scan after {count:,} scattered 0.1% updates of {name}"
        ours, clean = _scans_ms(settings.directory, name, "clean")
        yield within(job, ours, clean, "ms", LIMIT, "clean")


def many_added_columns(settings: Settings) -> Iterator[Row]:
    db, count = tarsia.connect(settings.directory), settings.size(ADDED_COLUMNS)
    for rows in (settings.rows // 100, settings.rows // 5):
        seeds = np.random.default_rng(0).random(rows, np.float32)
        grown = db.create_table("grown", {"seed": seeds}, replace=True)
        for number in range(count):
            grown.add_columns({f"c{number}": f"CAST(seed * {number + 2} AS FLOAT)"})
        db.create_table("whole", grown.to_arrow(), replace=True)
        job = f"scan {count} columns added one by one, {rows:,} rows"
        ours, whole = _scans_ms(settings.directory, "grown", "whole")
        yield within(job, ours, whole, "ms", LIMIT, "loaded whole")
