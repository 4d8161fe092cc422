"""Fitting a user's function to the engine's backfill."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from . import _native
from ._columns import REFUSALS, as_array
from ._convert import without_rows
from .errors import InvalidInput

Function: TypeAlias = Callable[[pa.RecordBatch], Any]
Types: TypeAlias = pa.DataType | Mapping[str, pa.DataType] | None


@dataclass(frozen=True, slots=True)
class Request:
    """What the native module reads."""

    outputs: pa.Table
    inputs: list[str]
    filter: str | None
    recompute: bool
    batch_size: int | None
    commit_rows: int | None

    def __post_init__(self) -> None:
        sizes = (self.batch_size, self.commit_rows)
        if any(rows is not None and rows < 1 for rows in sizes):
            raise InvalidInput("batch_size and commit_rows must be at least 1")


def outputs(names: list[str], types: Types) -> pa.Table:
    """The columns to fill, with the null type where none is given."""
    if not isinstance(types, Mapping):
        types = {} if types is None else dict.fromkeys(names, types)
    if unknown := types.keys() - set(names):
        raise InvalidInput(f"{min(unknown)!r} has a type, but is not being filled")
    fields = [(name, types.get(name, pa.null())) for name in names]
    return without_rows(pa.schema(fields))


def adapt(
    function: Function, names: list[str]
) -> Callable[[_native.Batches], pa.RecordBatch]:
    def call(rows: _native.Batches) -> pa.RecordBatch:
        batch = pa.RecordBatchReader.from_stream(rows).read_next_batch()
        results = _by_name(function(batch), names)
        arrays = [_array(name, results[name], batch.num_rows) for name in names]
        return pa.RecordBatch.from_arrays(arrays, names=names)

    return call


def _by_name(result: Any, names: list[str]) -> dict[str, Any]:
    given = getattr(result, "column_names", getattr(result, "columns", None))
    if isinstance(result, Mapping):
        given = result.keys()
    if given is not None:
        if sorted(given) != sorted(names):
            raise InvalidInput(f"the function gave {list(given)}, not {names}")
        return {name: result[name] for name in names}
    if len(names) == 1:
        return {names[0]: result}
    if not isinstance(result, tuple) or len(result) != len(names):
        raise InvalidInput(f"the function must give a dict or tuple of {names}")
    return dict(zip(names, result, strict=True))


def _array(name: str, values: Any, rows: int) -> pa.Array:
    subject = f"the function's result for column {name!r}"
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise InvalidInput(f"{subject} is {type(values).__name__}, not an array")
    try:
        array = as_array(values)
    except REFUSALS as error:
        raise InvalidInput(f"{subject} is not an array: {error}") from None
    if len(array) != rows:
        raise InvalidInput(f"{subject} has {len(array)} values for {rows} rows")
    return array
