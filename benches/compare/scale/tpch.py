"""TPC-H over updated tables. DuckDB gives the answers, and DataFusion the time to beat."""

import json
import math
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import datafusion
import duckdb
import pyarrow as pa

import tarsia

from ..workflows.timing import Row, faster, medians_in_turn
from .isolated import failed
from .settings import Settings

CHANGES = [
    "UPDATE lineitem SET l_discount = 0.06, l_shipmode = 'MAIL' WHERE l_partkey % 100 = 3",
    "UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE l_suppkey % 50 = 1",
    "DELETE FROM lineitem WHERE l_orderkey % 1000 = 7",
    "DELETE FROM orders WHERE o_orderkey % 1000 = 7",
    "UPDATE orders SET o_orderpriority = '1-URGENT' FROM customer "
    "WHERE o_custkey = c_custkey AND c_acctbal > 9900",
    "UPDATE customer SET c_acctbal = c_acctbal + 10",
    "UPDATE partsupp SET ps_availqty = ps_availqty + 5 WHERE ps_partkey % 10 = 0",
]
# The queries come with DuckDB's extension, which exists only for an older DuckDB.
PRINT_QUERIES = """
import duckdb, importlib.metadata, json
files = importlib.metadata.files("duckdb-extension-tpch")
extension = next(file for file in files if file.suffix == ".duckdb_extension")
duckdb.load_extension(str(extension.locate()))
print(json.dumps(duckdb.sql("FROM tpch_queries()").fetchall()))
"""


def _same(ours: object, theirs: object) -> bool:
    """Averages of decimals are decimals of six places in DataFusion, and doubles in DuckDB."""
    if isinstance(ours, float) or isinstance(theirs, float):
        return None not in (ours, theirs) and math.isclose(
            float(str(ours)), float(str(theirs)), rel_tol=1e-9, abs_tol=1e-6
        )
    return ours == theirs


def _agree(ours: pa.Table, theirs: pa.Table) -> bool:
    return ours.shape == theirs.shape and all(
        all(map(_same, mine.to_pylist(), other.to_pylist()))
        for mine, other in zip(ours.columns, theirs.columns, strict=True)
    )


def queries(settings: Settings) -> Iterator[Row]:
    generated, plain = settings.directory / "generated", settings.directory / "plain"
    generator = Path(sys.executable).with_name("tpchgen-cli")
    factor = str(1 / settings.shrink)
    subprocess.run(
        [generator, "parquet", "-q", "-s", factor, "-o", generated], check=True
    )
    texts = subprocess.check_output([settings.tpch_python, "-c", PRINT_QUERIES])

    db, peer = tarsia.connect(settings.directory / "db"), datafusion.SessionContext()
    oracle = duckdb.connect(config={"autoinstall_known_extensions": False})
    files = sorted(generated.iterdir())
    for statement in [
        *(f"CREATE TABLE {file.stem} AS SELECT * FROM '{file}'" for file in files),
        *CHANGES,
    ]:
        db.sql(statement)
        oracle.execute(statement)
    plain.mkdir()
    for file in files:
        oracle.table(file.stem).write_parquet(str(plain / file.name))
        peer.register_parquet(file.stem, plain / file.name)

    def compare(job: str, text: str) -> tuple[float, float] | Row:
        try:
            answer = db.sql(text).to_arrow()
        except tarsia.TarsiaError as error:
            return failed(job, str(error))
        if not _agree(answer, pa.table(oracle.sql(text))):
            return failed(job, "the answer is not DuckDB's")
        ours, theirs = medians_in_turn(
            [lambda _: db.sql(text).to_arrow(), lambda _: peer.sql(text).collect()], 1
        )
        return ours, theirs

    total, peer_total, timed = 0.0, 0.0, 0
    for number, text in json.loads(texts):
        job = f"TPC-H query {number}, scale factor {factor}"
        outcome = compare(job, text)
        if len(outcome) == 2:
            ours, theirs = outcome
            total, peer_total, timed = total + ours, peer_total + theirs, timed + 1
            yield faster(job, ours, {"DataFusion": theirs}, 1)
        else:
            yield outcome
    yield faster(f"those {timed} queries", total, {"DataFusion": peer_total}, 1)
