"""One schema for batches whose types differ, in which no number is rounded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import pyarrow as pa

from .errors import InvalidInput

_Path: TypeAlias = tuple[str, ...]

# The binary digits that a float of each width holds.
_DIGITS = {16: 11, 32: 24, 64: 53}


class CommonSchema:
    """Batches pass by once, so it notes what each would need if a later one had another type."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._digits: dict[_Path, int] = {}
        self._fractional: set[_Path] = set()

    def add(self, rows: pa.Table | pa.RecordBatch) -> None:
        if rows.schema != self._schema:
            self._widen(rows.schema)
        for path, values in _leaves(rows):
            self._digits[path] = max(_digits(values), self._digits.get(path, 0))
            if path not in self._fractional and not _is_whole(values):
                self._fractional.add(path)

    def exact(self) -> pa.Schema:
        """Floats take in other numbers if they can. Otherwise whole ones become integers."""
        schema = self._schema
        for path, values in _leaves(pa.Table.from_batches([], schema)):
            kind, digits = values.type, self._digits.get(path, 0)
            if not pa.types.is_floating(kind) or digits <= _DIGITS[kind.bit_width]:
                continue
            if len(path) > 1 or path in self._fractional:
                raise InvalidInput(
                    f"column {path[0]!r} has floats in some batches, and in others "
                    "numbers that a float would round: give it one type in all"
                )
            index = schema.get_field_index(path[0])
            whole = pa.int64() if digits < 64 else pa.uint64()
            schema = schema.set(index, schema.field(index).with_type(whole))
        return schema

    def _widen(self, other: pa.Schema) -> None:
        if odd := set(self._schema.names) ^ set(other.names):
            raise InvalidInput(f"only some batches have the column {min(odd)!r}")
        try:
            both = [self._schema, other]
            self._schema = pa.unify_schemas(both, promote_options="permissive")
        except pa.ArrowException as error:
            raise InvalidInput(f"the batches differ: {error}") from None


def _leaves(rows: pa.Table | pa.RecordBatch) -> Iterator[tuple[_Path, pa.Array]]:
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        for chunk in getattr(column, "chunks", [column]) or [pa.nulls(0, column.type)]:
            yield from _flatten((name,), chunk)


def _flatten(path: _Path, values: pa.Array) -> Iterator[tuple[_Path, pa.Array]]:
    if isinstance(values, pa.StructArray):
        for field, child in zip(values.type, values.flatten(), strict=True):
            yield from _flatten((*path, field.name), child)
    elif isinstance(values, pa.MapArray):
        yield from _flatten((*path, "key"), values.keys)
        yield from _flatten((*path, "value"), values.items)
    elif isinstance(values, pa.DictionaryArray):
        yield from _flatten((*path, ""), values.dictionary)
    elif hasattr(values, "flatten"):
        yield from _flatten((*path, ""), values.flatten())
    else:
        yield path, values


def _digits(values: pa.Array) -> int:
    """The binary digits that a float needs to tell these values apart."""
    import pyarrow.compute as pc

    if pa.types.is_decimal(values.type):
        return int(2 * 10**values.type.precision).bit_length()
    if not pa.types.is_integer(values.type):
        return 0
    ends = pc.min_max(values).as_py()
    return max(ends["max"] or 0, ~(ends["min"] or 0)).bit_length()


def _is_whole(values: pa.Array) -> bool:
    if not pa.types.is_floating(values.type):
        return not pa.types.is_decimal(values.type)
    try:
        values.cast(pa.int64())
    except pa.ArrowException:
        return False
    return True
