"""Tarsia, with default settings."""

from pathlib import Path
from typing import Any

import pyarrow as pa

import tarsia

from ..expressions import Arithmetic, Between
from .base import System


def _open(path: Path) -> Any:
    return tarsia.connect(str(path)).table("t")


class Tarsia(System):
    packages = ("tarsia",)

    def load(self, path: Path, data: pa.Table) -> None:
        """`create_table`"""
        tarsia.connect(str(path)).create_table("t", data)

    def append(self, path: Path, tables: list[pa.Table]) -> None:
        """`append`"""
        table = _open(path)
        for rows in tables:
            table.append(rows)

    def add_column(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        """`add_columns`"""
        _open(path).add_columns({column: value.sql})

    def recompute(self, path: Path, column: str, value: Arithmetic) -> None:
        """`update`"""
        _open(path).update({column: value.sql})

    def update(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """`update`"""
        _open(path).update({column: value.sql}, where=where.sql)

    def update_from(self, path: Path, source: pa.Table) -> None:
        """`update_from`"""
        _open(path).update_from(source, on="id")

    def scan(self, path: Path, columns: list[str], where: Between | None) -> pa.Table:
        """`scan`"""
        condition = where.sql if where else None
        return _open(path).scan(columns=columns, filter=condition).to_arrow()

    def take(self, path: Path, columns: list[str], positions: list[int]) -> pa.Table:
        """`take`"""
        return _open(path).take(positions, columns=columns)
