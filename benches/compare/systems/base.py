"""What the jobs ask of a system."""

import inspect
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from ..expressions import Arithmetic, Between


class Unsupported(Exception):
    """The system cannot do a job here. The message goes into the report."""


class System:
    """Each operation opens the table in the directory `path`, and commits.

    Where the fastest way depends on the data, an adapter adds methods named
    `<operation>_by_<way>`. All are timed, and the fastest stands. The first line of
    a method's docstring names it in the report.
    """

    packages: ClassVar[tuple[str, ...]]
    # Whether every update rewrites all columns of the rows or files that it touches.
    rewrites_rows: ClassVar[bool] = False
    # Whether it changes files in place, so that their sizes hide what it wrote.
    writes_in_place: ClassVar[bool] = False

    def version(self) -> str:
        return ", ".join(f"{name} {version(name)}" for name in self.packages)

    def methods(self, operation: str) -> dict[str, str]:
        """The name and description of each way that it has to do an operation."""
        if getattr(type(self), operation) is getattr(System, operation):
            return {}
        others = [name for name in dir(self) if name.startswith(f"{operation}_by_")]
        return {
            name: (inspect.getdoc(getattr(self, name)) or name).splitlines()[0]
            for name in [operation, *others]
        }

    def release(self) -> None:
        """Closes what an operation left open. It is not timed."""

    def load(self, path: Path, data: pa.Table) -> None:
        raise NotImplementedError

    def append(self, path: Path, tables: list[pa.Table]) -> None:
        """Commits each table on its own."""
        raise NotImplementedError

    def add_column(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        raise NotImplementedError

    def recompute(self, path: Path, column: str, value: Arithmetic) -> None:
        """Sets every row. `value` does not read `column`."""
        raise NotImplementedError

    def update(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        raise NotImplementedError

    def update_from(self, path: Path, source: pa.Table) -> None:
        """`source` has `id`, then the column to set. Every key matches a row."""
        raise NotImplementedError

    def scan(self, path: Path, columns: list[str], where: Between | None) -> Any:
        """Returns a pyarrow table, or a frame in memory that has `to_arrow`."""
        raise NotImplementedError

    def take(self, path: Path, columns: list[str], positions: list[int]) -> Any:
        """A system without positions may filter on `id`, which equals them."""
        raise NotImplementedError


def ids_in(positions: list[int]) -> str:
    return f"id IN ({', '.join(map(str, positions))})"
