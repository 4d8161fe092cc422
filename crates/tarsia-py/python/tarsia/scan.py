"""Reading one version of a table."""

from __future__ import annotations

import pyarrow as pa

from . import _native
from ._arguments import Names, Params, as_names, as_row
from ._pinned import Pinned
from ._process import PerProcess
from .errors import InvalidInput
from .results import Rows


class Scan(Rows):
    """A read of the version at which it was made. See `Table.scan`.

    It can be pickled, and used in a forked process.
    """

    def __init__(
        self,
        source: Pinned,
        columns: Names | None = None,
        filter: str | None = None,
        params: Params | None = None,
        batch_size: int | None = None,
        limit: int | None = None,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InvalidInput(f"the batch size must be at least 1, not {batch_size}")
        if limit is not None and limit < 0:
            raise InvalidInput(f"the limit must be at least 0, not {limit}")
        if seed is not None and not 0 <= seed < 1 << 64:
            raise InvalidInput(f"the seed must be from 0 to 2**64 - 1, not {seed}")
        if shard is not None and not (len(shard) == 2 and 0 <= shard[0] < shard[1]):
            raise InvalidInput(f"a shard is (rank, n) with 0 <= rank < n, not {shard}")
        self._db = source.db
        self._source = source
        self._seed = seed
        self._shard = None if shard is None else (shard[0], shard[1])
        self._columns = None if columns is None else as_names(columns)
        self._filter = filter
        self._params: pa.RecordBatch | None = as_row(params)
        self._batch_size = batch_size
        self._limit = limit
        self._planned = PerProcess[_native.Scan]()
        self._plan()

    @property
    def version(self) -> int:
        """The version that it reads."""
        return self._source.version

    def count_rows(self) -> int:
        """Counts the rows, reading only the filter's columns."""
        return self._plan().count()

    def _plan(self) -> _native.Scan:
        return self._planned.get(self._replan)

    def _replan(self) -> _native.Scan:
        scan = self._source.snapshot.scan(
            self._columns, self._filter, self._params, self._batch_size, self._limit
        )
        if self._seed is None and self._shard is None:
            return scan
        return scan.mixed(self._seed, self._shard)

    def _open(self) -> _native.Reader:
        return self._plan().open()

    def _read_schema(self) -> _native.Batches:
        return self._plan().schema()

    def __repr__(self) -> str:
        return f"<tarsia.Scan of {self._source.name!r} at version {self.version}>"
