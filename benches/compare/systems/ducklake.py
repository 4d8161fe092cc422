"""DuckLake, with its catalog in a DuckDB file. Loading the extension is not timed.

Appends are not inlined in the catalog: in 1.5.5 that changes the last bit of
some floats.
"""

from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import duckdb
import pyarrow as pa

from .base import Unsupported
from .duckdb import DuckDB, quoted

PACKAGE = "duckdb-extension-ducklake"


def _extension() -> Path:
    try:
        installed = files(PACKAGE) or []
    except PackageNotFoundError:
        installed = []
    for file in installed:
        if file.name == "ducklake.duckdb_extension":
            return Path(file.locate())
    raise Unsupported(f"not run: its extension ({PACKAGE} on PyPI) is not installed")


class DuckLake(DuckDB):
    packages = ("duckdb", PACKAGE)
    rewrites_rows = True

    def __init__(self) -> None:
        super().__init__()
        try:
            # DuckDB checks its own signature on the file, whoever packaged it.
            self.connection.execute(f"LOAD {quoted(_extension())}")
        except duckdb.Error as error:
            raise Unsupported(
                f"not run: its extension did not load: {error}"
            ) from error

    def attach(self, path: Path) -> None:
        catalog = quoted(f"ducklake:{path}/catalog.duckdb")
        # The catalog records an absolute path, and each run works on a copy.
        options = f"DATA_PATH {quoted(path / 'data')}, OVERRIDE_DATA_PATH true"
        self.connection.execute(f"ATTACH {catalog} AS db ({options})")

    def load(self, path: Path, data: pa.Table) -> None:
        """`CREATE TABLE AS`"""
        # It has no fixed-size lists.
        columns = [
            f"{field.name}::FLOAT[] AS {field.name}"
            if pa.types.is_fixed_size_list(field.type)
            else field.name
            for field in data.schema
        ]
        sql = f"CREATE TABLE db.t AS SELECT {', '.join(columns)} FROM source"
        self.run(path, sql, data)
