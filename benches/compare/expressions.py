"""The few expressions that jobs use, as SQL and as Arrow computations."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Arithmetic:
    """A column combined with another column or with an integer."""

    left: str
    operator: Literal["+", "*"]
    right: str | int

    @property
    def sql(self) -> str:
        return f"{self.left} {self.operator} {self.right}"

    @property
    def inputs(self) -> list[str]:
        return [side for side in (self.left, self.right) if isinstance(side, str)]

    def evaluate(self, rows: pa.Table) -> pa.ChunkedArray:
        left = rows[self.left]
        right = (
            rows[self.right]
            if isinstance(self.right, str)
            else pa.scalar(self.right, left.type)
        )
        return (pc.add if self.operator == "+" else pc.multiply)(left, right)


@dataclass(frozen=True)
class Between:
    """Rows whose integer column lies from `low` to `high`, both included."""

    column: str
    low: int
    high: int

    @property
    def sql(self) -> str:
        if self.low == self.high:
            return f"{self.column} = {self.low}"
        return f"{self.column} >= {self.low} AND {self.column} <= {self.high}"

    def evaluate(self, rows: pa.Table) -> pa.ChunkedArray:
        values = rows[self.column]
        above = pc.greater_equal(values, self.low)
        return pc.and_(above, pc.less_equal(values, self.high)).fill_null(False)
