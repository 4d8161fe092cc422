"""Jobs on many workers: how a Ray backfill scales, and the driver's part in a job on a huge table."""

import hashlib
import json
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import tarsia
from tarsia import _backfill
from tarsia._distributed import Backfill, BackfillWorker, Job, Reading, Target

from .timing import Row, check, faster, median_ms, within

T = TypeVar("T")

RUNS = 3
HASHES_PER_ROW = 60
SEGMENTS = 100_000
FEW_SEGMENTS = 100
TASKS = 100
SECONDS = 10


def ray_backfill(data: pa.Table, directory: Path) -> Iterator[Row]:
    tarsia.connect(directory).create_table("t", data.select(["id"]))
    confined = Path(__file__).parents[3] / "tests" / "loopback-only"
    subprocess.run(
        [confined, sys.executable, "-m", __name__, directory],
        stdout=sys.stderr,
        check=True,
    )
    one, two = json.loads((directory / "times.json").read_text())
    yield faster(
        "Ray backfill by a CPU-bound function, on two workers",
        two,
        {"one worker": one},
        1.7,
    )


def _time_ray(directory: Path) -> None:
    """Each time includes starting the actors, and every commit."""
    import ray

    from tarsia.ray import backfill

    def stretch(batch: pa.RecordBatch) -> list[bytes]:
        digests = [str(id).encode() for id in batch["id"].to_pylist()]
        for _ in range(HASHES_PER_ROW):
            digests = [hashlib.sha256(digest).digest() for digest in digests]
        return digests

    def on(workers: int) -> Callable[[int], tarsia.WriteResult]:
        return lambda run: backfill(
            directory, "t", f"by_{workers}_{run}", stretch, "id", concurrency=workers
        )

    ray.init(
        address="local",
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        num_cpus=2,
    )
    times = [median_ms(on(workers), RUNS) for workers in (1, 2)]
    ray.shutdown()
    table = tarsia.connect(directory).table("t")
    sample = table.scan(filter="id % 1000 = 0").to_arrow()
    check(sample["by_2_0"].to_pylist() == stretch(sample), "a sample of the backfill")
    check(table.count_rows("by_1_0 = by_2_0") == table.count_rows(), "the backfill")
    (directory / "times.json").write_text(json.dumps(times))


class _Clock:
    """Sums the time of the driver's steps, and notes the largest message to a worker."""

    def __init__(self) -> None:
        self.ms, self.task_bytes = 0.0, 0

    def time(self, step: Callable[..., T], *arguments: object) -> T:
        start = time.perf_counter()
        result = step(*arguments)
        self.ms += 1000 * (time.perf_counter() - start)
        return result

    def send(self, task: T) -> T:
        message = pickle.dumps(task)
        self.task_bytes = max(self.task_bytes, len(message))
        received: T = pickle.loads(message)
        return received


def many_segments(_: pa.Table, directory: Path) -> Iterator[Row]:
    """Tasks run in this process, one after another, and are not timed."""
    small, large = (
        _jobs(directory / f"{count:06}", count) for count in (FEW_SEGMENTS, SEGMENTS)
    )
    for job, clock in large.items():
        verdict = "" if clock.ms < 1000 * SECONDS else " **missed**"
        name = f"plan and commit {job} of {SEGMENTS:,} segments"
        yield name, f"{clock.ms:,.1f} ms", "", "", f"under {SECONDS} s{verdict}"
        yield within(
            "its largest task",
            clock.task_bytes,
            small[job].task_bytes,
            "bytes",
            1.1,
            f"{FEW_SEGMENTS} segments",
        )


def _jobs(directory: Path, segments: int) -> dict[str, _Clock]:
    ids = np.arange(4 * segments)
    rows = pa.table({"part": ids // 4, "id": ids, "value": ids})
    table = tarsia.connect(directory).create_table("t", rows, partition_by="part")
    target = Target(directory, "t")

    def rewrite(columns: list[str], plan: Callable[[], Job]) -> _Clock:
        clock, staged = _Clock(), []
        reading = clock.time(lambda: Reading(target.scan(columns, None, None)))
        job = clock.time(plan)
        for split in clock.time(reading.splits, TASKS):
            source, sink, part = clock.send((reading, job, split))
            read = pa.Table.from_batches(source.batches(part))
            changed = read.drop_columns("value").append_column(
                "value", pc.add(read["value"], 1)
            )
            staged.append(sink.write([changed]))
        ready, parts = clock.time(job.regroup, staged)
        clock.time(job.commit, ready + [job.merge(part) for part in parts])
        return clock

    clocks = {
        "an update": rewrite(
            ["_rowid", "value"], lambda: Job.to_update(target, "_rowid")
        ),
        "an overwrite": rewrite(
            rows.column_names, lambda: Job.to_write(target, "overwrite", lambda: None)
        ),
        "a backfill": _backfill_all(target),
    }
    check(table.count_rows("value = id + 2 AND copy = id") == len(ids), "the jobs")
    return clocks


def _first_column(batch: pa.RecordBatch) -> pa.Array:
    return batch.column(0)


def _backfill_all(target: Target) -> _Clock:
    request = _backfill.Request(
        _backfill.outputs(["copy"], None), ["id"], None, False, None, None
    )
    clock, spec = _Clock(), Backfill(target, request, None, _first_column, (), {})
    job, worker = clock.time(spec.coordinate, TASKS), BackfillWorker(clock.send(spec))
    while tasks := clock.time(job.tasks, TASKS):
        for task in tasks:
            clock.time(job.accept, worker.run(clock.send(task)))
            clock.time(job.commit_if_due)
    return clock


if __name__ == "__main__":
    _time_ray(Path(sys.argv[1]))
