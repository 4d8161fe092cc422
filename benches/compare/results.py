"""Measurements, and the JSON file that keeps them."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Status = Literal["ok", "skipped", "stopped", "failed"]


@dataclass
class Outcome:
    """What came of one method. Only a checked result is "ok"."""

    status: Status = "ok"
    note: str = ""
    seconds: list[float] = field(default_factory=list)
    warmed_up: bool = False
    bytes_written: int | None = None
    value_bytes: int | None = None
    peak_memory: int | None = None

    @property
    def ms(self) -> float:
        return 1000 * statistics.median(self.seconds)


@dataclass
class Result:
    """One system's best outcome on one job."""

    shape: str
    rows: int
    appends: int
    job: str
    system: str
    version: str
    # When and where the run began, to tell merged runs apart.
    run: str
    method: str
    outcome: Outcome
    # The methods that lost, by description.
    others: dict[str, str] = field(default_factory=dict)


def merge(results: Iterable[Result]) -> list[Result]:
    """Keeps the last result of each system on each job and table."""
    latest = {(r.shape, r.rows, r.appends, r.job, r.system): r for r in results}
    return list(latest.values())


def save(results: list[Result], path: Path) -> None:
    path.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")


def load(path: Path) -> list[Result]:
    return [
        Result(**(fields | {"outcome": Outcome(**fields["outcome"])}))
        for fields in json.loads(path.read_text())
    ]
