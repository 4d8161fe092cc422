"""Tarsia on Apache Beam: transforms that read, write and update a table.

Install it with `pip install tarsia[beam]`. `db` is a path that every worker can reach, a URL, or a
connection from `tarsia.connect`, whose storage options and memory limit the workers then get.

Versions are chosen when the pipeline runs. Rows to write are dicts, named tuples or `beam.Row`s,
or else whole Arrow batches or tables, which are far faster.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, Final

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from ._arguments import NameMap, Names, Params, Version, as_names, as_pairs
from ._distributed import Job, Location, Reading, Split, Target
from ._elements import Buffer
from .errors import InvalidInput, NotFound, Unsupported

__all__ = ["Disposition", "ReadFromTarsia", "UpdateTarsia", "WriteToTarsia"]

_TASK_BYTES = 256 << 20

# For each pipeline, the table and the planned read of each ReadFromTarsia.
_reads: weakref.WeakKeyDictionary[Any, list[tuple[str, Any]]] = (
    weakref.WeakKeyDictionary()
)


class Disposition:
    """What `WriteToTarsia` does about the table. The values are those of `BigQueryDisposition`."""

    CREATE_IF_NEEDED: Final = "CREATE_IF_NEEDED"
    CREATE_NEVER: Final = "CREATE_NEVER"
    WRITE_APPEND: Final = "WRITE_APPEND"
    WRITE_EMPTY: Final = "WRITE_EMPTY"
    WRITE_TRUNCATE: Final = "WRITE_TRUNCATE"


_MODES = {
    Disposition.WRITE_APPEND: "append",
    Disposition.WRITE_EMPTY: "fill",
    Disposition.WRITE_TRUNCATE: "overwrite",
}


class ReadFromTarsia(beam.PTransform):
    """Reads one version of a table: by default, the latest when the pipeline starts.

    Args:
        columns: By default, all. Name `_rowid` to use `UpdateTarsia` without a join.
        filter: SQL, which skips partitions and segments before any is read.
        as_batches: Yields Arrow record batches, and not a dict for each row.
        splits: The most parts to read in parallel. By default, one to about a million rows.
    """

    def __init__(
        self,
        db: Location,
        table: str,
        columns: Names | None = None,
        filter: str | None = None,
        version: Version | None = None,
        *,
        params: Params | None = None,
        as_batches: bool = False,
        splits: int | None = None,
    ) -> None:
        super().__init__()
        self._target, self._version = Target(db, table), version
        self._scan = (
            None if columns is None else as_names(columns),
            filter,
            version,
            params,
        )
        self._as_batches, self._splits = as_batches, splits

    def expand(self, start: Any) -> Any:
        target, scan = self._target, self._scan
        reading = (
            start
            | beam.Impulse()
            | "Plan" >> beam.Map(lambda _: Reading(target.scan(*scan)))
        )
        if self._version is None:
            # A strong reference would keep the pipeline, which is the key, alive.
            _reads.setdefault(start.pipeline, []).append(
                (target.key, weakref.ref(reading))
            )
        return (
            reading
            | "Split" >> beam.FlatMap(Reading.splits, self._splits)
            | beam.Reshuffle()
            | "Read"
            >> beam.FlatMap(_read, beam.pvalue.AsSingleton(reading), self._as_batches)
        )


def _read(split: Split, reading: Reading, as_batches: bool) -> Iterator[Any]:
    for batch in reading.batches(split):
        yield from [batch] if as_batches else batch.to_pylist()


class WriteToTarsia(beam.PTransform):
    """Writes a bounded collection as one version, or none if it fails. Yields the `WriteResult`.

    `WRITE_TRUNCATE` raises `Conflict`, and changes nothing, if the table was written after the
    pipeline read it. `WRITE_EMPTY` fails if the table has rows.

    Args:
        schema: The columns of a new table. With `WRITE_TRUNCATE` they replace the table's, if
            their names or types differ.
        partition_by: Of a new table. One that exists must be partitioned just so.
        request_id: Of all writes to the table with one id, only the first commits.
    """

    def __init__(
        self,
        db: Location,
        table: str,
        schema: pa.Schema | None = None,
        create_disposition: str = Disposition.CREATE_IF_NEEDED,
        write_disposition: str = Disposition.WRITE_APPEND,
        *,
        partition_by: Names | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__()
        creations = (Disposition.CREATE_IF_NEEDED, Disposition.CREATE_NEVER)
        for given, known in (
            (create_disposition, creations),
            (write_disposition, _MODES),
        ):
            if given not in known:
                raise InvalidInput(
                    f"the disposition is one of {list(known)}, not {given!r}"
                )
        self._target, self._schema = Target(db, table), schema
        self._creates = create_disposition == Disposition.CREATE_IF_NEEDED
        self._mode, self._request_id = _MODES[write_disposition], request_id
        self._partition_by = None if partition_by is None else as_names(partition_by)

    def expand(self, rows: Any) -> Any:
        reads = [
            beam.pvalue.AsSingleton(reading())
            for key, reading in _reads.get(rows.pipeline, [])
            if key == self._target.key
        ]
        job = rows.pipeline | beam.Impulse() | "Plan" >> beam.Map(self._plan, *reads)
        return _commit(_stage(rows, job), job)

    def _plan(self, _: bytes, *reads: Any) -> Job:
        schema, replaces = self._schema, False
        try:
            columns = self._target.open().schema
        except NotFound as missing:
            if not self._creates:
                raise
            if schema is None:
                raise InvalidInput(
                    f"{missing}, and creating it needs a `schema`"
                ) from None
        else:
            if self._mode == "overwrite" and schema is not None:
                replaces = (schema.names, schema.types) != (
                    columns.names,
                    columns.types,
                )
        return Job.to_write(
            self._target,
            self._mode,
            lambda: schema,
            partition_by=self._partition_by,
            replace_schema=replaces,
            read_version=min((reading.version for reading in reads), default=None),
            request_id=self._request_id,
        )


class UpdateTarsia(beam.PTransform):
    """Sets columns from the element with the same key, as one version. Yields the `WriteResult`.

    It writes only those cells, and rows that others append meanwhile stay.

    Args:
        on: One key column, several, or `"_rowid"`, which needs no join.
        columns: By default, all of the elements' but the keys. Like `on`, it may map the
            table's names to the elements'.
        add_columns: Columns to add in the same version, unless the table has them.
        request_id: Of all writes to the table with one id, only the first commits.
    """

    def __init__(
        self,
        db: Location,
        table: str,
        on: NameMap = "_rowid",
        columns: NameMap | None = None,
        *,
        add_columns: pa.Schema | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__()
        self._target, self._on = Target(db, table), dict(as_pairs(on))
        self._columns = None if columns is None else dict(as_pairs(columns))
        self._add_columns, self._request_id = add_columns, request_id

    def expand(self, rows: Any) -> Any:
        job = rows.pipeline | beam.Impulse() | "Plan" >> beam.Map(self._plan)
        merged = (
            _stage(rows, job)
            | "Regroup" >> beam.FlatMap(_regroup, beam.pvalue.AsSingleton(job))
            | beam.Reshuffle()
            | "Merge" >> beam.Map(_merge, beam.pvalue.AsSingleton(job))
            | "Gather merges" >> beam.combiners.ToList()
        )
        return _commit(merged, job)

    def _plan(self, _: bytes) -> Job:
        return Job.to_update(
            self._target,
            self._on,
            self._columns,
            add_columns=self._add_columns,
            request_id=self._request_id,
        )


def _stage(rows: Any, job: Any) -> Any:
    """A runner keeps the output of one attempt of each bundle, and so one copy of its rows."""
    if not rows.is_bounded:
        raise Unsupported("a write is one version, so its collection must be bounded")
    return (
        rows
        | beam.WindowInto(GlobalWindows())
        | "Write" >> beam.ParDo(_Write(), beam.pvalue.AsSingleton(job))
        | "Gather" >> beam.combiners.ToList()
    )


def _commit(staged: Any, job: Any) -> Any:
    commit = beam.Map(
        lambda staged, job: job.commit(staged), beam.pvalue.AsSingleton(job)
    )
    return staged | "Commit" >> commit


def _regroup(staged: list[bytes], job: Job) -> list[tuple[bytes, bool]]:
    ready, parts = job.regroup(staged)
    return [(part, True) for part in ready] + [(part, False) for part in parts]


def _merge(marked: tuple[bytes, bool], job: Job) -> bytes:
    part, ready = marked
    return part if ready else job.merge(part)


class _Write(beam.DoFn):
    def start_bundle(self) -> None:
        self._held: tuple[Job, Buffer] | None = None

    def process(self, element: Any, job: Job) -> Iterator[bytes]:
        self._held = self._held or (job, Buffer(job.schema))
        self._held[1].add(element)
        if self._held[1].bytes >= _TASK_BYTES:
            yield from self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._flush())

    def _flush(self) -> list[bytes]:
        held, self._held = self._held, None
        return [held[0].write(parts) for parts in held[1].groups()] if held else []
