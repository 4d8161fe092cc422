"""The jobs: what each asks of a system, the right answer, and the goal."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .expressions import Arithmetic, Between
from .shapes import MIXED, SEED, WIDE_COLUMNS, Shape, wide_table
from .systems.base import System, Unsupported

APPENDED_ROWS = 100
TAKEN_ROWS = 1_000
SCATTERED_UPDATES = 20


@dataclass
class Inputs:
    """The data of one shape."""

    shape: Shape
    file: Path
    appends: int

    @cached_property
    def data(self) -> pa.Table:
        """The table, mapped: for expected values, never for timed calls."""
        return pa.ipc.open_file(pa.memory_map(str(self.file))).read_all()

    def in_memory(self) -> pa.Table:
        with pa.OSFile(str(self.file)) as file:
            return pa.ipc.open_file(file).read_all()

    def sample(self, rows: int) -> np.ndarray:
        """Distinct positions, in random order."""
        total = self.data.num_rows
        return np.random.default_rng(SEED).choice(total, min(rows, total), False)

    def one_percent(self, nth: int = 0) -> Between:
        return self.shape.one_percent(self.data, nth)


@dataclass(frozen=True)
class Trial:
    """The arguments of a job's operation, and what must come of it."""

    arguments: tuple[Any, ...]
    # What a read returns, or what these columns hold after a write; in id order.
    expected: Callable[[], pa.Table]
    # The size of the values that a sparse update sets.
    value_bytes: int | None = None


class Start(Enum):
    """The table on which a job's preparation, or else the job, starts."""

    NOTHING = auto()
    LOADED = auto()


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    # The method of `System` that is timed.
    operation: str
    trial: Callable[[Inputs], Trial]
    # How many times faster than the fastest peer Tarsia should be.
    goal: float
    start: Start = Start.LOADED
    prepare: Callable[[System, Path, Inputs], None] | None = None
    applies: Callable[[Shape], bool] = lambda _: True
    # Further goals: bytes against the smallest peer's, and time against others'.
    max_size: float | None = None
    max_of_clean_scan: float | None = None
    ahead_of_duckdb: bool = False

    @property
    def writes(self) -> bool:
        return self.operation not in ("scan", "take")


def _replace(table: pa.Table, column: str, values: Any) -> pa.Table:
    return table.set_column(table.schema.get_field_index(column), column, values)


def _updated(table: pa.Table, column: str, where: Between) -> pa.Table:
    values = _increment(column).evaluate(table)
    merged = pc.if_else(where.evaluate(table), values, table[column])
    return _replace(table, column, merged)


def _increment(column: str) -> Arithmetic:
    return Arithmetic(column, "+", 1)


def _witnesses(inputs: Inputs, table: pa.Table) -> pa.Table:
    """The column that updates set, and one that they must leave alone."""
    return table.select(["id", inputs.shape.target, inputs.shape.operands[0]])


def _value_bytes(inputs: Inputs, rows: int) -> int:
    return rows * int(inputs.data[inputs.shape.target].type.byte_width)


def _load(inputs: Inputs) -> Trial:
    # The job that scans all columns checks the rest.
    return Trial(
        (inputs.in_memory(),), lambda: inputs.data.select(inputs.shape.scanned)
    )


def _add_column(inputs: Inputs) -> Trial:
    value = Arithmetic(inputs.shape.operands[0], "+", inputs.shape.operands[1])
    kept = _witnesses(inputs, inputs.data)
    return Trial(
        ("added", inputs.data[value.left].type, value),
        lambda: kept.append_column("added", value.evaluate(inputs.data)),
    )


def _recompute(inputs: Inputs) -> Trial:
    target = inputs.shape.target
    value = Arithmetic(inputs.shape.operands[0], "*", inputs.shape.operands[1])
    kept = _witnesses(inputs, inputs.data)
    return Trial(
        (target, value), lambda: _replace(kept, target, value.evaluate(inputs.data))
    )


def _update(inputs: Inputs, where: Between) -> Trial:
    target = inputs.shape.target
    return Trial(
        (target, _increment(target), where),
        lambda: _witnesses(inputs, _updated(inputs.data, target, where)),
        _value_bytes(inputs, pc.sum(where.evaluate(inputs.data)).as_py()),
    )


def _update_scattered(inputs: Inputs) -> Trial:
    return _update(inputs, inputs.one_percent())


