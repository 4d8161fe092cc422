"""Reading the latest version."""

import duckdb
import polars as pl
import pyarrow as pa

from .base import Call, Feature
from .common import (
    ALL,
    CHANGED_ROWS,
    COUNT,
    HITS,
    NARROW,
    NONE,
    ROWS,
    SOME,
    filter_feature,
    scan_feature,
)


def _by_duckdb(c: Call) -> object:
    rows = duckdb.from_arrow(c.t.to_pyarrow_dataset())
    return pa.table(rows.filter("bucket = 7").select(*NARROW))


READS = [
    Feature(
        "scan",
        ALL,
        "plain",
        ROWS,
        sql="SELECT * FROM t",
        python=lambda c: c.t.to_arrow(),
    ),
    scan_feature("scan 3 columns", "plain", ROWS),
    scan_feature("scan 3 changed columns", "changed", CHANGED_ROWS),
    Feature(
        "first 10 rows",
        NONE,
        "plain",
        "10",
        sql="SELECT * FROM t LIMIT 10",
        python=lambda c: c.t.scan(limit=10).to_arrow(),
    ),
    filter_feature("filter to 1%", "plain", "bucket = 7"),
    filter_feature("find by key", "plain", "id = 500"),
    Feature(
        "take 1,000",
        SOME,
        "plain",
        "1000",
        python=lambda c: c.t.take(c.tables["picks"]["index"].to_numpy()),
    ),
    Feature(
        "count",
        NONE,
        "changed",
        CHANGED_ROWS,
        sql=COUNT,
        python=lambda c: c.t.count_rows(),
    ),
    Feature(
        "count by text",
        SOME,
        "plain",
        "count(*) FILTER (label < 'f')",
        sql=f"{COUNT} WHERE label < 'f'",
        python=lambda c: c.t.count_rows("label < 'f'"),
    ),
    Feature(
        "group",
        SOME,
        "plain",
        "100",
        sql="SELECT bucket, sum(amount), max(label) FROM t GROUP BY bucket",
    ),
    Feature(
        "shuffled epoch",
        ALL,
        "plain",
        ROWS,
        python=lambda c: c.t.scan(shuffle=True, seed=1, batch_size=1024).to_arrow(),
    ),
    Feature("filter in DuckDB", SOME, "plain", HITS, python=_by_duckdb, rust=False),
    Feature(
        "filter in Polars",
        SOME,
        "plain",
        HITS,
        python=lambda c: (
            c.t.to_polars_lazy().filter(pl.col("bucket") == 7).select(NARROW).collect()
        ),
        rust=False,
    ),
]
