"""Tarsia on Ray: datasets in and out, and backfills on a pool of actors.

Install it with `pip install tarsia[ray]`. `db` is a path that every node can reach, a URL, or a
connection from `tarsia.connect`, whose storage options and memory limit the workers then get.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import pyarrow as pa
import ray
from ray.data import Dataset, Datasink, Datasource, ReadTask
from ray.data.block import Block, BlockAccessor, BlockMetadata

from . import _backfill, _native
from ._arguments import NameMap, Names, Params, Version, as_names
from ._convert import without_rows
from ._distributed import (
    Backfill,
    BackfillWorker,
    Job,
    Location,
    Reading,
    Split,
    Target,
    check_write_mode,
    columns_set,
)
from .errors import InvalidInput
from .results import WriteResult

__all__ = ["backfill", "read", "update", "write"]

_TASK_BYTES = 128 << 20
_TASK_RETRIES = 3


def read(
    db: Location,
    table: str,
    columns: Names | None = None,
    filter: str | None = None,
    version: Version | None = None,
    *,
    params: Params | None = None,
    **read_options: Any,
) -> Dataset:
    """One version of a table as a dataset: by default, the latest at the time of this call.

    Args:
        columns: By default, all. Name `_rowid` to `update` rows without a join.
        filter: SQL, which skips partitions and segments before any task starts.
        read_options: Those of `ray.data.read_datasource`, such as `override_num_blocks`.
    """
    target = Target(db, table)
    reading = Reading(target.scan(columns, filter, version, params))
    source = _Source(reading, target.key if version is None else None)
    dataset = ray.data.read_datasource(source, **read_options)
    if source.origin:
        dataset.context.set_config(source.origin, reading.version)
    return dataset


def write(
    dataset: Dataset,
    db: Location,
    table: str,
    mode: Literal["append", "create", "overwrite", "overwrite_partitions"] = "append",
    *,
    schema: pa.Schema | None = None,
    partition_by: Names | None = None,
    replace_schema: bool = False,
    read_version: int | None = None,
    request_id: str | None = None,
    task_bytes: int | None = _TASK_BYTES,
    **write_options: Any,
) -> WriteResult:
    """Writes a dataset as one version, or none if it fails. A missing table is created.

    Args:
        mode: `"create"` fails if the table exists, and `"overwrite_partitions"` replaces
            only the partitions that get rows.
        schema: The columns of a new table, or new ones for `replace_schema`. By default, the
            dataset's.
        partition_by: Of a new table. One that exists must be partitioned just so.
        replace_schema: Whether an overwrite replaces the columns too.
        read_version: An overwrite raises `Conflict` if the rows that it replaces were written
            after this version. By default it is the one that the dataset was read from.
        request_id: Of all writes to the table with one id, only the first commits.
        task_bytes: Blocks are gathered into tasks, and so files, of at least this size.
            With None, each block is a task.
        write_options: Those of `Dataset.write_datasink`, such as `concurrency`.
    """
    check_write_mode(mode)
    target = Target(db, table)
    job = Job.to_write(
        target,
        mode,
        lambda: _schema_of(dataset) if schema is None else schema,
        partition_by=partition_by,
        replace_schema=replace_schema,
        read_version=_version_read(dataset, target)
        if read_version is None
        else read_version,
        request_id=request_id,
    )
    return _run(job, dataset, task_bytes, write_options)


def update(
    dataset: Dataset,
    db: Location,
    table: str,
    on: NameMap = "_rowid",
    columns: NameMap | None = None,
    *,
    add_columns: bool = False,
    request_id: str | None = None,
    task_bytes: int | None = _TASK_BYTES,
    **write_options: Any,
) -> WriteResult:
    """Sets columns from the dataset's row with the same key, as one version.

    `on` and `columns` are those of `Table.update_from`, and the rest those of `write`. With
    `add_columns`, columns that the table lacks are added in the same version.
    """
    job = Job.to_update(
        Target(db, table),
        on,
        columns,
        add_columns=columns_set(_schema_of(dataset), on, columns)
        if add_columns
        else None,
        request_id=request_id,
    )
    return _run(job, dataset, task_bytes, write_options)


def backfill(
    db: Location,
    table: str,
    column: Names,
    fn: _backfill.Function | type,
    inputs: Names,
    where: str | None = None,
    recompute: bool = False,
    *,
    type: _backfill.Types = None,
    batch_size: int | None = None,
    commit_rows: int | None = None,
    params: Params | None = None,
    concurrency: int | None = None,
    fn_constructor_args: Iterable[Any] = (),
    fn_constructor_kwargs: Mapping[str, Any] | None = None,
    **actor_options: Any,
) -> WriteResult:
    """Does what `Table.backfill` does, on a pool of actors.

    It commits in batches, so after a failure the same call goes on with the rows that are
    left. An actor that dies is restarted, and its task runs again.

    Args:
        fn: A function, or a class whose instance is one. Each actor makes one instance, from
            `fn_constructor_args` and `fn_constructor_kwargs`.
        commit_rows: The most rows in one task.
        concurrency: The number of actors. By default, as many as the cluster can hold.
        actor_options: Those of `ray.remote`, such as `num_gpus`. `num_cpus` is 1 by default.
    """
    if (fn_constructor_args or fn_constructor_kwargs) and not inspect.isclass(fn):
        raise InvalidInput("constructor arguments need a class, and `fn` is not one")
    if concurrency is not None and concurrency < 1:
        raise InvalidInput(f"the concurrency must be at least 1, not {concurrency}")
    outputs = _backfill.outputs(as_names(column), type)
    spec = Backfill(
        Target(db, table),
        _backfill.Request(
            outputs, as_names(inputs), where, recompute, batch_size, commit_rows
        ),
        params,
        fn,
        tuple(fn_constructor_args),
        fn_constructor_kwargs or {},
    )
    options = {"num_cpus": 1, "max_restarts": -1, "max_task_retries": _TASK_RETRIES}
    options |= actor_options
    shared = ray.put(spec)
    workers = concurrency or _room_for(options)
    job = spec.coordinate(workers)
    job.tasks(0)
    if not job.is_done():
        actor = ray.remote(**options)(BackfillWorker)
        _drive(job, [actor.remote(shared) for _ in range(workers)])
    return WriteResult(*job.total())


def _drive(job: _native.BackfillJob, actors: list[Any]) -> None:
    # An actor gets work only once it has started, so that one without a place holds up nothing.
    busy = {actor.__ray_ready__.remote(): actor for actor in actors}
    idle: list[Any] = []
    try:
        while not job.is_done():
            ray.wait(list(busy))
            for done in ray.wait(list(busy), num_returns=len(busy), timeout=0)[0]:
                if isinstance(outcome := ray.get(done), bytes):
                    job.accept(outcome)
                idle.append(busy.pop(done))
            for task in job.tasks(len(idle)):
                actor = idle.pop()
                busy[actor.run.remote(task)] = actor
            job.commit_if_due()
    finally:
        for actor in actors:
            ray.kill(actor)
        job.commit()


def _room_for(options: Mapping[str, Any]) -> int:
    """How many actors with these options the cluster can hold."""
    named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    needs = {resource: options.get(option) for resource, option in named.items()}
    needs |= options.get("resources") or {}
    cluster = ray.cluster_resources()
    room = (cluster.get(name, 0) / need for name, need in needs.items() if need)
    return max(1, int(min(room, default=cluster.get("CPU", 1))))


class _Source(Datasource):
    def __init__(self, reading: Reading, origin: str | None) -> None:
        super().__init__()
        self._reading = reading
        self.origin, self.version = origin, reading.version

    def get_name(self) -> str:
        return "Tarsia"

    def estimate_inmemory_data_size(self) -> int:
        return self._reading.estimate()[1]

    def get_read_tasks(
        self,
        parallelism: int,
        per_task_row_limit: int | None = None,
        data_context: Any = None,
    ) -> list[ReadTask]:
        schema, (rows, size) = self._reading.schema, self._reading.estimate()
        return [
            ReadTask(
                functools.partial(_read_blocks, self._reading, split),
                BlockMetadata(
                    num_rows=split.rows if split.exact else None,
                    size_bytes=size * split.rows // max(rows, 1),
                    input_files=None,
                    exec_stats=None,
                ),
                schema,
                per_task_row_limit,
            )
            for split in self._reading.splits(parallelism) or [Split(0, 0, 0, True)]
        ]


def _read_blocks(reading: Reading, split: Split) -> Iterator[pa.Table]:
    blocks = (pa.Table.from_batches([batch]) for batch in reading.batches(split))
    # Ray learns the columns from a block, even if there are no rows.
    yield next(blocks, without_rows(reading.schema))
    yield from blocks


class _Sink(Datasink):
    def __init__(self, job: Job, task_bytes: int | None) -> None:
        self._job, self._task_bytes = job, task_bytes
        self.staged: list[bytes] = []

    def get_name(self) -> str:
        return "Tarsia"

    @property
    def min_bytes_per_write(self) -> int | None:
        return self._task_bytes

    def write(self, blocks: Iterable[Block], ctx: Any) -> bytes:
        return self._job.write(
            BlockAccessor.for_block(block).to_arrow() for block in blocks
        )

    def on_write_complete(self, write_result: Any) -> None:
        self.staged = write_result.write_returns


def _run(
    job: Job, dataset: Dataset, task_bytes: int | None, options: Mapping[str, Any]
) -> WriteResult:
    sink = _Sink(job, task_bytes)
    dataset.write_datasink(sink, **options)
    ready, parts = job.regroup(sink.staged)
    merge = ray.remote(Job.merge).options(**(options.get("ray_remote_args") or {}))
    return job.commit(ready + ray.get([merge.remote(job, part) for part in parts]))


def _schema_of(dataset: Dataset) -> pa.Schema:
    schema = dataset.schema()
    if schema is not None and not isinstance(schema.base_schema, pa.Schema):
        schema = dataset.map_batches(lambda rows: rows, batch_format="pyarrow").schema()
    if schema is None:
        raise InvalidInput(
            "the dataset has no rows to show its columns: give a `schema`"
        )
    return schema.base_schema


def _version_read(dataset: Dataset, target: Target) -> int | None:
    """The oldest version of the table that the dataset derives from.

    Its context outlasts `materialize`, but after a union or join only its plan knows both sides.
    """
    sources = [
        getattr(step, "datasource", None) for step in dataset._logical_plan.sources()
    ]
    versions = [
        s.version for s in sources if isinstance(s, _Source) and s.origin == target.key
    ]
    if (inherited := dataset.context.get_config(target.key)) is not None:
        versions.append(inherited)
    return min(versions, default=None)
