"""What calls give back."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _convert, _native

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from .database import Database


@dataclass(frozen=True, slots=True)
class WriteResult:
    """What a write did. Inside a transaction it has no version or bytes of its own yet."""

    version: int
    """The version that it made, or the one that it read if it had nothing to do."""
    rows_matched: int
    """Existing rows that it found to update or delete."""
    rows_changed: int
    """Rows inserted, updated or deleted."""
    rows_unmatched: int
    """Rows of its source that found no row."""
    columns: list[str]
    """The columns that it set."""
    bytes_written: int
    """The size of its new files."""


@dataclass(frozen=True, slots=True)
class VacuumResult:
    """What a vacuum deleted, or would delete."""

    version: int
    """The table's version afterwards."""
    oldest_version: int
    """The oldest untagged version that can still be read."""
    files: list[str]
    """The data files' paths in the table's folder."""
    bytes: int
    """Their total size."""


@dataclass(frozen=True, slots=True)
class Verification:
    """What a check of a table found. It is true if the table is sound."""

    problems: list[str]
    """Each fault, naming its file."""
    last_good_version: int | None
    """The newest version that reads whole."""
    versions: int
    """How many versions were checked."""
    files: int
    """How many Parquet files were read."""
    bytes: int
    """Their total size."""

    def __bool__(self) -> bool:
        return not self.problems


class Rows(ABC):
    """Rows that are read when asked for, any number of times."""

    _db: Database

    @abstractmethod
    def _open(self) -> _native.Reader: ...

    def _read_schema(self) -> _native.Batches:
        return self._open().schema()

    @property
    def schema(self) -> pa.Schema:
        """The columns."""
        return pa.schema(self._read_schema())

    def to_arrow(self) -> pa.Table:
        """Reads all the rows."""
        return _convert.to_arrow(self._open().read_all())

    def to_pandas(self, **options: Any) -> pd.DataFrame:
        """Reads all the rows. `options` are those of `pyarrow.Table.to_pandas`.

        A 64-bit integer column with NULLs gets pandas' nullable type, so nothing is rounded.
        """
        return _convert.to_pandas(self.to_arrow(), **options)

    def to_polars(self) -> pl.DataFrame:
        """Reads all the rows."""
        return _convert.to_polars(self.to_arrow())

    def to_batches(self) -> pa.RecordBatchReader:
        """Streams the rows, reading a bounded way ahead."""
        reader = self._open()

        # A C stream would turn Tarsia's errors and Ctrl-C into pyarrow's errors.
        def batches() -> Iterator[pa.RecordBatch]:
            while (rows := reader.read_next()) is not None:
                yield from pa.RecordBatchReader.from_stream(rows)

        return pa.RecordBatchReader.from_batches(pa.schema(reader.schema()), batches())

    def to_numpy_batches(self) -> Iterator[dict[str, Any]]:
        """Streams the rows as NumPy arrays by column. A vector column is two-dimensional.

        Numbers and vectors without NULLs are not copied, and are read-only.
        """
        for batch in self.to_batches():
            yield dict(
                zip(
                    batch.schema.names,
                    map(_convert.to_numpy, batch.columns),
                    strict=True,
                )
            )

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> int:
        """Writes the rows to a local file, and returns how many they are.

        The format is `parquet`, `csv`, `tsv`, `jsonl` or `xlsx`; by default the name says.
        A file that a table of the database has adopted is refused.
        """
        target = os.path.expanduser(path)
        return self._db._connection.write_file(self._open(), target, format)

    def __arrow_c_schema__(self) -> object:
        return self._read_schema().__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._open().export()


class Changes(Rows):
    """What some versions of a table changed. See `Table.changes`."""

    def __init__(self, db: Database, feed: _native.Changes) -> None:
        self._db = db
        self._feed = feed

    def _open(self) -> _native.Reader:
        return self._feed.open()


class Result(Rows):
    """The outcome of SQL: a query's rows, or one row that says what a write did.

    A query reads the versions that were the latest when `Database.sql` was called.
    """

    def __init__(self, db: Database, outcome: _native.Outcome) -> None:
        self._db = db
        self._outcome = outcome

    @property
    def write(self) -> WriteResult | None:
        """What the statement did, if it was a write."""
        written = self._outcome.written()
        return WriteResult(*written) if written else None

    def _open(self) -> _native.Reader:
        return self._outcome.open()

    def __repr__(self) -> str:
        return f"<tarsia.Result of {self.write or 'a query'}>"
