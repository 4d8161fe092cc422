"""Compares a system's answer with one computed by pyarrow and numpy."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class WrongResult(Exception):
    """A system's answer differs from the expected one."""


def check(answer: Any, expected: pa.Table) -> None:
    """Requires exactly the expected values, in any row order and Arrow layout."""
    actual = answer if isinstance(answer, pa.Table) else answer.to_arrow()
    if sorted(actual.column_names) != sorted(expected.column_names):
        raise WrongResult(f"columns {actual.column_names}, not {expected.column_names}")
    if actual.num_rows != expected.num_rows:
        raise WrongResult(f"{actual.num_rows} rows, not {expected.num_rows}")
    if "id" not in expected.column_names:
        _check_vectors(actual.column(0), expected.column(0))
        return
    in_order = actual["id"].equals(expected["id"])
    order = None if in_order else pc.sort_indices(actual["id"])
    # One column at a time, to avoid a second copy of a large table.
    for field in expected.schema:
        values = actual[field.name].cast(field.type)
        if order is not None:
            values = values.take(order)
        if not values.equals(expected[field.name]):
            raise WrongResult(f"column {field.name} holds other values")


def _check_vectors(actual: pa.ChunkedArray, expected: pa.ChunkedArray) -> None:
    if not np.array_equal(_hashes(actual.cast(expected.type)), _hashes(expected)):
        raise WrongResult("the vectors hold other values")


def _hashes(vectors: pa.ChunkedArray) -> np.ndarray:
    """A sorted hash of each vector, since there is no id to order them by."""
    width = vectors.type.list_size
    weights = np.random.default_rng(0).integers(0, 1 << 32, width, np.uint32) | 1
    hashes = [
        chunk.flatten().to_numpy().view(np.uint32).reshape(-1, width) @ weights
        for chunk in vectors.chunks
    ]
    return np.sort(np.concatenate(hashes))
