"""Paimon with data evolution, which rewrites only the columns that change."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from pypaimon import CatalogFactory, Schema
from pypaimon.schema.data_types import PyarrowFieldParser
from pypaimon.schema.schema_change import SchemaChange
from pypaimon.utils.range import Range

from ..expressions import Arithmetic, Between
from .base import System

TABLE = "db.t"
ROW_ID = "_ROW_ID"
OPTIONS = {
    "row-tracking.enabled": "true",
    "data-evolution.enabled": "true",
    # These hand the work to pypaimon-rust.
    "read.native.enabled": "true",
    "write.native.enabled": "true",
    "commit.native.enabled": "true",
}


def _catalog(path: Path) -> Any:
    return CatalogFactory.create({"warehouse": str(path)})


def _open(path: Path) -> Any:
    return _catalog(path).get_table(TABLE)


def _without_native_reads(table: Any) -> Any:
    return table.copy({"read.native.enabled": "false"})


def _predicate(table: Any, where: Between) -> Any:
    builder = table.new_read_builder().new_predicate_builder()
    return builder.between(where.column, where.low, where.high)


def _read(table: Any, columns: list[str], where: Between | None = None) -> pa.Table:
    builder = table.new_read_builder()
    if where:
        builder = builder.with_filter(_predicate(table, where))
    builder = builder.with_projection(columns)
    return builder.new_read().to_arrow(builder.new_scan().plan().splits())


def _insert(table: Any, rows: pa.Table) -> None:
    builder = table.new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(rows)
    builder.new_commit().commit(writer.prepare_commit())
    writer.close()


def _change(table: Any, stage: Callable[[Any], Any]) -> None:
    builder = table.new_batch_write_builder()
    builder.new_commit().commit(stage(builder.new_update()))


def _assign(table: Any, column: str, value: Arithmetic, where: Between | None) -> None:
    predicate = _predicate(table, where) if where else None
    _change(
        table,
        lambda update: update.update_by_predicate(
            predicate, {column: value.evaluate}, read_columns=value.inputs
        ),
    )


def _fill(table: Any, column: str, value: Arithmetic) -> None:
    def stage(update: Any) -> Any:
        update.with_read_projection(value.inputs)
        shard = update.with_update_type([column]).new_shard_updator(0, 1)
        for batch in shard.arrow_reader():
            shard.update_by_arrow_batch(
                pa.record_batch({column: value.evaluate(batch)})
            )
        return shard.prepare_commit()

    # The shard is written in row order, which the parallel native reader does not keep.
    _change(_without_native_reads(table), stage)


def _declare(path: Path, column: str, kind: pa.DataType) -> None:
    paimon_type = PyarrowFieldParser.to_paimon_type(kind, True)
    _catalog(path).alter_table(TABLE, [SchemaChange.add_column(column, paimon_type)])


class Paimon(System):
    packages = ("pypaimon", "pypaimon-rust")

    def load(self, path: Path, data: pa.Table) -> None:
        """`write_arrow`, native"""
        # With a fixed-size list in the schema, the native code is never used.
        for index, field in enumerate(data.schema):
            if pa.types.is_fixed_size_list(field.type):
                lists = data[index].cast(pa.list_(field.type.value_type))
                data = data.set_column(index, field.name, lists)
        catalog = _catalog(path)
        catalog.create_database("db", False)
        schema = Schema.from_pyarrow_schema(data.schema, options=OPTIONS)
        catalog.create_table(TABLE, schema, False)
        _insert(catalog.get_table(TABLE), data)

    def append(self, path: Path, tables: list[pa.Table]) -> None:
        """`write_arrow`, native"""
        table = _open(path)
        for rows in tables:
            _insert(table, rows)

    def add_column(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        """`add_column` and a shard updater"""
        _declare(path, column, kind)
        _fill(_open(path), column, value)

    def add_column_by_predicate(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        """`add_column` and `update_by_predicate`, native"""
        _declare(path, column, kind)
        _assign(_open(path), column, value, None)

    def recompute(self, path: Path, column: str, value: Arithmetic) -> None:
        """a shard updater"""
        _fill(_open(path), column, value)

    def recompute_by_predicate(
        self, path: Path, column: str, value: Arithmetic
    ) -> None:
        """`update_by_predicate`, native"""
        _assign(_open(path), column, value, None)

    def update(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """`update_by_predicate`, native"""
        _assign(_open(path), column, value, where)

    def update_from(self, path: Path, source: pa.Table) -> None:
        """a join in pyarrow and `update_by_arrow_with_row_id`, native"""
        table = _open(path)
        rows = _read(table, ["id", ROW_ID]).join(source, "id", join_type="inner")
        _change(
            table, lambda update: update.update_by_arrow_with_row_id(rows.drop("id"))
        )

    def update_from_by_upsert(self, path: Path, source: pa.Table) -> None:
        """`upsert_by_arrow_with_key`, native"""
        _change(
            _open(path),
            lambda update: update.with_update_type(
                source.column_names[1:]
            ).upsert_by_arrow_with_key(source, ["id"]),
        )

    def scan(self, path: Path, columns: list[str], where: Between | None) -> pa.Table:
        """`to_arrow`, native"""
        return _read(_open(path), columns, where)

    def scan_by_pyarrow(
        self, path: Path, columns: list[str], where: Between | None
    ) -> pa.Table:
        """`to_arrow`, through pyarrow"""
        return _read(_without_native_reads(_open(path)), columns, where)

    def take(self, path: Path, columns: list[str], positions: list[int]) -> pa.Table:
        """`with_row_ranges`, native"""
        builder = _open(path).new_read_builder().with_projection(columns)
        ranges = [Range(position, position) for position in sorted(positions)]
        plan = builder.new_scan().with_row_ranges(ranges).plan()
        return builder.new_read().to_arrow(plan.splits())