def _update_one(inputs: Inputs) -> Trial:
    # A null would stay null, and hide an update that did nothing.
    keys = pc.indices_nonzero(inputs.data[inputs.shape.target].is_valid())
    key = keys[len(keys) // 3].as_py()
    return _update(inputs, Between("id", key, key))


def _update_from(inputs: Inputs, percent: int) -> Trial:
    target, total = inputs.shape.target, inputs.data.num_rows
    keys = inputs.sample(total * percent // 100)
    old = inputs.data[target]
    new = np.random.default_rng(SEED + 1).standard_normal(len(keys))
    source = pa.table({"id": keys, target: pa.array(new).cast(old.type)})

    def expected() -> pa.Table:
        picks = np.arange(total)
        picks[keys] = total + np.arange(len(keys))
        values = pa.chunked_array(old.chunks + source[target].chunks).take(picks)
        return _replace(_witnesses(inputs, inputs.data), target, values)

    sparse = percent < 100
    return Trial(
        (source,), expected, _value_bytes(inputs, len(keys)) if sparse else None
    )


def _scan(inputs: Inputs, columns: list[str]) -> Trial:
    return Trial((columns, None), lambda: inputs.data.select(columns))


def _scan_ten(inputs: Inputs) -> Trial:
    return _scan(inputs, inputs.shape.scanned)


def _scan_all(inputs: Inputs) -> Trial:
    return _scan(inputs, inputs.data.column_names)


def _scan_vector(inputs: Inputs) -> Trial:
    assert inputs.shape.vector is not None
    return _scan(inputs, [inputs.shape.vector])


def _scattered_updates(inputs: Inputs, spread: bool) -> list[tuple[str, Between]]:
    columns = [inputs.shape.target]
    if spread:
        columns = [
            field.name
            for field in inputs.data.select(inputs.shape.scanned).drop("id").schema
            if pa.types.is_floating(field.type) or pa.types.is_integer(field.type)
        ]
    return [
        (columns[nth % len(columns)], inputs.one_percent(nth))
        for nth in range(SCATTERED_UPDATES)
    ]


def _apply_updates(system: System, path: Path, inputs: Inputs, spread: bool) -> None:
    if system.rewrites_rows:
        raise Unsupported("skipped: each of the 20 updates would rewrite whole rows")
    for column, where in _scattered_updates(inputs, spread):
        system.update(path, column, _increment(column), where)
        system.release()


def _scan_updated(inputs: Inputs, spread: bool) -> Trial:
    def expected() -> pa.Table:
        table = inputs.data
        for column, where in _scattered_updates(inputs, spread):
            table = _updated(table, column, where)
        return table.select(inputs.shape.scanned)

    return Trial((inputs.shape.scanned, None), expected)


def _filter(inputs: Inputs) -> Trial:
    columns, where = inputs.shape.scanned, inputs.one_percent()
    return Trial(
        (columns, where),
        lambda: inputs.data.select(columns).filter(where.evaluate(inputs.data)),
    )


def _take(inputs: Inputs) -> Trial:
    columns, positions = inputs.shape.scanned, inputs.sample(TAKEN_ROWS)
    return Trial(
        (columns, positions.tolist()),
        lambda: inputs.data.select(columns).take(np.sort(positions)),
    )


def _small_tables(inputs: Inputs) -> list[pa.Table]:
    """The table's first rows, then each append. They own their buffers."""
    count = inputs.appends + 1
    rows = min(APPENDED_ROWS, inputs.data.num_rows // count)
    narrow = inputs.data.select(inputs.shape.scanned)
    return [narrow.slice(n * rows, rows).take(np.arange(rows)) for n in range(count)]


def _create_small(system: System, path: Path, inputs: Inputs) -> None:
    system.load(path, _small_tables(inputs)[0])


def _append(inputs: Inputs) -> Trial:
    tables = _small_tables(inputs)
    return Trial((tables[1:],), lambda: pa.concat_tables(tables))


def _create_wide(system: System, path: Path, inputs: Inputs) -> None:
    system.load(path, wide_table(inputs.data.num_rows))


def _scan_wide(inputs: Inputs) -> Trial:
    step = WIDE_COLUMNS // 4
    expected = wide_table(inputs.data.num_rows, range(step - 1, WIDE_COLUMNS, step))
    return Trial((expected.column_names, None), lambda: expected)


def _scan_after_updates(name: str, title: str, spread: bool) -> Job:
    return Job(
        name,
        f"scan 10 columns after 20 scattered 1% updates, {title}",
        "scan",
        partial(_scan_updated, spread=spread),
        goal=2,
        prepare=partial(_apply_updates, spread=spread),
        max_of_clean_scan=1.2,
    )


LOAD = Job("load", "load from Arrow", "load", _load, 2, Start.NOTHING, max_size=1.1)
SCAN = Job("scan", "scan 10 columns", "scan", _scan_ten, goal=2)
_JOBS = [
    LOAD,
    Job("add-column", "add a column from an expression", "add_column", _add_column, 2),
    Job("recompute", "recompute a whole column", "recompute", _recompute, goal=2),
    Job(
        "update-scattered",
        "update a scattered 1% by predicate",
        "update",
        _update_scattered,
        goal=5,
        ahead_of_duckdb=True,
    ),
    Job("update-one", "update one row by key", "update", _update_one, goal=10),
    Job(
        "update-keyed",
        "update 1% from a keyed source",
        "update_from",
        partial(_update_from, percent=1),
        goal=5,
    ),
    Job(
        "update-shuffled",
        "update all rows from a shuffled source",
        "update_from",
        partial(_update_from, percent=100),
        goal=3,
    ),
    SCAN,
    _scan_after_updates("scan-updated-one", "all on one column", spread=False),
    _scan_after_updates("scan-updated-spread", "spread over columns", spread=True),
    Job("scan-all", "scan all columns", "scan", _scan_all, goal=2),
    Job(
        "scan-vector",
        "scan the vector column",
        "scan",
        _scan_vector,
        goal=2,
        applies=lambda shape: shape.vector is not None,
    ),
    Job("filter", "filter to 1%, return 10 columns", "scan", _filter, goal=2),
    Job("take", "take 1,000 random rows, 10 columns", "take", _take, goal=2),
    Job(
        "append",
        "{appends} small appends",
        "append",
        _append,
        goal=2,
        start=Start.NOTHING,
        prepare=_create_small,
    ),
    Job(
        "wide",
        "open and read 5 of 5,000 columns",
        "scan",
        _scan_wide,
        goal=5,
        start=Start.NOTHING,
        prepare=_create_wide,
        # It has its own table, so once is enough.
        applies=lambda shape: shape is MIXED,
    ),
]
JOBS = {job.name: job for job in _JOBS}
