"""Runs a feature once through one interface. Each opens the database anew, inside the timing."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

import tarsia

from .answers import in_file, in_table
from .features.base import Call, Feature
from .inputs import Inputs

RUST, SQL, COMMAND, PYTHON = NAMES = ("Rust", "SQL", "command", "Python")


class Failed(Exception):
    """A feature gave an error, or a wrong result."""


@dataclass(frozen=True)
class Run:
    ms: float
    # What a read gave. It means nothing after a write.
    answer: int | None


# Gives None if the interface lacks the feature.
Interface: TypeAlias = Callable[[Feature], Run | None]


def _in_process(inputs: Inputs, step: Callable[[Call], object]) -> Run:
    start = time.perf_counter()
    result = step(
        Call(tarsia.connect(inputs.work / "db"), inputs.tables, inputs.folder)
    )
    ms = 1000 * (time.perf_counter() - start)
    if isinstance(result, pa.Table):
        return Run(ms, in_table(result))
    if isinstance(result, int):
        return Run(ms, result)
    return Run(ms, len(result) if isinstance(result, Sized) else None)


def _python(inputs: Inputs, feature: Feature) -> Run | None:
    return _in_process(inputs, feature.python) if feature.python else None


def _sql(inputs: Inputs, feature: Feature) -> Run | None:
    if not feature.sql:
        return None
    used = [name for name in inputs.tables if f"{{{name}}}" in feature.sql]
    script = feature.sql.format(folder=inputs.folder, **{name: name for name in used})

    def step(call: Call) -> object:
        for name in used:
            call.db.register(name, inputs.tables[name])
        result = call.db.sql(script)
        if feature.writes_file:
            return result.export(inputs.work / feature.writes_file)
        return result.to_arrow()

    return _in_process(inputs, step)


def run_command(arguments: list[str], output: Path) -> float:
    """Runs in the folder of `output`, and gives the milliseconds."""
    with output.open("wb") as file:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "tarsia", *arguments],
            cwd=output.parent,
            stdout=file,
            stderr=subprocess.PIPE,
        )
        ms = 1000 * (time.perf_counter() - start)
    if done.returncode:
        raise Failed(done.stderr.decode().strip())
    return ms


def _command(inputs: Inputs, feature: Feature) -> Run | None:
    if feature.command:
        arguments = feature.command.split()
    elif feature.sql:
        files = {name: f"'../{name}.arrow'" for name in inputs.tables}
        script = feature.sql.format(folder="..", **files)
        arguments = ["sql", "db", script, "--format", "csv"]
    else:
        return None
    output = inputs.work / "printed.csv"
    ms = run_command(arguments, output)
    if feature.prints:
        return Run(ms, output.read_text("utf-8").count(feature.prints))
    return Run(ms, None if feature.probe or feature.writes_file else in_file(output))


def _rust(process: subprocess.Popen[str], feature: Feature) -> Run | None:
    if not feature.rust:
        return None
    assert process.stdin and process.stdout
    print(feature.name, file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise SystemExit(f"the Rust side ended at {feature.name!r}")
    reply = json.loads(line)
    if "error" in reply:
        raise Failed(reply["error"])
    return Run(**reply)


@contextmanager
def interfaces(inputs: Inputs, binary: Path | None) -> Iterator[dict[str, Interface]]:
    """Rust is among them if there is a binary. Like Python, it runs in one process throughout."""
    others: dict[str, Interface] = {
        SQL: partial(_sql, inputs),
        COMMAND: partial(_command, inputs),
        PYTHON: partial(_python, inputs),
    }
    if binary is None:
        yield others
        return
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [binary, inputs.folder], stdin=pipe, stdout=pipe, text=True
    ) as process:
        yield {RUST: partial(_rust, process), **others}
