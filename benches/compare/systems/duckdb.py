"""DuckDB's own file, which changes in place and keeps no history.

Timing runs from attaching the file to the commit. The checkpoint on detaching is
left out, because the write-ahead log has already made the change durable.
"""

from pathlib import Path
from typing import ClassVar

import duckdb
import pyarrow as pa

from ..expressions import Arithmetic, Between
from .base import System, ids_in

SQL_TYPES = {pa.float32(): "FLOAT", pa.float64(): "DOUBLE"}


def quoted(path: Path | str) -> str:
    return "'" + str(path).replace("'", "''") + "'"


class DuckDB(System):
    packages: ClassVar[tuple[str, ...]] = ("duckdb",)
    writes_in_place = True

    def __init__(self) -> None:
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.connection.execute("SET enable_progress_bar = false")

    def attach(self, path: Path) -> None:
        self.connection.execute(f"ATTACH {quoted(path / 't.duckdb')} AS db")

    def release(self) -> None:
        self.connection.execute("DETACH DATABASE IF EXISTS db")

    def run(self, path: Path, sql: str, source: pa.Table | None = None) -> None:
        self.attach(path)
        if source is not None:
            self.connection.register("source", source)
        self.connection.execute(sql)

    def load(self, path: Path, data: pa.Table) -> None:
        """`CREATE TABLE AS`"""
        self.run(path, "CREATE TABLE db.t AS FROM source", data)

    def append(self, path: Path, tables: list[pa.Table]) -> None:
        """`insert_into`"""
        self.attach(path)
        for rows in tables:
            self.connection.from_arrow(rows).insert_into("db.main.t")

    def add_column(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        """`ADD COLUMN` and `UPDATE`"""
        self.run(path, f"ALTER TABLE db.t ADD COLUMN {column} {SQL_TYPES[kind]}")
        self.connection.execute(f"UPDATE db.t SET {column} = {value.sql}")

    def recompute(self, path: Path, column: str, value: Arithmetic) -> None:
        """`UPDATE`"""
        self.run(path, f"UPDATE db.t SET {column} = {value.sql}")

    def update(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """`UPDATE`"""
        self.run(path, f"UPDATE db.t SET {column} = {value.sql} WHERE {where.sql}")

    def update_from(self, path: Path, source: pa.Table) -> None:
        """`UPDATE ... FROM`"""
        column = source.column_names[1]
        sql = f"UPDATE db.t SET {column} = s.{column} FROM source s WHERE t.id = s.id"
        self.run(path, sql, source)

    def scan(self, path: Path, columns: list[str], where: Between | None) -> pa.Table:
        """`SELECT`"""
        return self._select(path, columns, where.sql if where else "true")

    def take(self, path: Path, columns: list[str], positions: list[int]) -> pa.Table:
        """`SELECT`, filtered on `id`"""
        return self._select(path, columns, ids_in(positions))

    def _select(self, path: Path, columns: list[str], condition: str) -> pa.Table:
        sql = f"SELECT {', '.join(columns)} FROM db.t WHERE {condition}"
        self.attach(path)
        # `execute` would make an extra copy of the rows.
        return self.connection.sql(sql).to_arrow_table()
