"""Looking inside a pyarrow expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from ._native import metadata_pairs
from ._pushdown import Pushdown

_COMPARISONS = {
    "equal": "=",
    "not_equal": "<>",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


@dataclass
class Column:
    name: str


@dataclass
class Literal:
    value: pa.Scalar


@dataclass
class Call:
    function: str
    arguments: list[Node] = field(default_factory=list)
    options: pa.Scalar = None


Node: TypeAlias = Column | Literal | Call


def parse(expression: pc.Expression) -> Node | None:
    """The expression as a tree, if it can be had.

    Only its pickled form shows its parts: an IPC file whose metadata lists the nodes in
    order, and whose one row holds their values.
    """

    def node(key: str, value: str) -> Node:
        if key == "field_ref":
            return Column(value)
        if key == "literal":
            return Literal(row.column(int(value))[0])
        if key == "nested_field_ref":
            path = [node(*next(steps)) for _ in range(int(value))]
            return Call("struct_field", path[:1])
        if key != "call":
            raise ValueError(key)
        call = Call(value)
        while (step := next(steps))[0] != "end":
            if step[0] == "options":
                call.options = row.column(int(step[1]))[0]
            else:
                call.arguments.append(node(*step))
        return call

    try:
        _, (serialized,) = expression.__reduce__()
        file = pa.ipc.open_file(serialized)
        row = file.get_batch(0)
        steps = iter(metadata_pairs(file.schema.serialize().to_pybytes()) or [])
        return node(*next(steps))
    except (pa.ArrowException, RecursionError, StopIteration, TypeError, ValueError):
        return None


def columns_of(node: Node) -> Iterator[str]:
    if isinstance(node, Column):
        yield node.name
    elif isinstance(node, Call):
        for argument in node.arguments:
            yield from columns_of(argument)


def translate(node: Node | None, to: Pushdown, negated: bool = False) -> str | None:
    """A condition that holds wherever the node is true or, if negated, false."""
    match node:
        case Column(name):
            return to.compare(name, "=", pa.scalar(True), negated=negated)
        case Call("invert", [inner]):
            return translate(inner, to, not negated)
        case Call("and" | "and_kleene" | "or" | "or_kleene" as function, parts):
            every = function.startswith("and") != negated
            return to.join(
                (translate(part, to, negated) for part in parts), every=every
            )
        case Call(function, [Column(name), Literal(value)]) if function in _COMPARISONS:
            return to.compare(name, _COMPARISONS[function], value, negated=negated)
        case Call(function, [Literal(value), Column(name)]) if function in _COMPARISONS:
            return to.compare(
                name, _COMPARISONS[function], value, negated=negated, mirrored=True
            )
        case Call("is_valid", [Column(name)]):
            return to.is_null(name, negated=not negated)
        case Call("is_null", [Column(name)], options) if (
            options is None or not options["nan_is_null"].as_py()
        ):
            return to.is_null(name, negated=negated)
        case Call("is_in", [Column(name)], options) if options is not None:
            return to.is_in(name, options["value_set"].values, negated=negated)
        # How DuckDB spells IN.
        case Call("if_else", [test, then, Literal(otherwise)]) if (
            not otherwise.is_valid
        ):
            return to.join(
                [translate(test, to), translate(then, to, negated)], every=True
            )
    return None
