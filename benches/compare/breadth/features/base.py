"""How a feature is described."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import pyarrow as pa

import tarsia


class Work(Enum):
    """How much of the table a feature has to touch."""

    NONE = "no rows"
    SOME = "a few rows or columns"
    ALL = "all of it"


@dataclass(frozen=True)
class Call:
    """What a feature's Python is given."""

    db: tarsia.Database
    tables: dict[str, pa.Table]
    folder: Path

    @property
    def t(self) -> tarsia.Table:
        return self.db.table("t")


@dataclass(frozen=True)
class Feature:
    name: str
    work: Work
    # A key of `STATES`, "none" or "adopted".
    state: str
    # An aggregate over the original rows, which have `{columns}` columns. The answer must equal it.
    expected: str
    # After a write, the answer is this query's. Otherwise it is the rows returned, or a count `n`.
    probe: str | None = None
    # `{whole}` and its kin are rows in memory, and `{folder}` holds the files.
    sql: str | None = None
    python: Callable[[Call], object] | None = None
    # By default the command runs `sql`, with Arrow files for the rows in memory.
    command: str | None = None
    # The answer is how often this occurs in the command's output.
    prints: str | None = None
    # crates/tarsia-sql/benches/breadth knows the feature by its name.
    rust: bool = True
    reads_file: str | None = None
    # The answer is this file's rows.
    writes_file: str | None = None
