"""Which times stand out: among a feature's interfaces, and between two sizes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .features.base import Feature, Work
from .interfaces import COMMAND

RATIO = 2
# A smaller gap than this is noise, as is one of half the command's start.
NOISE_MS = 2


@dataclass
class Measured:
    dataset: str
    rows: int
    # How long `tarsia --version` takes.
    start_up: float
    # These two are by feature and then interface, in milliseconds or as a message.
    times: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)

    def least(self, feature: str) -> float | None:
        """The command is left out: less its start, its time is too rough to judge by."""
        times = self.times.get(feature, {})
        return min((ms for name, ms in times.items() if name != COMMAND), default=None)


def slow_interfaces(
    measured: Measured, feature: Feature
) -> Iterator[tuple[str, float]]:
    """Gives their times, the command's without its start."""
    if (least := measured.least(feature.name)) is None:
        return
    # The command prints a query's rows as CSV, which is a job of its own.
    prints_rows = not (feature.probe or feature.command) and feature.work != Work.NONE
    for name, ms in measured.times[feature.name].items():
        if name == COMMAND and prints_rows:
            continue
        start_up = measured.start_up if name == COMMAND else 0
        if ms - start_up > max(RATIO * least, least + max(NOISE_MS, start_up / 2)):
            yield name, ms - start_up


def exceeded_share(
    small: Measured, large: Measured, feature: Feature
) -> tuple[float, str] | None:
    """What the fastest interface may take on the large table, and why, if it took longer."""
    before, after = small.least(feature.name), large.least(feature.name)
    if before is None or after is None:
        return None
    share, reason = before * large.rows / small.rows, "in proportion to the rows"
    load = large.least("load")
    if feature.work == Work.NONE:
        share, reason = RATIO * before + NOISE_MS, "if size did not matter"
    elif feature.work == Work.SOME and load and load < share:
        share, reason = load, "to load the whole table"
    return (share, reason) if after > share else None
