"""Times whole workflows on Tarsia and on the peers that can do them, and checks the results."""

import argparse
import tempfile
from pathlib import Path

import pyarrow as pa

from ..shapes import MIXED
from . import csv_import, distributed, features, snapshots

WORKFLOWS = {
    "snapshots": snapshots.daily,
    "merge": snapshots.merge,
    "backfill": features.backfill,
    "epoch": features.epoch,
    "csv": csv_import.load,
    "ray": distributed.ray_backfill,
    "segments": distributed.many_segments,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare workflows", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORKFLOWS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    scratch = Path(__file__).parents[3] / "target"
    parser.add_argument("--dir", type=Path, default=scratch, help="on a real disk")
    arguments = parser.parse_args()
    data = pa.concat_tables(MIXED.generate(arguments.rows))
    print("| job | Tarsia | compared with | ratio | goal |\n|---|--:|--:|--:|---|")
    for name in arguments.only or WORKFLOWS:
        with tempfile.TemporaryDirectory(dir=arguments.dir) as directory:
            for row in WORKFLOWS[name](data, Path(directory)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
