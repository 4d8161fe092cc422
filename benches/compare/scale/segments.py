"""One partition out of very many files."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

import tarsia

from ..workflows.timing import Row, check, faster, median_ms
from .settings import Settings

PARTITIONS = 1_000
APPENDS = 100
RUNS = 5


def many_segments(settings: Settings) -> Iterator[Row]:
    ours, theirs = settings.directory / "tarsia", settings.directory / "delta"
    ids, appends = np.arange(10 * PARTITIONS), settings.size(APPENDS)
    rows = pa.table({"part": ids % PARTITIONS, "id": ids, "value": ids / 2})
    table = tarsia.connect(ours).create_table("t", rows.schema, partition_by="part")
    for _ in range(appends):
        table.append(rows)
        write_deltalake(theirs, rows, partition_by="part", mode="append")
    DeltaTable(theirs).create_checkpoint()

    def plan(_: int) -> None:
        explained = tarsia.connect(ours).sql("EXPLAIN SELECT * FROM t WHERE part = 7")
        check(f"files={appends}," in str(explained.to_arrow().to_pylist()), "plan")

    def plan_delta(_: int) -> None:
        files = DeltaTable(theirs).file_uris([("part", "=", "7")])
        check(len(files) == appends, "delta-rs's plan")

    job = f"open {appends * PARTITIONS:,} segments and plan one partition"
    peers = {"delta-rs": median_ms(plan_delta, RUNS)}
    yield faster(job, median_ms(plan, RUNS), peers, 2)
