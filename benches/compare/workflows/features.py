"""Backfills by a Python function, and shuffled reads for training."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.sampler import ShardedBatchSampler

import tarsia

from .timing import Row, check, faster, median_ms

RUNS = 7
BATCH_ROWS = 65_536
TRAINING_COLUMNS = ["id", "float_0", "float_1", "count_0", "embedding"]
TRAINING_ROWS = 1024


def _score(batch: pa.RecordBatch) -> pa.Array:
    return pc.add(batch["float_1"], batch["float_2"])


def _load(data: pa.Table, directory: Path) -> None:
    tarsia.connect(directory / "tarsia").create_table("t", data)
    lance.write_dataset(data, directory / "lance")


def backfill(data: pa.Table, directory: Path) -> Iterator[Row]:
    _load(data, directory)
    inputs = ["float_1", "float_2"]

    def table() -> tarsia.Table:
        return tarsia.connect(directory / "tarsia").table("t")

    def ours(run: int) -> tarsia.WriteResult:
        return table().backfill(f"score_{run}", _score, inputs, batch_size=BATCH_ROWS)

    def theirs(run: int) -> None:
        schema = pa.schema([(f"score_{run}", pa.float32())])
        function = lance.batch_udf(schema)(
            lambda batch: pa.record_batch([_score(batch)], schema=schema)
        )
        lance.dataset(directory / "lance").add_columns(
            function, inputs, batch_size=BATCH_ROWS
        )

    def recompute(_: int) -> None:
        lance.dataset(directory / "lance").drop_columns(["score_0"])
        theirs(0)

    def change(run: int) -> None:
        table().update({"float_1": "float_1 + 1"}, where=f"bucket = {run}")

    yield faster(
        "backfill by a cheap function",
        median_ms(ours, RUNS),
        {"Lance": median_ms(theirs, RUNS)},
        2,
    )
    refresh = median_ms(lambda _: ours(0), RUNS, change)
    yield faster(
        "refresh after a 1% change", refresh, {"Lance": median_ms(recompute, RUNS)}, 10
    )
    check(
        table().count_rows("score_0 = float_1 + float_2") == data.num_rows, "backfill"
    )


def epoch(data: pa.Table, directory: Path) -> Iterator[Row]:
    _load(data, directory)

    def consume(batches: Iterable[pa.RecordBatch | pa.Table]) -> None:
        total = sum(int(batch["id"].to_numpy().sum()) for batch in batches)
        check(total == data.num_rows * (data.num_rows - 1) // 2, "epoch")

    def ours(seed: int) -> None:
        table = tarsia.connect(directory / "tarsia").table("t")
        scan = table.scan(
            TRAINING_COLUMNS, batch_size=TRAINING_ROWS, shuffle=True, seed=seed
        )
        consume(scan.to_batches())

    def by_take(seed: int) -> None:
        dataset = lance.dataset(directory / "lance")
        order = np.random.default_rng(seed).permutation(data.num_rows)
        parts = np.array_split(order, max(1, data.num_rows // BATCH_ROWS))
        consume(dataset.take(part, TRAINING_COLUMNS) for part in parts)

    def by_sampler(seed: int) -> None:
        sampler = ShardedBatchSampler(0, 1, randomize=True, seed=seed)
        dataset = lance.dataset(directory / "lance")
        consume(sampler(dataset, batch_size=TRAINING_ROWS, columns=TRAINING_COLUMNS))

    took = median_ms(ours, 5)
    yield faster(
        "shuffled epoch", took, {"Lance, random rows": median_ms(by_take, 1)}, 2
    )
    yield faster(
        "the same",
        took,
        {"Lance, whole batches in random order": median_ms(by_sampler, 3)},
        2,
    )
