"""A table as a Polars lazy frame."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ._convert import without_rows
from ._pinned import Pinned
from ._pushdown import Pushdown

_COMPARISONS = {
    "Eq": "=",
    "NotEq": "<>",
    "Lt": "<",
    "LtEq": "<=",
    "Gt": ">",
    "GtEq": ">=",
}


def lazy_frame(source: Pinned) -> pl.LazyFrame:
    schema = pa.schema(source.snapshot.schema())

    def read(
        columns: list[str] | None,
        predicate: pl.Expr | None,
        limit: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        pushdown, condition, needed = Pushdown(schema), None, columns
        if predicate is not None and columns is not None:
            needed = list(dict.fromkeys([*columns, *predicate.meta.root_names()]))
        # The limit counts rows before the predicate.
        if predicate is not None and limit is None:
            condition = _condition(predicate, pushdown)
        for batch in pushdown.scan(source, needed, condition, limit=limit).to_batches():
            frame = pl.DataFrame(pa.Table.from_batches([batch]))
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if needed == columns else frame[columns or []]

    return register_io_source(read, schema=pl.DataFrame(without_rows(schema)).schema)


def _condition(predicate: pl.Expr, to: Pushdown) -> str | None:
    # This form may change between releases. A shape that we do not know matches no case.
    try:
        return _translate(
            json.loads(predicate.meta.serialize(format="json")), to, False
        )
    except (pl.exceptions.PolarsError, ImportError, RecursionError, ValueError):
        return None


def _translate(node: Any, to: Pushdown, negated: bool) -> str | None:
    """A condition that holds wherever the node is true or, if negated, false."""
    match node:
        case {"Column": str(name)}:
            return to.compare(name, "=", pa.scalar(True), negated=negated)
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}}:
            return _binary(left, operator, right, to, negated)
        case {"Function": {"function": {"Boolean": function}, "input": inputs}}:
            return _function(function, inputs, to, negated)
    return None


def _binary(
    left: Any, operator: str, right: Any, to: Pushdown, negated: bool
) -> str | None:
    if operator in ("And", "LogicalAnd", "Or", "LogicalOr"):
        parts = (_translate(side, to, negated) for side in (left, right))
        return to.join(parts, every=operator.endswith("And") != negated)
    match _COMPARISONS.get(operator), left, right:
        case str(sql), {"Column": str(name)}, {"Literal": _}:
            return to.compare(name, sql, _value(right), negated=negated)
        case str(sql), {"Literal": _}, {"Column": str(name)}:
            return to.compare(name, sql, _value(left), negated=negated, mirrored=True)
    return None


def _function(function: Any, inputs: Any, to: Pushdown, negated: bool) -> str | None:
    match function, inputs:
        case "Not", [inner]:
            return _translate(inner, to, not negated)
        case "IsNull" | "IsNotNull", [{"Column": str(name)}]:
            return to.is_null(name, negated=(function == "IsNotNull") != negated)
        case {"IsIn": _}, [{"Column": str(name)}, {"Literal": _} as values]:
            return to.is_in(
                name, getattr(_value(values), "values", None), negated=negated
            )
        case {"IsBetween": {"closed": str(closed)}}, [column, low, high]:
            above = "GtEq" if closed in ("Both", "Left") else "Gt"
            below = "LtEq" if closed in ("Both", "Right") else "Lt"
            parts = [
                _binary(column, above, low, to, negated),
                _binary(column, below, high, to, negated),
            ]
            return to.join(parts, every=not negated)
    return None


def _value(literal: Any) -> pa.Scalar:
    """NULL, which is never pushed down, unless it is one value that JSON could hold."""
    try:
        expression = pl.Expr.deserialize(
            io.StringIO(json.dumps(literal)), format="json"
        )
        values = pl.select(expression).to_series().to_arrow()
    except (pl.exceptions.PolarsError, pa.ArrowException):
        return pa.scalar(None)
    return values[0] if len(values) == 1 else pa.scalar(None)
