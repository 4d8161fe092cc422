"""Takes one system through the jobs on one shape, by way of worker processes."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from . import files
from .jobs import LOAD, Job, Start
from .results import Outcome, Result
from .shapes import Shape
from .systems import SYSTEMS
from .worker import Request

# A method far from the lead is not repeated if its first run takes this many seconds.
REPEAT_LIMIT = 2.0


@dataclass(frozen=True)
class Settings:
    directory: Path
    rows: int | None
    runs: int
    appends: int
    time_limit: float
    pinned_python: str
    run: str


def describe_run() -> str:
    """The time and the hardware."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2] for line in lines if line.startswith("model name")]
    model = models[0].strip() if models else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    now = datetime.now(UTC)
    return f"{now:%Y-%m-%d %H:%M:%S} UTC on {cores} cores of {model}, {memory:.0f} GiB"


def run(
    system: str, shape: Shape, jobs: list[Job], settings: Settings
) -> Iterator[Result]:
    settings.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=system, dir=settings.directory) as scratch:
        bench = _Bench(system, shape, settings, Path(scratch))
        for job in jobs:
            if job.applies(shape) and (result := bench.run(job)):
                yield result


def _summary(outcome: Outcome) -> str:
    return f"{outcome.ms:,.1f} ms" if outcome.status == "ok" else outcome.note


class _Bench:
    def __init__(self, system: str, shape: Shape, settings: Settings, scratch: Path):
        self.entry = SYSTEMS[system]
        self.settings = settings
        self.rows = shape.rows(settings.rows)
        self.loaded = scratch / "loaded"
        self.prepared = scratch / "prepared"
        self.copies = scratch / "copies"
        self.copies.mkdir()
        self.loading: Outcome | None = None
        data_file = str(shape.cached(self.rows, settings.directory))
        self.request = Request(
            system, shape.name, data_file, settings.appends, settings.runs
        )
        self.description = self._send(self.request)

    def run(self, job: Job) -> Result | None:
        """The best outcome, or nothing if the system has no such operation."""
        if "methods" not in self.description:
            outcomes = {"": Outcome(**self.description)}
        elif not self._can_do(job):
            return None
        elif (preparation := self._prepare(job)).status != "ok":
            outcomes = {"": preparation}
        else:
            outcomes = self._measure(job)
        checked = [name for name in outcomes if outcomes[name].status == "ok"]
        best = min(
            checked, key=lambda name: outcomes[name].ms, default=next(iter(outcomes))
        )
        outcome = outcomes.pop(best)
        print(
            self.request.shape,
            self.entry.title,
            job.name,
            _summary(outcome),
            file=sys.stderr,
        )
        return Result(
            shape=self.request.shape,
            rows=self.rows,
            appends=self.settings.appends,
            job=job.name,
            system=self.request.system,
            version=self.description.get("version", ""),
            run=self.settings.run,
            method=best,
            outcome=outcome,
            others={name: _summary(other) for name, other in outcomes.items()},
        )

    def _can_do(self, job: Job) -> bool:
        methods = self.description["methods"]
        needs_updates = job.prepare is not None and job.start is Start.LOADED
        return bool(methods[job.operation] and (methods["update"] or not needs_updates))

    def _prepare(self, job: Job) -> Outcome:
        if job.start is Start.LOADED:
            if self.loading is None:
                self.loaded.mkdir()
                self.loading = self._do("prepare", LOAD, table=str(self.loaded))
            if self.loading.status != "ok":
                return self.loading
        if job.prepare is None:
            return Outcome()
        if job.start is Start.LOADED:
            files.restore(self.loaded, self.prepared)
        else:
            files.remove(self.prepared)
            self.prepared.mkdir()
        return self._do("prepare", job, table=str(self.prepared))

    def _measure(self, job: Job) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        for method, title in self.description["methods"][job.operation].items():
            # Even a contender has spare ways to write that can be very slow.
            patient = self.entry.contender and not (job.writes and outcomes)
            outcomes[title] = self._do(
                "measure",
                job,
                method=method,
                table=str(self.prepared if job.prepare else self.loaded),
                copies=str(self.copies),
                repeat_limit=0 if patient else REPEAT_LIMIT,
                # The other jobs need the loaded table, however long it takes.
                time_limit=0 if patient or job is LOAD else self.settings.time_limit,
            )
            if job is LOAD:
                self.loading = outcomes[title]
        return outcomes

    def _do(self, action: Any, job: Job, **fields: Any) -> Outcome:
        request = replace(self.request, action=action, job=job.name, **fields)
        return Outcome(**self._send(request))

    def _send(self, request: Request) -> dict[str, Any]:
        python = self.settings.pinned_python if self.entry.pinned else sys.executable
        paths = [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]
        worker = subprocess.run(
            # -P keeps a folder in the working directory from posing as a library.
            [python, "-P", "-m", f"{__package__}.worker"],
            input=json.dumps(asdict(request)),
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            check=False,
        )
        if worker.stdout:
            return dict(json.loads(worker.stdout))
        if worker.returncode == -signal.SIGALRM:
            return asdict(Outcome("stopped", f"stopped after {request.time_limit:g} s"))
        return asdict(Outcome("failed", f"failed: exit status {worker.returncode}"))
