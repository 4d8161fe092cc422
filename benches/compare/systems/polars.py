"""Polars on one bare Parquet file: no versions, no updates and no fsync.

Reads return its own frame, since Arrow's string layout would cost it a copy.
"""

from pathlib import Path

import polars as pl
import pyarrow as pa

from ..expressions import Between
from .base import System

FILE = "t.parquet"


def _query(path: Path, columns: list[str], where: Between | None) -> pl.LazyFrame:
    rows = pl.scan_parquet(path / FILE)
    return (rows.filter(pl.sql_expr(where.sql)) if where else rows).select(columns)


class Polars(System):
    packages = ("polars",)

    def load(self, path: Path, data: pa.Table) -> None:
        """`write_parquet`, uncompressed"""
        # With no codec, its writes and its reads from a warm cache do least work.
        frame = pl.from_arrow(data, rechunk=False)
        assert isinstance(frame, pl.DataFrame)
        frame.write_parquet(path / FILE, compression="uncompressed")

    def scan(
        self, path: Path, columns: list[str], where: Between | None
    ) -> pl.DataFrame:
        """`scan_parquet`, streaming engine"""
        return _query(path, columns, where).collect(engine="streaming")

    def scan_by_memory_engine(
        self, path: Path, columns: list[str], where: Between | None
    ) -> pl.DataFrame:
        """`scan_parquet`, in-memory engine"""
        return _query(path, columns, where).collect(engine="in-memory")

    def take(
        self, path: Path, columns: list[str], positions: list[int]
    ) -> pl.DataFrame:
        """`scan_parquet` and `gather`"""
        return _query(path, columns, None).collect()[positions]

    def take_by_filter(
        self, path: Path, columns: list[str], positions: list[int]
    ) -> pl.DataFrame:
        """`scan_parquet`, filtered on `id`"""
        return (
            _query(path, columns, None).filter(pl.col("id").is_in(positions)).collect()
        )
