"""The handle on a table."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from . import _backfill, _native
from ._arguments import (
    NameMap,
    Names,
    Params,
    Version,
    as_expressions,
    as_indices,
    as_names,
    as_pairs,
    as_row,
    as_version,
    is_column,
    with_uuids,
)
from ._convert import Data, as_input, as_source, to_arrow
from ._pinned import Pinned
from .errors import InvalidInput
from .results import Changes, Rows, VacuumResult, Verification, WriteResult
from .scan import Scan

if TYPE_CHECKING:
    import polars as pl
    import pyarrow.dataset

    from .database import Database

NOTEBOOK_COLUMNS = 40


class Table(Rows):
    """A table, from `Database.table` or `Database.create_table`.

    Each call sees the latest version, unless the table was opened at one. Filters and
    expressions are SQL, and `params` gives the values of their `@name` parameters.

    A write makes one version, or none if it fails. Of all writes with one `request_id`
    only the first commits, so a job can be retried.
    """

    def __init__(self, db: Database, name: str, pinned: Pinned | None = None) -> None:
        self._db = db
        self._name = name
        self._pinned = pinned

    @property
    def name(self) -> str:
        """The name that it was opened by."""
        return self._name

    @property
    def version(self) -> int:
        """The version's number."""
        return self._pin().version

    @property
    def partition_by(self) -> list[str]:
        """The partition spec, as `Database.create_table` takes it."""
        return self._pin().snapshot.partition_by()

    @property
    def properties(self) -> dict[str, str]:
        """The table's properties."""
        return self._pin().snapshot.properties()

    @property
    def tags(self) -> dict[str, int]:
        """Each tag's version. Tags belong to the table, not to one of its versions."""
        return self._handle().snapshot(None).tags()

    def scan(
        self,
        columns: Names | None = None,
        filter: str | None = None,
        batch_size: int | None = None,
        *,
        limit: int | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
        params: Params | None = None,
    ) -> Scan:
        """Plans a read, pinned to the present version.

        Args:
            columns: By default, all. The hidden `_rowid` may be named.
            filter: Keeps the rows for which it is true.
            batch_size: The most rows in a batch.
            limit: The most rows in all.
            shuffle: Mixes the rows, in bounded memory. Otherwise they keep the table's order.
            seed: Decides the shuffled order, and is 0 by default. Change it for each epoch.
            shard: `(rank, n)`. With one seed, the n shards have every row exactly once.
        """
        if seed is not None and not shuffle:
            raise InvalidInput("a seed needs shuffle=True")
        seed = (seed or 0) if shuffle else None
        params = with_uuids(params, lambda: self.schema)
        return Scan(
            self._pin(), columns, filter, params, batch_size, limit, seed, shard
        )

    def count_rows(
        self, filter: str | None = None, *, params: Params | None = None
    ) -> int:
        """Counts rows. Without a filter it reads no data."""
        return self.scan([], filter, params=params).count_rows()

    def take(self, indices: Iterable[int], columns: Names | None = None) -> pa.Table:
        """The rows at these indices among the live rows, in the order given."""
        return to_arrow(self.scan(columns)._plan().take(as_indices(indices)))

    def to_pyarrow_dataset(self) -> pyarrow.dataset.Dataset:
        """The present version as a dataset, into which DuckDB pushes columns and filters."""
        from ._dataset import Dataset

        return Dataset(self._pin())

    def to_polars_lazy(self) -> pl.LazyFrame:
        """The present version as a lazy frame, into which Polars pushes columns and filters."""
        from ._polars import lazy_frame

        return lazy_frame(self._pin())

    def append(
        self,
        data: Data,
        *,
        partition_by: Names | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Adds rows. Columns match by name, and only those with a default or a backfill
        may be left out. Generated columns always are.

        With `partition_by`, it fails unless the table is partitioned just so.
        """
        writer = self._writer(request_id)
        if partition_by is not None:
            writer.check_partition_spec(as_names(partition_by))
        return WriteResult(*writer.append(as_input(data)))

    def overwrite(
        self,
        data: Data,
        where: str | None = None,
        replace_schema: bool = False,
        *,
        params: Params | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Replaces all rows, or those that pass `where`.

        With `replace_schema`, the data's columns replace the table's too.
        """
        writer = self._writer(request_id, params)
        return WriteResult(*writer.overwrite(as_input(data), where, replace_schema))

    def delete(
        self, where: str, *, params: Params | None = None, request_id: str | None = None
    ) -> WriteResult:
        """Deletes the rows that pass `where`."""
        return WriteResult(*self._writer(request_id, params).delete(where))

    def update(
        self,
        values: Mapping[str, object],
        where: str | None = None,
        *,
        params: Params | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Sets columns in the rows that pass `where`, writing only those cells.

        A `str` is a SQL expression, and anything else is a value.
        """
        values = with_uuids(values, lambda: self.schema, by_column=True)
        expressions, params = as_expressions(values, params)
        return WriteResult(*self._writer(request_id, params).update(expressions, where))

    def update_from(
        self,
        data: Data,
        on: NameMap,
        columns: NameMap | None = None,
        *,
        request_id: str | None = None,
    ) -> WriteResult:
        """Sets existing columns from the row of `data` with the same key.

        Args:
            on: One key column, several, or `"_rowid"`, which needs no join.
            columns: By default, all of the data's but the keys. Like `on`, it may map
                the table's names to the data's.
        """
        writer = self._writer(request_id)
        return WriteResult(*writer.update_from(*self._keyed(data, on, columns)))

    def upsert(
        self,
        data: Data,
        on: NameMap,
        columns: NameMap | None = None,
        *,
        request_id: str | None = None,
    ) -> WriteResult:
        """Does what `update_from` does, and inserts the rows that match none."""
        return WriteResult(
            *self._writer(request_id).upsert(*self._keyed(data, on, columns))
        )

    def add_columns(
        self,
        source: Mapping[str, object] | Data,
        on: NameMap | None = None,
        columns: NameMap | None = None,
        *,
        generated: bool = False,
        params: Params | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Adds columns and fills them, as one version. A name that exists is an error.

        Without `on`, `source` maps each new name to an expression, as in `update`. With
        it, `source` is data to join as in `update_from`, and other rows get NULL.
        With `generated`, every later write keeps the columns equal to their expressions.
        """
        if generated and (on is not None or params):
            raise InvalidInput(
                "a generated column depends on its row alone: no `on` or `params`"
            )
        if on is not None:
            if params:
                raise InvalidInput("`params` are for expressions, and `on` is for data")
            writer = self._writer(request_id)
            return WriteResult(
                *writer.add_columns_from(*self._keyed(source, on, columns))
            )
        if (
            columns is not None
            or not isinstance(source, Mapping)
            or any(map(is_column, source.values()))
        ):
            raise InvalidInput(
                "to add columns from data, name its key with `on`. "
                "To give every row the same list, pass it in `params`"
            )
        expressions, params = as_expressions(source, params)
        return WriteResult(
            *self._writer(request_id, params).add_columns(expressions, generated)
        )

    def backfill(
        self,
        columns: Names,
        fn: _backfill.Function,
        inputs: Names,
        where: str | None = None,
        recompute: bool = False,
        *,
        type: _backfill.Types = None,
        batch_size: int | None = None,
        commit_rows: int | None = None,
        params: Params | None = None,
    ) -> WriteResult:
        """Fills columns from a function, in the rows that are not yet done.

        Those are new rows, and rows whose inputs were written since. It commits about
        every second, so after an exception, Ctrl-C or a kill the same call goes on.

        Args:
            columns: One column or several. Those that do not exist are added.
            fn: Takes a `RecordBatch` of the inputs, and returns an array of as many
                values; a two-dimensional one makes a vector column. For several columns
                it returns a dict or tuple of arrays. NULL is a result like any other.
            inputs: The only columns that are read.
            where: Leaves other rows pending.
            recompute: Fills the rows that are done, too.
            type: Of a new column, or of each by name. By default, the first result's.
            batch_size: The most rows in one call, 8,192 by default.
            commit_rows: Commits after this many rows at the latest.
        """
        names = as_names(columns)
        outputs, function = _backfill.outputs(names, type), _backfill.adapt(fn, names)
        request = _backfill.Request(
            outputs, as_names(inputs), where, recompute, batch_size, commit_rows
        )
        return WriteResult(*self._writer(None, params).backfill(request, function))

    def pending_rows(self, column: str) -> int | None:
        """How many rows a backfill has still to do, or None if the column has had none."""
        return self._pin().snapshot.pending_rows(column)

    def changes(
        self,
        after: Version | None = None,
        to: Version | None = None,
        columns: Names | None = None,
    ) -> Changes:
        """The inserts, deletes and updates of the versions after `after`, up to and with `to`.

        Each row has the `version`, the `change`, the `_rowid`, the `columns` that an update
        wrote, and the structs `old` and `new`. Maintenance is no change.

        Args:
            after: By default, the feed starts with the table's creation.
            to: By default, this handle's version.
            columns: Leaves out other columns, and updates of only those.
        """
        start = None if after is None else Pinned(self._db, self._name, after).version
        end = self.version if to is None else Pinned(self._db, self._name, to).version
        names = None if columns is None else as_names(columns)
        return Changes(self._db, self._handle().changes(start, end, names))

    def info(self, most_columns: int | None = None) -> str:
        """The picture that `tarsia info` prints: each column's layers, and where the bytes are."""
        return self._pin().snapshot.describe(most_columns)

    def drop_columns(
        self, names: Names, *, request_id: str | None = None
    ) -> WriteResult:
        """Drops columns. No data is rewritten."""
        return WriteResult(*self._writer(request_id).drop_columns(as_names(names)))

    def rename_column(
        self, name: str, new_name: str, *, request_id: str | None = None
    ) -> WriteResult:
        """Renames a column. No data is rewritten."""
        return WriteResult(*self._writer(request_id).rename_column(name, new_name))

    def history(self) -> pa.Table:
        """One row for each kept version: its time, operation, statement, columns, rows and bytes."""
        return to_arrow(self._handle().history())

    def files(self) -> pa.Table:
        """One row for each file of this version, with its path in the table's folder."""
        return to_arrow(self._pin().snapshot.files())

    def create_tag(
        self,
        name: str,
        version: Version | None = None,
        *,
        request_id: str | None = None,
    ) -> WriteResult:
        """Names a version, by default the latest. Vacuum keeps it."""
        at = None if version is None else as_version(version)
        return WriteResult(*self._writer(request_id).create_tag(name, at))

    def drop_tag(self, name: str, *, request_id: str | None = None) -> WriteResult:
        """Removes a tag."""
        return WriteResult(*self._writer(request_id).drop_tag(name))

    def restore(
        self,
        version: Version,
        columns: Names | None = None,
        where: str | None = None,
        *,
        params: Params | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Brings back a version, as a new one.

        With `columns`, it brings back only their values, in the rows that pass `where`.
        """
        names = as_names(columns)
        if columns is not None and not names:
            raise InvalidInput(
                "at least one column is needed; leave out `columns` to restore all"
            )
        writer = self._writer(request_id, params)
        return WriteResult(*writer.restore(as_version(version), names, where))

    def optimize(
        self,
        mode: Literal["auto", "columns", "full"] = "auto",
        where: str | None = None,
        *,
        params: Params | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Compacts the table, or the partitions that `where` chooses.

        `"auto"` does what is worth doing, `"columns"` only folds sidecars and moves no
        row, and `"full"` rewrites everything.
        """
        return WriteResult(*self._writer(request_id, params).optimize(mode, where))

    def vacuum(
        self, retain: timedelta = timedelta(days=7), dry_run: bool = False
    ) -> VacuumResult:
        """Gives up untagged versions superseded more than `retain` ago, and deletes their files."""
        if not isinstance(retain, timedelta) or retain < timedelta(0):
            raise InvalidInput(
                f"retain must be a timedelta that is not negative, not {retain!r}"
            )
        return VacuumResult(*self._writer(None).vacuum(retain, dry_run))

    def verify(self) -> Verification:
        """Checks every checksum and invariant of the kept versions. Damage is reported, not raised."""
        return Verification(*self._handle().verify())

    def _pin(self) -> Pinned:
        return self._pinned or Pinned(self._db, self._name, None)

    def _handle(self) -> _native.Table:
        return self._db._connection.table(self._name, None, None)

    def _writer(
        self, request_id: str | None, params: Params | None = None
    ) -> _native.Table:
        if self._pinned:
            raise InvalidInput(
                f"table {self._name!r} was opened at version {self._pinned.version}, "
                "which is read-only: open it without a version to write"
            )
        row = as_row(with_uuids(params, lambda: self.schema))
        return self._db._connection.table(self._name, request_id, row)

    def _keyed(
        self, data: Data, on: NameMap, columns: NameMap | None
    ) -> tuple[_native.Source, list[tuple[str, str]], list[tuple[str, str]] | None]:
        keys, values = as_pairs(on), None if columns is None else as_pairs(columns)
        return as_source(data, self._db._connection), keys, values

    def _open(self) -> _native.Reader:
        return self.scan()._open()

    def _read_schema(self) -> _native.Batches:
        return self._pin().snapshot.schema()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.info(NOTEBOOK_COLUMNS))}</pre>"

    def __repr__(self) -> str:
        at = f" at version {self._pinned.version}" if self._pinned else ""
        return f"<tarsia.Table {self._name!r}{at} in {self._db.location!r}>"
