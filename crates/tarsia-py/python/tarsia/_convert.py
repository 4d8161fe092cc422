"""Arrow from what users hold, and pandas and Polars from Arrow.

pandas and Polars are optional. An object can be theirs only once they are imported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from . import _native
from ._columns import (
    REFUSALS,
    as_column,
    class_of,
    decoded,
    hides_extension,
    holds_objects,
)
from ._widening import CommonSchema
from .errors import InvalidInput

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Data: TypeAlias = Any
"""Arrow, pandas or Polars data, a dict of columns, or an iterable of any of these."""


def as_input(data: Data) -> _native.Input:
    """Rows for a write. Those in memory can be written again after a conflict."""
    whole = _in_memory(data)
    if whole is not None:
        return _native.Input(whole)
    if isinstance(data, list | tuple):
        parts = [_part(part) for part in data]
        if parts and all(part.schema == parts[0].schema for part in parts):
            return _native.Input(pa.concat_tables(map(pa.table, parts)))
        data = parts
    return _native.Input(*_stream(data))


def as_source(data: Data, connection: _native.Connection) -> _native.Source:
    """Rows that can be read again. A stream too large for the memory limit goes to disk."""
    whole = _in_memory(data)
    if whole is not None:
        return _native.Source(whole)
    part, rest = _stream(data)
    if part is None:
        raise InvalidInput("the data has no batch, and so no columns")
    spool, common = connection.spool(), CommonSchema(part.schema)
    # The batches of one Arrow stream cannot differ.
    may_differ = not hasattr(data, "__arrow_c_stream__")
    while part is not None:
        if may_differ:
            common.add(part)
        spool.push(part)
        part = next(rest, None)
    return spool.finish(without_rows(common.exact()))


def without_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def _in_memory(data: Data) -> pa.Table | pa.RecordBatch | None:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _decoded(data)
    if isinstance(data, pa.Schema):
        return _decoded(without_rows(data))
    if _is(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if _is(data, "polars", "LazyFrame"):
        data = data.collect()
    if _is(data, "polars", "DataFrame"):
        if any(kind.is_object() for kind in data.dtypes):
            return _from_columns(data.to_dict())  # Refuses the column by name.
        # Its own stream has string views, which many readers of the table would lack kernels for.
        return _wide_keys(data.to_arrow())
    if isinstance(data, Mapping):
        return _from_columns(data)
    return None


def _stream(data: Data) -> tuple[Any, Iterator[Any]]:
    """What shows the schema, and the rest."""
    if hasattr(data, "to_reader"):
        data = data.to_reader()
    elif hasattr(data, "scanner"):
        data = data.scanner().to_reader()
    elif hasattr(data, "to_batches"):
        data = data.to_batches()
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(
        data, pa.RecordBatchReader
    ):
        try:
            data = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid:
            raise _not_rows(data) from None
    if isinstance(data, pa.RecordBatchReader):
        batches = iter(data)
        if any(map(hides_extension, data.schema.types)):
            batches = map(_decoded, batches)
        return next(batches, _decoded(without_rows(data.schema))), batches
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise _not_rows(data)
    parts = map(_part, data)
    return next(parts, None), parts


def _part(data: Data) -> pa.Table | pa.RecordBatch:
    whole = _in_memory(data)
    if whole is not None:
        return whole
    if hasattr(data, "__arrow_c_stream__"):
        return _decoded(pa.table(data))
    if hasattr(data, "__arrow_c_array__"):
        return _decoded(pa.record_batch(data))
    raise _not_rows(data)


def _not_rows(data: object) -> InvalidInput:
    return InvalidInput(
        "the data must be Arrow, pandas or Polars rows, a dict of columns, or an "
        f"iterable of those, not {type(data).__name__}"
    )


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, class_of(module, name))


def _from_columns(columns: Mapping[str, Any]) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        # A dict would give its keys, and a set an order that other columns do not share.
        odd = isinstance(values, str | bytes | Mapping | set | frozenset)
        if odd or not isinstance(values, Iterable):
            raise InvalidInput(
                f"column {name!r} needs a sequence of values, not {type(values).__name__}. "
                "For a list of rows, use pyarrow.Table.from_pylist"
            )
        arrays[name] = _column(name, values)
    try:
        return pa.table(arrays)
    except pa.ArrowException as error:
        raise InvalidInput(str(error)) from None


def _column(name: object, values: Any) -> pa.Array | pa.ChunkedArray:
    try:
        return as_column(values)
    except REFUSALS as error:
        raise InvalidInput(f"column {name!r}: {error}") from None


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    import pandas as pd

    def is_a_column_too(name: object) -> bool:
        return name in frame.columns and frame.index.get_level_values(
            name
        ).array.equals(frame[name].array)

    levels = [
        name
        for name in frame.index.names
        if name is not None and not is_a_column_too(name)
    ]
    try:
        flat = frame.reset_index(level=levels) if levels else frame.copy(deep=False)
        for index, (name, values) in enumerate(flat.items()):
            if holds_objects(values):
                column = pd.arrays.ArrowExtensionArray(_column(name, values))
                flat.isetitem(index, column)
        return _wide_keys(_decoded(pa.Table.from_pandas(flat, preserve_index=False)))
    except REFUSALS as error:
        raise InvalidInput(": ".join(map(str, reversed(error.args)))) from None


def _decoded(rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    for index, kind in enumerate(rows.schema.types):
        if hides_extension(kind):
            field = rows.field(index).with_type(kind.value_type)
            rows = rows.set_column(index, field, decoded(rows.column(index)))
    return rows


def _wide_keys(table: pa.Table) -> pa.Table:
    """Keys that just fit one batch's categories would not fit those of the next as well."""
    for index, kind in enumerate(table.schema.types):
        if isinstance(kind, pa.DictionaryType) and kind.index_type != pa.int32():
            wide = pa.dictionary(pa.int32(), kind.value_type)
            field = pa.field(table.field(index).name, wide, table.field(index).nullable)
            table = table.set_column(index, field, table.column(index).cast(wide))
    return table


def to_arrow(batches: _native.Batches) -> pa.Table:
    return pa.RecordBatchReader.from_stream(batches).read_all()


def to_pandas(table: pa.Table, **options: Any) -> pd.DataFrame:
    import pandas as pd

    # pyarrow makes floats of integers with NULLs, which rounds large keys.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    chosen = options.keys() & {"types_mapper", "integer_object_nulls"}
    exact = {
        index: column.to_pandas(types_mapper=nullable.get).array
        for index, column in enumerate(table.columns)
        if not chosen and column.null_count and column.type in nullable
    }
    frame = _wide_keys(table).to_pandas(**options)
    for index, values in exact.items():
        frame.isetitem(index, values)
    return frame


def to_polars(table: pa.Table) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(table)


def to_numpy(values: pa.Array) -> Any:
    if pa.types.is_fixed_size_list(values.type) and not values.null_count:
        items = to_numpy(values.flatten())
        return items.reshape(len(values), values.type.list_size, *items.shape[1:])
    return values.to_numpy(zero_copy_only=False)
