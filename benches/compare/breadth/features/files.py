"""Import, export and adoption. The slower formats get a part of the rows."""

from .base import Feature
from .common import ALL, COUNT, HITS, PART, ROWS, scan_feature

# By the share of the rows: their name in `Inputs`, their state, and their count.
_SHARES = {
    "": ("whole", "plain", ROWS),
    "10% ": ("tenth", "tenth", PART),
    "1% ": ("extra", "extra", HITS),
}


def _import(share: str, ending: str) -> Feature:
    stem, _, rows = _SHARES[share]
    file = f"{stem}.{ending}"
    return Feature(
        f"import {share}{ending}",
        ALL,
        "none",
        rows,
        COUNT,
        f"CREATE TABLE t AS SELECT * FROM '{{folder}}/{file}'",
        command=f"import db t ../{file}",
        reads_file=file,
    )


def _export(share: str, ending: str) -> Feature:
    _, state, rows = _SHARES[share]
    file = f"out.{ending}"
    return Feature(
        f"export {share}{ending}",
        ALL,
        state,
        rows,
        sql="SELECT * FROM t",
        python=lambda c: c.t.export(c.folder / "work" / file),
        command=f"export db t {file}",
        writes_file=file,
    )


FILES = [
    *(_import("", ending) for ending in ("parquet", "arrow")),
    *(_import("10% ", ending) for ending in ("csv", "jsonl")),
    *(_import("1% ", ending) for ending in ("tsv", "csv.gz", "jsonl.zst")),
    _export("", "parquet"),
    *(_export("10% ", ending) for ending in ("csv", "jsonl")),
    *(_export("1% ", ending) for ending in ("tsv", "csv.gz", "jsonl.zst", "xlsx")),
    Feature(
        "adopt",
        ALL,
        "none",
        ROWS,
        COUNT,
        python=lambda c: c.db.adopt("t", c.folder / "whole.parquet"),
        command="adopt db t ../whole.parquet",
    ),
    scan_feature("scan 3 adopted columns", "adopted", ROWS),
]
