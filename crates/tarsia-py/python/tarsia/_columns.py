"""An Arrow column from an array or a list, without the changes that `pyarrow.array` makes silently.

NumPy, pandas and Polars are optional. An object can be theirs only once they are imported.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa

REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)
"""What a conversion raises for values that it cannot keep."""

# For NumPy's dates ("M") and durations ("m"), the unit of Arrow's that holds each other one.
_UNITS = {
    "M": {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"},
    "m": {"W": "s", "D": "s", "h": "s", "m": "s"},
}
_MISSING = {"NAType", "NaTType"}
_ODD = _MISSING | {"datetime64", "timedelta64"}


def class_of(module: str, name: str) -> Any:
    """For `isinstance`. It matches nothing until the module is imported."""
    return getattr(sys.modules.get(module), name, ())


def as_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """A two-dimensional array makes a column of vectors."""
    if isinstance(values, class_of("polars", "Series")) and values.dtype.is_object():
        # Polars would export their addresses.
        raise TypeError("Polars' Object type has no Arrow form: pass a list instead")
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _converted(values)
    return decoded(values)


def as_array(values: Any) -> pa.Array:
    column = as_column(values)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def hides_extension(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and isinstance(
        kind.value_type, pa.BaseExtensionType
    )


def decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A dictionary's values have no field to carry their extension type to the engine."""
    if not hides_extension(column.type):
        return column
    if isinstance(column, pa.Array):
        return column.dictionary_decode()
    return pa.chunked_array(map(decoded, column.chunks), column.type.value_type)


def _converted(values: Any) -> pa.Array | pa.ChunkedArray:
    if not isinstance(values, Sequence) and getattr(values, "ndim", 1) == 2:
        import numpy as np

        matrix = np.asanyarray(values)
        items = as_array(np.ravel(matrix))
        return pa.FixedSizeListArray.from_arrays(items, matrix.shape[1])
    if holds_objects(values):
        if hasattr(values, "isna"):
            return _from_objects(values.to_numpy(na_value=None).tolist(), True)
        return _from_objects(values.tolist())
    if isinstance(values, class_of("numpy", "ndarray")):
        return pa.array(_in_arrow_units(values))
    protocols = ("__array__", "__arrow_array__", "__arrow_c_array__")
    if any(hasattr(values, protocol) for protocol in protocols):
        return pa.array(values)
    return _from_objects(values if isinstance(values, list) else list(values))


def holds_objects(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, class_of("numpy", "dtype")) and dtype.kind == "O"


def _in_arrow_units(values: Any) -> Any:
    """pyarrow refuses some of NumPy's units, and ignores the multiple in one like `10s`."""
    kind = values.dtype.kind
    if kind not in _UNITS:
        return values
    import numpy as np

    unit, _ = np.datetime_data(values.dtype)
    return values.astype(f"{kind}8[{_UNITS[kind].get(unit, unit)}]", copy=False)


def _from_objects(
    values: Sequence[Any], nan_is_null: bool = False
) -> pa.Array | pa.ChunkedArray:
    """Takes lists and dicts apart, so that what they hold gets the same care."""
    masked, ndarray = class_of("numpy.ma", "MaskedArray"), class_of("numpy", "ndarray")
    kinds = set(map(type, values))
    if any(kind.__name__ in _ODD or issubclass(kind, masked) for kind in kinds):
        values = list(map(_plain, values))
        kinds = set(map(type, values))
    kinds.discard(NoneType)

    def all_are(*classes: Any) -> bool:
        return bool(kinds) and all(issubclass(kind, classes) for kind in kinds)

    def inner(held: list[Any]) -> pa.Array:
        return as_array(_from_objects(held, nan_is_null))

    def nulls() -> pa.Array:
        return pa.array([value is None for value in values])

    if all_are(dict) and (names := list(dict.fromkeys(_items(values)))):
        fields = [
            inner([row.get(name) if row else None for row in values]) for name in names
        ]
        return pa.StructArray.from_arrays(fields, names, mask=nulls())
    is_typed = all_are(ndarray) and not any(
        row is not None and row.dtype.hasobject for row in values
    )
    if all_are(list, tuple, set, ndarray) and not is_typed:
        sizes = (0 if value is None else len(value) for value in values)
        offsets = pa.array(accumulate(sizes, initial=0), pa.int32())
        items = inner(list(_items(values)))
        return pa.ListArray.from_arrays(offsets, items, mask=nulls())
    if date in kinds and any(issubclass(kind, datetime) for kind in kinds):
        raise TypeError("dates are mixed with datetimes")
    if int in kinds and any(
        issubclass(kind, date | time | timedelta) for kind in kinds
    ):
        raise TypeError("numbers are mixed with dates or times")

    array = pa.array(values, from_pandas=nan_is_null)
    # pyarrow takes pandas' scalars for the standard library's, which end at microseconds.
    if class_of("pandas", "Timestamp") in kinds and _any_has(values, "nanosecond"):
        exact = pa.timestamp("ns", array.type.tz)
    elif class_of("pandas", "Timedelta") in kinds and _any_has(values, "nanoseconds"):
        exact = pa.duration("ns")
    else:
        return array
    return pa.array(values, exact, from_pandas=nan_is_null)


def _items(values: Iterable[Any]) -> Iterable[Any]:
    return chain.from_iterable(value for value in values if value is not None)


def _any_has(values: Iterable[Any], part: str) -> bool:
    return any(getattr(value, part, 0) for value in values)


def _plain(value: Any) -> Any:
    """One of NumPy's or pandas' values, in a form that pyarrow reads rightly in a list."""
    name = type(value).__name__
    if isinstance(value, class_of("numpy.ma", "MaskedArray")):
        return list(value) if value.ndim else value.tolist()
    if name not in _ODD:
        return value
    if name in _MISSING or str(value) == "NaT":
        return None
    value = _in_arrow_units(value)
    # It reads days only from an array.
    return pa.array(value.reshape(1))[0] if value.dtype == "M8[D]" else value
