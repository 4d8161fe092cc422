"""Turning the forms that an argument may take into the one that the native module takes."""

from __future__ import annotations

import enum
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from ._columns import REFUSALS, as_array
from .errors import InvalidInput

Names: TypeAlias = str | Iterable[str]
"""One name or several."""
NameMap: TypeAlias = str | Iterable[str] | Mapping[str, str]
"""Names that both sides share, or a mapping from the table's to the data's."""
Params: TypeAlias = Mapping[str, Any]
"""Values for `@name` parameters."""
Version: TypeAlias = int | str | datetime
"""A number, a tag or a time."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class Time(NamedTuple):
    micros: int


def as_version(version: Version) -> int | str | Time:
    if isinstance(version, datetime):
        return Time((version.astimezone() - _EPOCH) // timedelta(microseconds=1))
    if isinstance(version, str):
        return version
    if isinstance(version, bool) or not hasattr(version, "__index__") or version < 0:
        raise InvalidInput(
            f"a version is a number, a tag or a datetime, not {version!r}"
        )
    return int(version)


def as_names(names: Names | None) -> list[str]:
    if names is None:
        return []
    if isinstance(names, Mapping):
        raise InvalidInput(
            f"a name or a list of names is needed, not the mapping {names}"
        )
    return [names] if isinstance(names, str) else list(names)


def as_pairs(names: NameMap) -> list[tuple[str, str]]:
    if isinstance(names, Mapping):
        return list(names.items())
    return [(name, name) for name in as_names(names)]


def as_texts(options: Mapping[str, object] | None) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (options or {}).items()
    }


def as_indices(indices: Iterable[int]) -> list[int]:
    # Arrays convert themselves far faster than they iterate.
    convert = getattr(indices, "to_pylist", None) or getattr(indices, "tolist", None)
    listed: list[int] = convert() if convert else list(indices)
    if listed and isinstance(listed[0], bool):
        raise InvalidInput("take needs row indices, not a mask")
    if listed and min(listed) < 0:
        raise InvalidInput(f"there is no row {min(listed)}: indices start at 0")
    return listed


def as_expressions(
    values: Mapping[str, object], params: Params | None
) -> tuple[list[tuple[str, str]], Params]:
    """Text is SQL. Any other value becomes a parameter."""
    expressions: list[tuple[str, str]] = []
    bound = dict(params or {})
    for column, value in values.items():
        if not isinstance(value, str):
            name = f"_value{len(expressions)}"
            while name in bound:
                name += "_"
            bound[name] = _checked(value, f"the value for column {column!r}")[0]
            value = f"@{name}"
        expressions.append((column, value))
    if not expressions:
        raise InvalidInput("at least one column is needed")
    return expressions, bound


def with_uuids(
    values: Mapping[str, Any] | None,
    schema: Callable[[], pa.Schema],
    *,
    by_column: bool = False,
) -> Params:
    """A UUID is bound as text, unless the table, or the column that it is for, has the UUID type."""
    bound = dict(values or {})
    if names := [name for name in bound if isinstance(bound[name], uuid.UUID)]:
        columns = {field.name.lower() for field in schema() if field.type == pa.uuid()}
        for name in names:
            if name.lower() in columns if by_column else columns:
                bound[name] = pa.scalar(bound[name].bytes, pa.uuid())
    return bound


def as_row(params: Params | None) -> pa.RecordBatch | None:
    """Parameters cross as a batch of one row."""
    if not params:
        return None
    columns = [_checked(value, f"parameter {name!r}") for name, value in params.items()]
    return pa.RecordBatch.from_arrays(columns, names=list(params))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_column(value: object) -> bool:
    """Whether it is a list, or an array of NumPy, pandas, Polars or Arrow."""
    if isinstance(value, pa.Scalar):
        return False
    is_array = hasattr(value, "__array__") and getattr(value, "ndim", 1) > 0
    return is_array or isinstance(value, list | tuple | range)


def _checked(value: object, subject: str) -> pa.Array:
    try:
        return _one_value(value)
    except REFUSALS as error:
        raise InvalidInput(f"{subject} has no SQL type: {error}") from None


def _one_value(value: Any) -> pa.Array:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, pa.Scalar):
        return pa.repeat(value, 1)
    if is_column(value):
        items = as_array(value)
        return pa.ListArray.from_arrays([0, len(items)], items)
    if isinstance(value, uuid.UUID | os.PathLike):
        value = str(value)
    elif isinstance(value, set | frozenset):
        value = list(value)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        fits = 0 < value < 2**64
        return pa.array([value], pa.uint64() if fits else pa.decimal128(38, 0))
    return as_array([value])
