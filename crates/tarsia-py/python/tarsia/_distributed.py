"""What the Ray, Spark and Beam connectors share: the engine's plan, write and commit steps.

Every object here can be pickled, and its size does not depend on the table's.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import itertools
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import pyarrow as pa

from . import _backfill, _native
from ._arguments import NameMap, Names, Params, Version, as_names, as_pairs
from ._convert import without_rows
from ._process import PerProcess
from .database import Database
from .errors import InvalidInput, NotFound, Unsupported
from .results import Rows, WriteResult
from .scan import Scan
from .table import Table

Location: TypeAlias = str | os.PathLike[str] | Database
"""A path or URL, or else a connection, whose storage options and memory limit the workers get."""

_T = TypeVar("_T")

_SEGMENT_ROWS = 1 << 20
_GROUP_ROWS = 1 << 16
_FEWEST_SPLITS = 16
_WRITE_MODES = ("append", "create", "overwrite", "overwrite_partitions")


class _OncePerProcess(Generic[_T]):
    """A value that a process unpickles once for all its tasks, so that it reads the log once."""

    def __init__(self, value: _T, sent: tuple[str, bytes] | None = None) -> None:
        self.value = value
        self._sent = sent or (uuid.uuid4().hex, pickle.dumps(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._sent,)


@functools.lru_cache(maxsize=4)
def _received(sent: tuple[str, bytes]) -> _OncePerProcess[Any]:
    return _OncePerProcess(pickle.loads(sent[1]), sent)


class Target:
    """A table, which need not exist, and how to connect to it."""

    def __init__(self, db: Location, table: str) -> None:
        self._db = db if isinstance(db, Database) else Database(db)
        if self._db._connection.in_transaction():
            raise Unsupported("a job on many workers cannot join a transaction")
        self.name = table
        self._full_scan = self._db._connection.allows_full_scan()

    @property
    def key(self) -> str:
        """Equal for two targets that are the same table."""
        place = self._db.location.removeprefix("file://")
        place = place.rstrip("/") if "://" in place else os.path.realpath(place)
        digest = hashlib.sha256(f"{place}\0{self.name.lower()}".encode())
        return f"tarsia.{digest.hexdigest()[:16]}"

    def open(self) -> Table:
        """A handle on a connection of its own, which has no temporary tables or transaction."""
        db = copy.copy(self._db)
        if self._full_scan:
            db.sql("SET tarsia.allow_full_scan = true")
        return Table(db, self.name)

    def scan(
        self,
        columns: Names | None,
        filter: str | None,
        version: Version | None,
        params: Params | None = None,
    ) -> Scan:
        table = self.open()._db.table(self.name, version)
        return table.scan(columns, filter, params=params)


class Split(NamedTuple):
    """A range of row addresses."""

    start: int
    end: int
    rows: int
    """At most this many or, if `exact`, just this many."""
    exact: bool


class _Part(Rows):
    def __init__(self, scan: Scan, split: Split) -> None:
        self._scan = scan._plan().within(split.start, split.end)

    def _open(self) -> _native.Reader:
        return self._scan.open()


class Reading:
    """A scan of one version, which tasks read in splits."""

    def __init__(self, scan: Scan) -> None:
        self._scan = _OncePerProcess(scan)

    @property
    def version(self) -> int:
        return self._scan.value.version

    @property
    def schema(self) -> pa.Schema:
        return self._scan.value.schema

    def estimate(self) -> tuple[int, int]:
        """The most rows and stored bytes."""
        return self._scan.value._plan().estimate()

    def splits(self, count: int | None = None) -> list[Split]:
        """At most `count` splits. By default they are whole segments, about a million rows each."""
        least_rows = _GROUP_ROWS
        if count is None:
            count = max(_FEWEST_SPLITS, -(-self.estimate()[0] // _SEGMENT_ROWS))
            least_rows = _SEGMENT_ROWS
        elif count < 1:
            raise InvalidInput(f"a read takes at least one task, not {count}")
        splits = self._scan.value._plan().splits(count, least_rows)
        return [Split(*split) for split in splits]

    def batches(self, split: Split) -> Iterator[pa.RecordBatch]:
        yield from _Part(self._scan.value, split).to_batches()


@dataclass(frozen=True)
class Spec:
    """What the native module plans a job from. Schemas cross as tables without rows."""

    mode: str
    schema: pa.Table | None = None
    partition_by: list[str] = field(default_factory=list)
    add_columns: pa.Table | None = None
    keys: list[str] = field(default_factory=list)
    read_version: int | None = None
    request_id: str | None = None


class _Joined:
    """The native job of each process."""

    def __init__(self, target: Target, plan: bytes) -> None:
        self.target, self._plan = target, plan
        self._opened = PerProcess[_native.Job]()

    @property
    def job(self) -> _native.Job:
        return self._opened.get(
            lambda: _native.Job(self.target.open()._handle(), self._plan)
        )


class Job:
    """A write that tasks stage, and one commit makes a version of.

    The engine that runs the tasks must give `commit` the result of one attempt of each.
    """

    def __init__(
        self,
        target: Target,
        spec: Spec,
        keyed: tuple[dict[str, str], dict[str, str] | None] | None = None,
    ) -> None:
        plan = _native.Job.plan(target.open()._handle(), spec)
        self._joined = _OncePerProcess(_Joined(target, plan))
        self._keyed = keyed

    @classmethod
    def to_write(
        cls,
        target: Target,
        mode: str,
        schema: Callable[[], pa.Schema | None],
        *,
        partition_by: Names | None = None,
        replace_schema: bool = False,
        read_version: int | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Plans adding or replacing rows.

        Args:
            schema: Called only if the table is missing, or its columns are replaced.
            read_version: What an overwrite's rows were computed from.
        """
        if replace_schema and mode != "overwrite":
            raise InvalidInput("the columns can be replaced only along with every row")
        spec = Spec(
            "replace" if replace_schema else mode,
            partition_by=as_names(partition_by),
            read_version=read_version if mode.startswith("overwrite") else None,
            request_id=request_id,
        )
        table, exists = target.open()._handle(), True
        try:
            table.check_exists()
        except NotFound:
            exists = False
        if exists and partition_by is not None:
            table.check_partition_spec(spec.partition_by)
        if (replace_schema or not exists) and (columns := schema()) is not None:
            spec = replace(spec, schema=without_rows(columns))
        return cls(target, spec)

    @classmethod
    def to_update(
        cls,
        target: Target,
        on: NameMap,
        columns: NameMap | None = None,
        *,
        add_columns: pa.Schema | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Plans what `Table.update_from` does, after adding those columns that the table lacks."""
        keys = dict(as_pairs(on))
        values = None if columns is None else dict(as_pairs(columns))
        if not keys:
            raise InvalidInput("at least one key column is needed")
        added = None if add_columns is None else without_rows(add_columns)
        spec = Spec("update", add_columns=added, keys=list(keys), request_id=request_id)
        return cls(target, spec, (keys, values))

    @property
    def schema(self) -> pa.Schema:
        """The table's columns, as the commit will leave them."""
        return pa.schema(self._joined.value.job.schema())

    def write(self, data: Iterable[pa.RecordBatch | pa.Table]) -> bytes:
        """Runs a task, and returns what it staged."""
        parts = (part for part in data if part.num_rows)
        if (first := next(parts, None)) is None:
            return b""
        parts = (part for part in itertools.chain([first], parts))
        job, table = self._joined.value.job, self._joined.value.target.open()
        connection = table._db._connection
        job.begin(connection)
        try:
            if self._keyed:
                table.update_from(parts, *self._keyed)
            else:
                table.append(parts)
            return job.stage(connection)
        finally:
            if connection.in_transaction():
                table._db.sql("ROLLBACK")

    def regroup(self, staged: Iterable[bytes]) -> tuple[list[bytes], list[bytes]]:
        """What is ready to commit, and the parts that should go through `merge` first."""
        if not self._keyed:
            return list(staged), []
        ready, parts = self._joined.value.job.regroup(list(filter(None, staged)))
        return [ready], parts

    def merge(self, part: bytes) -> bytes:
        """Checks and folds the patches that several tasks left on the same segments."""
        return self._joined.value.job.merge(part)

    def commit(self, staged: Iterable[bytes]) -> WriteResult:
        """Makes the version. A second call returns the same one."""
        return WriteResult(*self._joined.value.job.commit(list(filter(None, staged))))


def columns_set(data: pa.Schema, on: NameMap, columns: NameMap | None) -> pa.Schema:
    """The columns that an update from such data sets, by the table's names."""
    fields = {field.name.lower(): field for field in data}
    if columns is None:
        keys = {own.lower() for _, own in as_pairs(on)}
        return pa.schema([field for own, field in fields.items() if own not in keys])
    pairs = [(name, own.lower()) for name, own in as_pairs(columns)]
    return pa.schema(
        [fields[own].with_name(name) for name, own in pairs if own in fields]
    )


def check_write_mode(mode: str) -> None:
    if mode not in _WRITE_MODES:
        raise InvalidInput(f"the mode is one of {_WRITE_MODES}, not {mode!r}")


@dataclass(frozen=True)
class Backfill:
    """The arguments of a backfill that workers share."""

    target: Target
    request: _backfill.Request
    params: Params | None
    fn: _backfill.Function | type
    constructor_args: tuple[Any, ...]
    constructor_kwargs: Mapping[str, Any]

    def coordinate(self, workers: int) -> _native.BackfillJob:
        return _native.BackfillJob(self._table(), self.request, workers)

    def _table(self) -> _native.Table:
        return self.target.open()._writer(None, self.params)


class BackfillWorker:
    """Runs a backfill's tasks. A class is instantiated when the first row reaches it."""

    def __init__(self, backfill: Backfill) -> None:
        self._backfill = backfill

    def run(self, task: bytes) -> bytes:
        return self._worker.run(task, lambda rows: self._function(rows))

    @functools.cached_property
    def _worker(self) -> _native.BackfillWorker:
        return _native.BackfillWorker(self._backfill._table(), self._backfill.request)

    @functools.cached_property
    def _function(self) -> Callable[[_native.Batches], pa.RecordBatch]:
        backfill, fn = self._backfill, self._backfill.fn
        if isinstance(fn, type):
            fn = fn(*backfill.constructor_args, **backfill.constructor_kwargs)
        return _backfill.adapt(fn, backfill.request.outputs.column_names)
