"""What the features start from: rows in memory, files, and databases in several states."""

import os
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import tarsia

from ..shapes import BATCH_ROWS, SEED
from .datasets import DATASETS

_CHANGES = [
    "ALTER TABLE t CREATE TAG before",
    *(f"UPDATE t SET amount = -amount WHERE bucket = {n}" for n in range(5)),
    "DELETE FROM t WHERE bucket IN (7, 8)",
    *(f"INSERT INTO t SELECT * FROM extra WHERE id % 2 = {n}" for n in range(2)),
]
# Each state of the table `t` is another state, and the SQL that is run on it.
STATES = {
    "plain": ("none", "CREATE TABLE t AS SELECT * FROM whole"),
    "tenth": ("none", "CREATE TABLE t AS SELECT * FROM whole WHERE part = 7"),
    "extra": ("none", "CREATE TABLE t AS SELECT * FROM extra"),
    "parted": ("none", "CREATE TABLE t PARTITIONED BY (part) AS SELECT * FROM whole"),
    "unsorted": ("none", "CREATE TABLE t CLUSTERED BY (bucket) AS SELECT * FROM whole"),
    "generated": ("plain", "ALTER TABLE t ADD x DOUBLE GENERATED ALWAYS AS (-amount)"),
    "changed": ("plain", ";".join(_CHANGES)),
    "rewritten": ("changed", "ALTER TABLE t DROP TAG before; OPTIMIZE t FULL"),
}


def _tables(dataset: str, rows: int) -> dict[str, pa.Table]:
    rng = np.random.default_rng(SEED)
    whole = DATASETS[dataset](rows, rng)
    rows = len(whole)
    bucket = (rng.permutation(rows) % 100).astype(np.int32)
    keys = {"part": bucket % 10, "bucket": bucket, "id": np.arange(rows)}
    for name, values in keys.items():
        whole = whole.add_column(0, name, pa.array(values))

    def replace(table: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
        index = table.schema.get_field_index(name)
        return table.set_column(index, table.field(index), values)

    negated = replace(whole, "amount", pc.negate(whole["amount"]))
    chosen, hits = whole.filter(bucket == 7), negated.filter(bucket == 7)
    extra = replace(chosen, "id", pc.add(chosen["id"], rows))
    return {
        "whole": whole,
        # New keys, with the values of bucket 7.
        "extra": extra,
        # These three negate the amounts of the rows that they match.
        "keyed": hits.select(["id", "amount", "payload"]),
        "shuffled": negated.select(["id", "amount"]).take(rng.permutation(rows)),
        "mixed": pa.concat_tables([hits, extra]),
        "picks": pa.table({"index": rng.integers(0, rows, 1_000, np.uint64)}),
    }


def _link_data(source: str, target: str) -> None:
    """Data files never change, but the log's hint does."""
    if source.endswith(".parquet"):
        os.link(source, target)
    else:
        shutil.copyfile(source, target)


class Inputs:
    """One data set at one size. Files and states are made when they are first needed."""

    def __init__(self, dataset: str, rows: int, folder: Path) -> None:
        self.folder, self.work = folder, folder / "work"
        self.tables: dict[str, pa.Table] = {}
        for name, table in _tables(dataset, rows).items():
            path = folder / f"{name}.arrow"
            with pa.ipc.new_file(str(path), table.schema) as writer:
                writer.write_table(table.combine_chunks(), BATCH_ROWS)
            # Read back, so that every interface gets the same batches.
            self.tables[name] = pa.ipc.open_file(pa.OSFile(str(path))).read_all()
        pq.write_table(self.tables["whole"], folder / "whole.parquet")
        (folder / "none").mkdir()

    def expected(self, aggregate: str) -> int:
        """DuckDB's value of an aggregate over the whole table."""
        relation = duckdb.from_arrow(self.tables["whole"])
        aggregate = aggregate.format(columns=len(relation.columns))
        return int(relation.aggregate(aggregate).fetchall()[0][0])

    def make_file(self, name: str) -> None:
        """Exports the state that the name starts with, unless the file is there."""
        if not (path := self.folder / name).exists():
            tarsia.connect(self._state(name.split(".")[0])).table("t").export(path)

    def reset(self, state: str) -> None:
        """Leaves in `work` only the database `db`, in this state."""
        if self.work.exists():
            shutil.rmtree(self.work)
        self._copy(state, self.work / "db")

    def _copy(self, state: str, target: Path) -> None:
        shutil.copytree(self._state(state), target, copy_function=_link_data)

    def _state(self, state: str) -> Path:
        path = self.folder / state
        if path.exists():
            return path
        db = tarsia.connect(path)
        if state == "adopted":
            db.adopt("t", self.folder / "whole.parquet")
        else:
            earlier, script = STATES[state]
            self._copy(earlier, path)
            for name in ("whole", "extra"):
                db.register(name, self.tables[name])
            db.sql(script)
        return path
