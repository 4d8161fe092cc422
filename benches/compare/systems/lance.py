"""Lance. Its overlay files are left out: it marks them internal and unstable."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa

from ..expressions import Arithmetic, Between
from .base import System

# The default of 8,192 rows spends more on each batch's overhead.
LARGE_BATCH = 131_072


def _merge_columns(dataset: lance.LanceDataset, source: pa.Table) -> None:
    merge = dataset.merge_insert("id").when_matched_update_all()
    merge.write_mode("rewrite_columns").execute(source)


def _update_fragments(
    dataset: lance.LanceDataset,
    key: str,
    source: Callable[[lance.LanceFragment], pa.Table],
) -> None:
    def rewrite(fragment: lance.LanceFragment) -> Any:
        rows = source(fragment)
        if not rows.num_rows:
            return None
        return fragment.update_columns(rows, left_on=key, strategy="hash")

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        done = [
            result for result in pool.map(rewrite, dataset.get_fragments()) if result
        ]
    operation = lance.LanceOperation.Update(
        updated_fragments=[fragment for fragment, _ in done],
        fields_modified=done[0][1],
        update_mode="rewrite_columns",
    )
    lance.LanceDataset.commit(dataset, operation, read_version=dataset.version)


class Lance(System):
    packages = ("pylance",)

    def load(self, path: Path, data: pa.Table) -> None:
        """`write_dataset`"""
        lance.write_dataset(data, path)

    def append(self, path: Path, tables: list[pa.Table]) -> None:
        """`insert`"""
        dataset = lance.dataset(path)
        for rows in tables:
            dataset.insert(rows)

    def add_column(
        self, path: Path, column: str, kind: pa.DataType, value: Arithmetic
    ) -> None:
        """`add_columns`"""
        lance.dataset(path).add_columns({column: value.sql}, batch_size=LARGE_BATCH)

    def recompute(self, path: Path, column: str, value: Arithmetic) -> None:
        """`drop_columns` and `add_columns`, in two commits"""
        dataset = lance.dataset(path)
        dataset.drop_columns([column])
        dataset.add_columns({column: value.sql}, batch_size=LARGE_BATCH)

    def update(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """a filtered scan and `merge_insert` with `rewrite_columns`"""
        dataset = lance.dataset(path)
        projection = {"id": "id", column: value.sql}
        _merge_columns(dataset, dataset.to_table(projection, filter=where.sql))

    def update_by_fragment(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """a filtered scan and `update_columns` on each fragment"""
        _update_fragments(
            lance.dataset(path),
            "_rowid",
            lambda fragment: fragment.to_table(
                columns={column: value.sql}, filter=where.sql, with_row_id=True
            ),
        )

    def update_by_rows(
        self, path: Path, column: str, value: Arithmetic, where: Between
    ) -> None:
        """`update`, which rewrites rows"""
        lance.dataset(path).update({column: value.sql}, where=where.sql)

    def update_from(self, path: Path, source: pa.Table) -> None:
        """`merge_insert` with `rewrite_columns`"""
        _merge_columns(lance.dataset(path), source)

    def update_from_by_fragment(self, path: Path, source: pa.Table) -> None:
        """`update_columns` on each fragment"""
        _update_fragments(lance.dataset(path), "id", lambda _: source)

    def scan(self, path: Path, columns: list[str], where: Between | None) -> pa.Table:
        """`to_table`"""
        return lance.dataset(path).to_table(
            columns, filter=where.sql if where else None
        )

    def scan_by_large_batches(
        self, path: Path, columns: list[str], where: Between | None
    ) -> pa.Table:
        """`to_table` with large batches and early materialisation"""
        return lance.dataset(path).to_table(
            columns,
            filter=where.sql if where else None,
            batch_size=LARGE_BATCH,
            late_materialization=False,
        )

    def take(self, path: Path, columns: list[str], positions: list[int]) -> pa.Table:
        """`take`"""
        return lance.dataset(path).take(positions, columns=columns)
