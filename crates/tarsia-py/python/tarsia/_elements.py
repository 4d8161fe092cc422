"""Gathering Beam's elements into Arrow batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ._columns import REFUSALS, as_array
from .errors import InvalidInput

_BATCH_ROWS = 8192


class Buffer:
    """Rows, grouped by the columns that they have: a missing column is not a NULL."""

    def __init__(self, table: pa.Schema) -> None:
        self._types = {
            f.name.lower(): f.type for f in table if _defies_inference(f.type)
        }
        self._rows: dict[frozenset[str], list[Mapping[str, Any]]] = defaultdict(list)
        self._batches: dict[frozenset[str], list[Any]] = defaultdict(list)
        self.bytes = 0

    def add(self, element: Any) -> None:
        if isinstance(element, pa.RecordBatch | pa.Table):
            return self._keep(element)
        row = element._asdict() if hasattr(element, "_asdict") else element
        if not isinstance(row, Mapping):
            raise InvalidInput(
                "an element must be a dict, a named tuple, a beam.Row, or an Arrow batch or "
                f"table, not {type(element).__name__}"
            )
        names = frozenset(row)
        self._rows[names].append(row)
        if len(self._rows[names]) == _BATCH_ROWS:
            self._convert(names)

    def groups(self) -> list[list[Any]]:
        """The batches of each set of columns."""
        for names in list(self._rows):
            self._convert(names)
        return list(self._batches.values())

    def _convert(self, names: frozenset[str]) -> None:
        rows, columns = self._rows.pop(names), {}
        for name in sorted(names):
            try:
                values = [row[name] for row in rows]
                kind = self._types.get(name.lower())
                columns[name] = (
                    as_array(values) if kind is None else pa.array(values, kind)
                )
            except REFUSALS as error:
                raise InvalidInput(f"column {name!r}: {error}") from None
        self._keep(pa.record_batch(columns))

    def _keep(self, batch: Any) -> None:
        self._batches[frozenset(batch.column_names)].append(batch)
        self.bytes += batch.nbytes


def _defies_inference(kind: pa.DataType) -> bool:
    """Other values are left for the engine to fit, which rounds and drops nothing."""
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return (
        pa.types.is_map(kind)
        or kind == pa.uint64()
        or any(map(_defies_inference, inner))
    )
