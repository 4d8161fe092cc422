"""The time and memory of one step, in a process of its own.

Memory is the peak of anonymous resident pages, beyond those that were there before the
step. Mapped files are left out: they are the page cache, which the kernel takes back.
"""

import multiprocessing
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

import tarsia

from ..workflows.timing import Row

SAMPLE_SECONDS = 0.002
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Cost:
    ms: float = 0
    megabytes: float = 0
    error: str | None = None


def isolated(step: Callable[..., object], *arguments: Any) -> Cost:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as process:
        try:
            return process.submit(_measure, step, *arguments).result()
        except BrokenProcessPool:
            return Cost(error="the process died, or ran out of time")


def failed(job: str, error: str) -> Row:
    return job, " ".join(error.split())[:160], "", "", "finishes **missed**"


def _anonymous_kilobytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0])


def _measure(step: Callable[..., object], *arguments: Any) -> Cost:
    # pyarrow imports pandas on first use.
    pa.array([0])
    os.sync()
    signal.alarm(PATIENCE_SECONDS)
    samples, done = [_anonymous_kilobytes()], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(_anonymous_kilobytes())

    threading.Thread(target=sample).start()
    start, error = time.perf_counter(), None
    try:
        step(*arguments)
    except tarsia.TarsiaError as refusal:
        error = str(refusal)
    finally:
        done.set()
    took = 1000 * (time.perf_counter() - start)
    return Cost(took, (max(samples) - samples[0]) / 1024, error)
