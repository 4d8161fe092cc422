"""A connection to a directory or object-store prefix of tables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import Names, Params, Version, as_names, as_row, as_texts, quoted
from ._convert import Data, as_input, as_source
from ._pinned import Pinned
from ._process import PerProcess
from .errors import InvalidInput
from .results import Result, WriteResult
from .table import Table


def connect(
    location: str | os.PathLike[str],
    storage_options: Mapping[str, object] | None = None,
    memory_limit: int | str | None = None,
) -> Database:
    """Opens a database. Nothing is read or created yet.

    Args:
        location: A path, or an `s3://`, `gs://` or `az://` URL.
        storage_options: `object_store`'s configuration keys. They override the environment.
        memory_limit: Bytes, or text such as `"4GB"`. Beyond it, work spills to disk.
    """
    return Database(location, storage_options, memory_limit)


@dataclass
class Transaction:
    """What `Database.transaction` yields."""

    result: WriteResult | None = None
    """What the commit did. It is set when the block ends, if anything was written."""


class Database:
    """A connection, with its own settings, temporary tables and transaction. See `connect`.

    Threads share all three. A pickled or forked copy is a new connection to the same place.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        storage_options: Mapping[str, object] | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        location = os.fspath(location)
        if location in ("", ":memory:"):
            raise InvalidInput(f"a database is a folder or a URL, not {location!r}")
        # A worker may have another working directory.
        if "://" not in location:
            location = os.path.join(os.getcwd(), os.path.expanduser(location))
        self._location = location
        self._storage_options = as_texts(storage_options)
        self._memory_limit = None if memory_limit is None else str(memory_limit)
        self._opened = PerProcess[_native.Connection]()
        self._opened.get(self._open)

    @property
    def location(self) -> str:
        """The absolute path, or the URL."""
        return self._location

    def sql(self, sql: str, params: Params | None = None) -> Result:
        """Runs statements, and returns the outcome of the last.

        Changes run at once, and a last query when its rows are read. `params` are the
        values of `@name` parameters.
        """
        return Result(self, self._connection.sql(sql, as_row(params)))

    def register(self, name: str, data: Data) -> None:
        """Lets SQL read `data` by a name. A stream is read first, to disk if it is large."""
        self._connection.register(name, as_source(data, self._connection))

    def unregister(self, name: str) -> None:
        """Forgets registered data."""
        self._connection.unregister(name)

    def table(self, name: str, version: Version | None = None) -> Table:
        """Opens a table, which follows the latest version.

        With a version number, a tag or a time, it stays there and is read-only. A
        datetime without a zone is local time.
        """
        if version is not None:
            return Table(self, name, Pinned(self, name, version))
        self._connection.table(name, None, None).check_exists()
        return Table(self, name)

    def create_table(
        self,
        name: str,
        data: Data,
        partition_by: Names | None = None,
        properties: Mapping[str, object] | None = None,
        *,
        cluster_by: Names | None = None,
        replace: bool = False,
        request_id: str | None = None,
    ) -> Table:
        """Creates a table with its first rows, as one version.

        Args:
            data: Rows, or a `pyarrow.Schema` for an empty table.
            partition_by: Columns, or periods such as `"day(ts)"`.
            properties: Table properties, such as `require_partition_filter`.
            cluster_by: The columns that `Table.optimize` sorts rows by.
            replace: Whether it takes the place of a table of that name.
            request_id: Of all writes to the table with one id, only the first commits.
        """
        self._connection.table(name, request_id, None).create(
            as_input(data),
            as_names(partition_by),
            as_names(cluster_by),
            as_texts(properties),
            replace,
        )
        return Table(self, name)

    def adopt(self, name: str, path: str | os.PathLike[str]) -> Table:
        """Creates a table of Parquet files where they lie, without copying or changing them.

        Args:
            path: A file, or a folder whose `key=value` folders become partitions. It is
                local if the database is, and else a URL in the database's bucket.
        """
        self._connection.adopt(name, os.path.expanduser(path))
        return Table(self, name)

    def drop_table(self, name: str, *, if_exists: bool = False) -> None:
        """Drops a table, and deletes its data, history and tags."""
        self.sql(f"DROP TABLE {'IF EXISTS ' if if_exists else ''}{quoted(name)}")

    def table_names(self) -> list[str]:
        """The names of the stored and the temporary tables, sorted."""
        return self._connection.table_names()

    @contextmanager
    def transaction(self, *, request_id: str | None = None) -> Iterator[Transaction]:
        """Makes the writes of a `with` block one version, or none if the block raises.

        They must all be to one table. Reads in the block see them.
        """
        transaction = Transaction()
        self.sql("BEGIN")
        try:
            yield transaction
            written = self._connection.commit(request_id)
        finally:
            if self._connection.in_transaction():
                self.sql("ROLLBACK")
        transaction.result = WriteResult(*written) if written else None

    def _open(self) -> _native.Connection:
        return _native.Connection(
            self._location, self._storage_options, self._memory_limit
        )

    @property
    def _connection(self) -> _native.Connection:
        return self._opened.get(self._open)

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self._location, self._storage_options, self._memory_limit)

    def __repr__(self) -> str:
        return f"<tarsia.Database at {self._location!r}>"
