"""A table on S3, with 20 ms added to each request. Every job opens the table first."""

from collections.abc import Callable, Iterator

import lance
import numpy as np
import pyarrow as pa

import tarsia

from ..shapes import MIXED
from ..workflows.timing import Row, check, faster, median_ms
from . import s3
from .settings import Settings

DELAY_SECONDS = 0.02
RUNS = 5


def with_latency(settings: Settings) -> Iterator[Row]:
    if not settings.minio.exists():
        raise SystemExit(f"{settings.minio} is missing: tests/run-servers installs it")
    with s3.serve(settings.minio, settings.directory) as proxy:
        yield from _compare(proxy, pa.concat_tables(MIXED.generate(settings.rows)))


def _compare(proxy: s3.Proxy, data: pa.Table) -> Iterator[Row]:
    ours, theirs = f"s3://{s3.BUCKET}/tarsia", f"s3://{s3.BUCKET}/lance"
    options, columns = proxy.storage_options, MIXED.scanned
    tarsia.connect(ours, options).create_table("t", data)
    lance.write_dataset(data, theirs, storage_options=options)
    proxy.delay = DELAY_SECONDS
    positions = np.random.default_rng(0).choice(data.num_rows, 1000).tolist()

    def table() -> tarsia.Table:
        return tarsia.connect(ours, options).table("t")

    def dataset() -> lance.LanceDataset:
        return lance.dataset(theirs, storage_options=options)

    def update_lance(run: int) -> None:
        target = dataset()
        projection = {"id": "id", "float_0": "float_1 + float_2"}
        source = target.to_table(projection, filter=f"bucket = {run}")
        merge = target.merge_insert("id").when_matched_update_all()
        merge.write_mode("rewrite_columns").execute(source)

    def measure(step: Callable[[int], object]) -> tuple[float, int]:
        before = proxy.requests
        return median_ms(step, RUNS), (proxy.requests - before) // RUNS

    jobs: dict[str, tuple[Callable[[int], object], Callable[[int], object]]] = {
        "scan 10 columns": (
            lambda _: table().scan(columns).to_arrow(),
            lambda _: dataset().to_table(columns),
        ),
        "take 1,000 rows": (
            lambda _: table().take(positions, columns),
            lambda _: dataset().take(positions, columns),
        ),
        "update a scattered 1%": (
            lambda run: table().update(
                {"float_0": "float_1 + float_2"}, f"bucket = {run}"
            ),
            update_lance,
        ),
    }
    for name, steps in jobs.items():
        (took, requests), (lance_took, lance_requests) = map(measure, steps)
        peer = {f"Lance, {lance_requests} requests,": lance_took}
        yield faster(f"{name} on S3, {requests} requests", took, peer, 2)
    written = ["id", "float_0"]
    expected = dataset().to_table(written).sort_by("id")
    check(table().scan(written).to_arrow().equals(expected), "updates on S3")
