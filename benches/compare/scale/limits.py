"""Large things that users bring, which must work, and absurd ones, which must be refused."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

import tarsia

from ..workflows.timing import Row
from .isolated import failed, isolated
from .settings import Settings

QUICK_MS = 2_000


def _query(text: Callable[[int], str]) -> Callable[[tarsia.Database, int], object]:
    return lambda db, size: db.sql(text(size)).to_arrow()


def _chain(operator: str, term: str, size: int) -> str:
    return f" {operator} ".join(term.format(n=n, next=n + 1) for n in range(size))


def _columns(db: tarsia.Database, size: int) -> None:
    column = pa.array([1])
    db.create_table("t", pa.table([column] * size, [f"c{n}" for n in range(size)]))


def _nesting(db: tarsia.Database, size: int) -> None:
    column = pa.array([1])
    for _ in range(size):
        column = pa.StructArray.from_arrays([column], ["inner"])
    db.create_table("t", {"c": column}).to_arrow()


def _value(db: tarsia.Database, megabytes: int) -> None:
    size = megabytes << 20
    offsets = pa.array([0, size], pa.int64()).buffers()[1]
    buffers = [None, offsets, pa.py_buffer(bytes(size))]
    db.create_table("t", {"c": pa.Array.from_buffers(pa.large_binary(), 1, buffers)})


# With a size that must work, and one that must be refused.
CASES: dict[str, tuple[Callable[[tarsia.Database, int], object], int, int]] = {
    "columns": (_columns, 30_000, 100_001),
    "levels of nesting": (_nesting, 15, 50),
    "MB in a value": (_value, 256, 1_100),
    "terms in a sum": (
        _query(lambda n: f"SELECT {_chain('+', 'a * {n}', n)} FROM one"),
        1_000,
        100_000,
    ),
    "conditions joined by OR": (
        _query(
            lambda n: (
                f"SELECT a FROM one WHERE {_chain('OR', '(a = {n} AND b = {n})', n)}"
            )
        ),
        2_000,
        200_000,
    ),
    "queries in a UNION ALL": (
        _query(lambda n: _chain("UNION ALL", "SELECT a + {n} FROM one", n)),
        1_000,
        100_000,
    ),
    "nested calls": (
        _query(lambda n: f"SELECT {'abs(' * n}a{')' * n} FROM one"),
        90,
        100_000,
    ),
    "nested subqueries": (
        _query(lambda n: f"{'SELECT a FROM (' * n}SELECT a FROM one{')' * n}"),
        60,
        100_000,
    ),
    "chained WITH queries": (
        _query(
            lambda n: (
                "WITH q0 AS (SELECT a FROM one), "
                f"{_chain(',', 'q{next} AS (SELECT a + 1 AS a FROM q{n})', n)} "
                f"SELECT a FROM q{n}"
            )
        ),
        200,
        20_000,
    ),
    "joins": (
        _query(
            lambda n: (
                "SELECT t0.b FROM one t0 "
                + _chain("", "JOIN one t{next} ON t{next}.a = t{n}.a", n)
            )
        ),
        64,
        20_000,
    ),
}


def _run(name: str, size: int, directory: Path) -> None:
    db = tarsia.connect(directory / f"{name} {size}")
    db.create_table("one", {"a": [1], "b": [1]})
    CASES[name][0](db, size)


def at_and_past(settings: Settings) -> Iterator[Row]:
    for name, (_, usual, absurd) in CASES.items():
        job, cost = f"{usual:,} {name}", isolated(_run, name, usual, settings.directory)
        if cost.error:
            yield failed(job, cost.error)
        else:
            yield job, f"{cost.ms:,.0f} ms", "", "", "finishes"
        cost = isolated(_run, name, absurd, settings.directory)
        verdict = "" if cost.error and 0 < cost.ms < QUICK_MS else " **missed**"
        outcome = f"{cost.ms:,.0f} ms: {(cost.error or 'accepted')[:120]}"
        yield f"{absurd:,} {name}", outcome, "", "", f"refused quickly{verdict}"
