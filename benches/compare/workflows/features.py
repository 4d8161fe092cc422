"""Backfills by a Python function, and shuffled reads for training."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.sampler import ShardedBatchSampler

import tarsia

from ..shapes import VECTOR_WIDTH
from .timing import Row, check, faster, median_ms

RUNS = 7
BATCH_ROWS = 65_536
TRAINING_COLUMNS = ["id", "float_0", "float_1", "count_0", "embedding"]
TRAINING_ROWS = 1024
WEIGHTS = np.linspace(-1, 1, VECTOR_WIDTH, dtype=np.float32)


@dataclass(frozen=True)
class Feature:
    """A cheap function, and how an update changes its first input."""

    name: str
    inputs: list[str]
    function: Callable[[pa.RecordBatch], pa.Array]
    changed: str


def _linear_score(batch: pa.RecordBatch) -> pa.Array:
    vectors = batch["embedding"].flatten().to_numpy().reshape(batch.num_rows, -1)
    return pa.array(np.einsum("ij,j->i", vectors, WEIGHTS))


FEATURES = [
    Feature(
        "the sum of two floats",
        ["float_1", "float_2"],
        lambda batch: pc.add(batch["float_1"], batch["float_2"]),
        "float_1 + 1",
    ),
    Feature(
        "a text's length",
        ["token_0"],
        lambda batch: pc.utf8_length(batch["token_0"]),
        "token_0 || '!'",
    ),
    Feature(
        "a vector's linear score",
        ["embedding"],
        _linear_score,
        "array_reverse(embedding)",
    ),
]


def _load(data: pa.Table, directory: Path) -> None:
    tarsia.connect(directory / "tarsia").create_table("t", data)
    lance.write_dataset(data, directory / "lance")


def backfill(data: pa.Table, directory: Path) -> Iterator[Row]:
    _load(data, directory)
    for feature in FEATURES:
        yield from _backfill(feature, data, directory)


def _backfill(feature: Feature, data: pa.Table, directory: Path) -> Iterator[Row]:
    function, inputs = feature.function, feature.inputs
    kind = function(data[:1].to_batches()[0]).type

    def output(run: int) -> str:
        return f"from_{inputs[0]}_{run}"

    def table() -> tarsia.Table:
        return tarsia.connect(directory / "tarsia").table("t")

    def ours(run: int) -> tarsia.WriteResult:
        return table().backfill(output(run), function, inputs, batch_size=BATCH_ROWS)

    def theirs(run: int) -> None:
        schema = pa.schema([(output(run), kind)])
        udf = lance.batch_udf(schema)(
            lambda batch: pa.record_batch([function(batch)], schema=schema)
        )
        lance.dataset(directory / "lance").add_columns(
            udf, inputs, batch_size=BATCH_ROWS
        )

    def drop(_: int) -> None:
        lance.dataset(directory / "lance").drop_columns([output(0)])

    def change(run: int) -> None:
        table().update({inputs[0]: feature.changed}, where=f"bucket = {run}")

    full, peers = median_ms(ours, RUNS), {"Lance": median_ms(theirs, RUNS)}
    yield faster(f"backfill {feature.name}", full, peers, 2)
    refresh = median_ms(lambda _: ours(0), RUNS, change)
    peers = {"Lance": median_ms(lambda _: theirs(0), RUNS, drop)}
    yield faster("refresh it after a 1% change", refresh, peers, 10)
    for batch in table().scan([*inputs, output(0)]).to_batches():
        check(np.allclose(batch[output(0)], function(batch), atol=1e-4), "backfill")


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
