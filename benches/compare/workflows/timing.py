"""Timing a step, and the rows of the report."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any, TypeAlias

Row: TypeAlias = tuple[str, str, str, str, str]

ROUNDS = 15


def median_ms(
    step: Callable[[int], Any], runs: int, prepare: Callable[[int], Any] | None = None
) -> float:
    """`step` and `prepare` are given the run's number."""
    times = []
    for run in range(runs):
        if prepare:
            prepare(run)
        os.sync()
        start = time.perf_counter()
        result = step(run)
        times.append(time.perf_counter() - start)
        del result
    return 1000 * statistics.median(times)


def medians_in_turn(steps: list[Callable[[int], Any]], runs: int) -> list[float]:
    """The steps take turns, so that a change in the machine's speed affects them alike."""
    rounds = [[median_ms(step, runs) for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def faster(job: str, ours: float, peers: dict[str, float], goal: float) -> Row:
    peer, theirs = min(peers.items(), key=lambda item: item[1])
    verdict = "" if theirs / ours >= goal else " **missed**"
    return (
        job,
        f"{ours:,.1f} ms",
        f"{peer} {theirs:,.1f} ms",
        f"{theirs / ours:.2f}×",
        f"{goal}× as fast{verdict}",
    )


def within(
    job: str, ours: float, first: float, unit: str, limit: float, label: str = "day 1"
) -> Row:
    verdict = "" if ours / first <= limit else " **missed**"
    return (
        job,
        f"{ours:,.1f} {unit}",
        f"{label}: {first:,.1f} {unit}",
        f"{ours / first:.2f}×",
        f"at most {limit}×{verdict}",
    )


def check(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {what}")
