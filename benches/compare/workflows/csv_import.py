"""Loading a CSV file, with types to be found."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import tarsia

from .timing import Row, check, faster, median_ms


def load(data: pa.Table, directory: Path) -> Iterator[Row]:
    file = directory / "rows.csv"
    pyarrow.csv.write_csv(data.select(range(0, data.num_columns - 1, 5)), file)

    def ours(run: int) -> None:
        command = ["import", directory / "tarsia", f"t{run}", file]
        subprocess.run(
            [sys.executable, "-m", "tarsia", *map(str, command)],
            check=True,
            capture_output=True,
        )

    def theirs(run: int) -> None:
        config = {"autoinstall_known_extensions": False}
        with duckdb.connect(
            directory / f"{run}.duckdb", config={**config}
        ) as connection:
            connection.execute("CREATE TABLE t AS FROM read_csv(?)", [str(file)])

    job = f"import {file.stat().st_size / 1e6:.0f} MB of CSV, starting the command"
    yield faster(job, median_ms(ours, 3), {"DuckDB": median_ms(theirs, 3)}, 1)
    loaded = tarsia.connect(directory / "tarsia").table("t0").scan("id").to_arrow()
    check(pc.sum(loaded["id"]) == pc.sum(data["id"]), "import")
