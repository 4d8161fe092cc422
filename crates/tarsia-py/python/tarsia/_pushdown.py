"""Turning another engine's filter into one of ours.

The result only has to pass every row that the original passes, because the original is
applied afterwards. So `None`, which passes all rows, is the answer to any doubt. Values
travel as parameters, never in the text.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import pyarrow as pa

from ._arguments import quoted
from ._pinned import Pinned
from .scan import Scan

_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_LONGEST_LIST = 1000


class Pushdown:
    """Builds the SQL of one filter, and collects its parameters."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._params: dict[str, pa.Scalar] = {}

    def scan(
        self,
        source: Pinned,
        columns: list[str] | None,
        condition: str | None,
        batch_size: int | None = None,
        limit: int | None = None,
    ) -> Scan:
        return Scan(source, columns, condition, self._params, batch_size, limit)

    @staticmethod
    def join(parts: Iterable[str | None], *, every: bool) -> str | None:
        """Holds if every part does, or else if any does."""
        parts = list(parts)
        known = [f"({part})" for part in parts if part]
        if not known or (not every and len(known) < len(parts)):
            return None
        return (" AND " if every else " OR ").join(known)

    def compare(
        self,
        column: str,
        operator: str,
        value: pa.Scalar,
        *,
        negated: bool,
        mirrored: bool = False,
    ) -> str | None:
        """`column operator value` or, if mirrored, `value operator column`."""
        kind = self._type(column)
        if kind is None or (negated and pa.types.is_floating(kind)):
            return None
        operator = _MIRRORED[operator] if mirrored else operator
        operator = _NEGATED[operator] if negated else operator
        # Categories may have an order of their own.
        if pa.types.is_dictionary(kind) and operator not in ("=", "<>"):
            return None
        if (bound := self._bind(value, kind)) is None:
            return None
        return f"{quoted(column)} {operator} {bound}"

    def is_in(
        self, column: str, values: pa.Array | None, *, negated: bool
    ) -> str | None:
        kind = self._type(column)
        if kind is None or negated or values is None or len(values) > _LONGEST_LIST:
            return None
        bound = [self._bind(value, kind) for value in values if value.is_valid]
        if not bound or None in bound:
            return None
        condition = f"{quoted(column)} IN ({', '.join(map(str, bound))})"
        return (
            f"{condition} OR {quoted(column)} IS NULL"
            if values.null_count
            else condition
        )

    def is_null(self, column: str, *, negated: bool) -> str | None:
        if self._type(column) is None:
            return None
        return f"{quoted(column)} IS {'NOT ' if negated else ''}NULL"

    def _type(self, column: str) -> pa.DataType | None:
        index = self._schema.get_field_index(column)
        return None if index < 0 else self._schema.field(index).type

    def _bind(self, value: pa.Scalar, kind: pa.DataType) -> str | None:
        """Engines agree on a comparison only if the column's own type holds the value exactly."""
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
        if value.is_valid and pa.types.is_dictionary(value.type):
            value = value.value
        given, wanted = _family(value.type), _family(kind)
        widens = given == "integer" and wanted in ("float", "decimal")
        if not value.is_valid or wanted is None or (given != wanted and not widens):
            return None
        try:
            fitted = value.cast(kind)
            if not fitted.cast(value.type).equals(value) or (
                wanted == "float" and math.isnan(fitted.as_py())
            ):
                return None
        except pa.ArrowException:
            return None
        name = f"p{len(self._params)}"
        self._params[name] = fitted
        return f"@{name}"


def _family(kind: pa.DataType) -> str | None:
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "timestamp"
    families = {
        "boolean": pa.types.is_boolean(kind),
        "integer": pa.types.is_integer(kind),
        "float": kind in (pa.float32(), pa.float64()),
        "decimal": pa.types.is_decimal128(kind),
        "text": kind in (pa.string(), pa.large_string(), pa.string_view()),
        "bytes": kind in (pa.binary(), pa.large_binary(), pa.binary_view()),
        "date": pa.types.is_date32(kind),
    }
    return next((family for family, holds in families.items() if holds), None)
