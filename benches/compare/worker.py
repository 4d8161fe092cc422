"""Does one request in a process of its own.

A fresh process for each method keeps the memory and threads of one job out of the
next one's figures, and lets a crash or a time limit cost only that result.
"""

import gc
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from . import files, systems
from .checks import check
from .jobs import JOBS, LOAD, Inputs, Job
from .results import Outcome
from .shapes import SHAPES
from .systems.base import System, Unsupported

# Runs stop early once they have taken this many seconds together.
TIME_BUDGET = 3.0


@dataclass(frozen=True)
class Request:
    system: str
    shape: str
    data_file: str
    appends: int
    runs: int
    action: Literal["describe", "prepare", "measure"] = "describe"
    job: str = ""
    method: str = ""
    # The job's table. Writes go to a copy of it, inside `copies`.
    table: str = ""
    copies: str = ""
    # In seconds, and 0 for none: a first run slower than the former is the only run,
    # and one slower than the latter ends the process.
    repeat_limit: float = 0
    time_limit: float = 0


def _counter(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def _fresh_table(job: Job, request: Request) -> Path:
    """The table for one run. Each copy has a new path, which no cache can know."""
    table = Path(request.table)
    if not job.writes:
        return table
    copies = Path(request.copies)
    previous = next(copies.iterdir(), None)
    path = Path(tempfile.mkdtemp(dir=copies))
    if previous:
        previous.replace(path)
    if job is LOAD:
        files.remove(path)
        path.mkdir()
    else:
        files.restore(table, path)
    return path


def _measure(system: System, job: Job, inputs: Inputs, request: Request) -> Outcome:
    # pyarrow imports pandas on first use; no system should be charged for that.
    pa.array([0])
    trial = job.trial(inputs)
    operation = getattr(system, request.method)
    outcome = Outcome(value_bytes=trial.value_bytes)
    times: list[float] = []
    while True:
        answer = None
        path = _fresh_table(job, request)
        before = files.listing(path)
        gc.collect()
        # Otherwise a system that syncs would pay for earlier unflushed writes.
        os.sync()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        resident, written = _counter("status", "VmRSS"), _counter("io", "wchar")

        signal.setitimer(signal.ITIMER_REAL, request.time_limit)
        start = time.perf_counter()
        answer = operation(path, *trial.arguments)
        times.append(time.perf_counter() - start)
        signal.setitimer(signal.ITIMER_REAL, 0)

        # Later runs reuse memory that the allocator kept, and would seem to need none.
        if len(times) == 1:
            outcome.peak_memory = 1024 * max(0, _counter("status", "VmHWM") - resident)
        written = _counter("io", "wchar") - written
        system.release()
        if job.writes:
            in_place = system.writes_in_place and job is not LOAD
            added = files.bytes_added(before, files.listing(path))
            outcome.bytes_written = written if in_place else added
        too_slow = 0 < request.repeat_limit < times[0]
        if too_slow or len(times) > request.runs or sum(times[1:]) > TIME_BUDGET:
            break

    outcome.warmed_up = len(times) > 1
    outcome.seconds = times[1:] or times
    expected = trial.expected()
    if job.writes:
        answer = system.scan(path, expected.column_names, None)
        system.release()
    check(answer, expected)
    if job is LOAD:
        path.replace(request.table)
    return outcome


def _serve(request: Request) -> dict[str, Any]:
    try:
        system = systems.create(request.system)
    except ModuleNotFoundError as error:
        raise Unsupported(f"not run: {error.name} is not installed") from error
    if request.action == "describe":
        methods = {
            job.operation: system.methods(job.operation) for job in JOBS.values()
        }
        return {"version": system.version(), "methods": methods}
    job = JOBS[request.job]
    inputs = Inputs(SHAPES[request.shape], Path(request.data_file), request.appends)
    if request.action == "measure":
        return asdict(_measure(system, job, inputs, request))
    if job is LOAD:
        system.load(Path(request.table), inputs.data)
    elif job.prepare:
        job.prepare(system, Path(request.table), inputs)
    system.release()
    return asdict(Outcome())


def main() -> None:
    # Whatever a library prints must not mix with the reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        reply = _serve(Request(**json.load(sys.stdin)))
    except Unsupported as reason:
        reply = asdict(Outcome("skipped", str(reason)))
    except Exception as error:  # noqa: BLE001 - any fault in a system is a result
        traceback.print_exc()
        reply = asdict(Outcome("failed", f"failed: {type(error).__name__}: {error}"))
    with replies:
        json.dump(reply, replies)


if __name__ == "__main__":
    main()
