"""Delta Lake through delta-rs.

Polars can read its files too, but no faster than it reads bare Parquet.
"""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, Schema, write_deltalake

from ..expressions import Arithmetic, Between
from .base import System, ids_in


def _read(path: Path, columns: list[str], predicate: str | None) -> pa.Table:
    return pa.table(DeltaTable(path).scan(columns, predicate))


class Delta(System):
    packages = ("deltalake",)
    rewrites_rows = True

    def load(self, path: Path, data: pa.Table) -> None:
        """`write_deltalake`"""
        write_deltalake(path, data)

    def append(self, path: Path, tables: list[pa.Table]) -> None:
        """`write_deltalake` on an open table"""
        table = DeltaTable(path)
        for rows in tables:
            write_deltalake(table, rows, mode="append")

    def add_column(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        """`alter.add_columns` and `update`"""
        table = DeltaTable(path)
        table.alter.add_columns(Schema.from_arrow(pa.schema({column: kind})).fields)
        table.update({column: value.sql})

    def recompute(self, path: Path, column: str, value: Arithmetic) -> None:
        """`update`"""
        DeltaTable(path).update({column: value.sql})

    def update(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """`update`"""
        DeltaTable(path).update({column: value.sql}, predicate=where.sql)

    def update_from(self, path: Path, source: pa.Table) -> None:
        """`merge`"""
        column = source.column_names[1]
        merge = DeltaTable(path).merge(
            source, "t.id = s.id", source_alias="s", target_alias="t"
        )
        merge.when_matched_update({column: f"s.{column}"}).execute()

    def scan(self, path: Path, columns: list[str], where: Between | None) -> pa.Table:
        """`scan`"""
        return _read(path, columns, where.sql if where else None)

    def take(self, path: Path, columns: list[str], positions: list[int]) -> pa.Table:
        """`scan`, filtered on `id`"""
        return _read(path, columns, ids_in(positions))
