from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import tarsia


@pytest.fixture
def db(tmp_path: Path) -> tarsia.Database:
    return tarsia.connect(tmp_path / "db")


@pytest.fixture
def t(db: tarsia.Database) -> tarsia.Table:
    return db.create_table(
        "t", pa.table({"id": [1, 2, 3], "v": [10, 20, 30], "s": ["a", "b", None]})
    )


@pytest.fixture
def duck() -> Iterator[duckdb.DuckDBPyConnection]:
    offline = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with duckdb.connect(config={**offline}) as connection:
        yield connection
