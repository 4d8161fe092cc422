"""Measures Tarsia at scale: long, wide and old tables, little memory, S3 and TPC-H."""

import argparse
import tempfile
from pathlib import Path

from . import aging, growth, limits, remote, segments, spilling, text, tpch, width
from .settings import Settings

MEASUREMENTS = {
    "rows": growth.tenfold,
    "memory": spilling.under_a_limit,
    "text": text.large_values,
    "commits": aging.many_commits,
    "patches": aging.many_patches,
    "added": aging.many_added_columns,
    "columns": width.many_columns,
    "segments": segments.many_segments,
    "s3": remote.with_latency,
    "limits": limits.at_and_past,
    "tpch": tpch.queries,
}


def main() -> None:
    target = Path(__file__).parents[3] / "target"
    parser = argparse.ArgumentParser(prog="compare scale", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(MEASUREMENTS))
    parser.add_argument(
        "--rows",
        type=int,
        default=1_000_000,
        help="of the mixed shape",
    )
    parser.add_argument(
        "--shrink", type=int, default=1, help="divides every other size"
    )
    parser.add_argument("--dir", type=Path, default=target, help="on a real disk")
    parser.add_argument(
        "--minio",
        type=Path,
        default=target / "minio/bin/minio",
        help="by default, the one that tests/run-servers installs",
    )
    parser.add_argument(
        "--tpch-python", type=Path, default=target / "compare/tpch/bin/python"
    )
    given = parser.parse_args()
    print("| job | Tarsia | compared with | ratio | goal |\n|---|--:|--:|--:|---|")
    for name in given.only or MEASUREMENTS:
        with tempfile.TemporaryDirectory(dir=given.dir) as directory:
            settings = Settings(
                Path(directory),
                given.rows,
                given.shrink,
                given.minio,
                given.tpch_python,
            )
            for row in MEASUREMENTS[name](settings):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
