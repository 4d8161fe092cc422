"""DuckDB, Polars and pyarrow get the rows that they would get from the same data in memory."""

import math
import pickle
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from polars.testing import assert_frame_equal

import tarsia
from tarsia._pushdown import Pushdown

NAN, NOON = math.nan, datetime(2024, 1, 2, 12)
ODD, HOSTILE = 'a "b". c', "x' OR '1'='1"
DATA = pa.table(
    {
        "id": range(8),
        "i": pa.array([1, 2, None, 4, 5, -6, 7, 2], pa.int32()),
        "f": [1.5, NAN, -NAN, None, -0.0, 0.0, math.inf, -2.0],
        "g": pa.array([0.1, 0.5, NAN, None, 1, 2, 3, 4], pa.float32()),
        "s": ["a", "b", None, HOSTILE, "", "é", "a", "B"],
        "k": pa.array(["z", "y", None, "z", "x", "x", "y", "z"]).dictionary_encode(),
        "b": [True, False, None, True] * 2,
        "d": [date(2024, 1, day) for day in range(1, 9)],
        "ts": [NOON.replace(day=day) for day in range(1, 9)],
        "ns": pa.array(range(8), pa.timestamp("ns", "UTC")),
        "m": pa.array([Decimal(n) / 4 for n in range(8)], pa.decimal128(9, 2)),
        "r": [{"x": n} for n in range(8)],
        ODD: range(8),
    }
)
Pushed = list[tuple[list[str] | None, int]]


@pytest.fixture(scope="module")
def table(tmp_path_factory: pytest.TempPathFactory) -> tarsia.Table:
    """`DATA`, with superseded values and a deleted row beneath it."""
    stale = DATA.set_column(1, "i", pa.array([99] * 8, pa.int32()))
    table = tarsia.connect(tmp_path_factory.mktemp("pushdown")).create_table("t", stale)
    table.update_from(DATA.select(["id", "i"]), on="id")
    table.append(stale.slice(0, 1))
    table.delete("i = 99")
    return table


@pytest.fixture
def pushed(monkeypatch: pytest.MonkeyPatch) -> Pushed:
    """The columns and the number of rows that each read got from the engine."""
    reads: Pushed = []
    original = Pushdown.scan

    def scan(*arguments: Any, **options: Any) -> tarsia.Scan:
        scan = original(*arguments, **options)
        reads.append((sorted(scan.schema.names), scan.count_rows()))
        return scan

    monkeypatch.setattr(Pushdown, "scan", scan)
    return reads


@pytest.mark.parametrize(
    "where",
    [
        "i = 2", "i <> 2", "i > 2 AND s = 'a'", "i < 2 OR i > 5", "i IN (1, 4, 7)", "i NOT IN (1, 4)",
        "i IS NULL", "i IS NOT NULL", "i = 99", "f > 0", "f < 1", "f = 0", "f <> 1.5", "f = 'nan'",
        "g <= 0.1", "s = 'x'' OR ''1''=''1'", "s >= 'a'", "s LIKE 'a%'", "k = 'z'", "k > 'x'", "b", "NOT b",
        "d >= '2024-01-03'", "ts < '2024-01-03 12:00'", "m > 0.5", "r.x = 3", '"a ""b"". c" = 3',
        "id IN (SELECT 2 UNION ALL SELECT 5)",
    ],
)  # fmt: skip
def test_duckdb(
    table: tarsia.Table, duck: duckdb.DuckDBPyConnection, where: str
) -> None:
    duck.from_arrow(DATA).create("plain")
    duck.register("ours", table.to_pyarrow_dataset())
    rows = [
        duck.sql(f"SELECT id, s FROM {name} WHERE {where} ORDER BY id").fetchall()
        for name in ("ours", "plain")
    ]
    assert rows[0] == rows[1]


def test_duckdb_pushes_down(
    table: tarsia.Table, duck: duckdb.DuckDBPyConnection, pushed: Pushed
) -> None:
    dataset = table.to_pyarrow_dataset()  # noqa: F841
    assert duck.sql(
        "SELECT s FROM dataset WHERE i > 4 AND id IN (0, 4, 7)"
    ).fetchall() == [("",)]
    assert pushed[-1] == (["i", "id", "s"], 1)
    assert duck.sql("SELECT count(*) FROM dataset").fetchall() == [(8,)]
    assert duck.sql("SELECT id FROM dataset ORDER BY id DESC LIMIT 1").fetchall() == [
        (7,)
    ]


def test_duckdb_reads_tables_and_scans(
    table: tarsia.Table, duck: duckdb.DuckDBPyConnection
) -> None:
    scan = table.scan(["id", "i"], "i = 2")  # noqa: F841
    duck.register("t", table)
    for _ in range(2):
        assert duck.sql("SELECT sum(id) FROM t WHERE i = 2").fetchall() == [(8,)]
        assert duck.sql(
            "SELECT count(*) FROM scan a JOIN scan b USING (i)"
        ).fetchall() == [(4,)]


c = pl.col


@pytest.mark.parametrize(
    "predicate",
    [
        c("i") == 2, c("i") != 2, ~(c("i") > 2), pl.lit(2) < c("i"), c("i") > 1.5, c("i") < 2**40,
        c("i").is_null(), ~c("i").is_null(), c("i").is_in([1, 4]), ~c("i").is_in([1, 4]), c("i").is_in([]),
        c("i").is_in([1, None], nulls_equal=True), c("i").eq_missing(None), c("i").ne_missing(2),
        c("i").is_between(2, 5), c("i").is_between(2, 5, closed="none"), ~c("i").is_between(2, 5),
        (c("i") == 1) | (c("id") % 2 == 1), ~((c("i") == 2) & (c("id") % 7 == 0)), c("i") > c("i").mean(),
        c("f") > 0, c("f") >= 0, c("f") < 1, ~(c("f") < 1), c("f") == 0, c("f") != 1.5, c("f") == NAN,
        c("f") < NAN, c("f") >= math.inf, c("f").is_in([NAN, 0.0]), c("f").is_in([0.0]), c("g") <= 0.1,
        c("s") == HOSTILE, c("s") > "a", c("s").str.contains("a"), c("k") == "z", c("k") > "x",
        c("b"), ~c("b"), c("d") > date(2024, 1, 3), c("d") >= NOON, c("ts") <= NOON,
        c("ns") > datetime(1970, 1, 1, tzinfo=timezone.utc), c("m") > Decimal("0.5"),
        c("r").struct.field("x") == 3, c(ODD) == 3,
    ],
    ids=str,
)  # fmt: skip
def test_polars(table: tarsia.Table, predicate: pl.Expr) -> None:
    ours = table.to_polars_lazy().filter(predicate).select("s", "id").collect()
    assert_frame_equal(ours, pl.DataFrame(DATA).filter(predicate).select("s", "id"))


@pytest.mark.parametrize(
    ("predicate", "rows"),
    [
        (c("i") > 4, 2),
        (c("i").is_in([1, 4]), 2),
        (c("i").is_between(2, 4), 3),
        (c("i").is_null(), 1),
        (c("f") > 1, 4),
        (c("k") == "x", 2),
        (c("ts") <= NOON, 2),
        ((c("s") == "a") & (c("id") % 2 == 1), 2),
    ],
    ids=str,
)
def test_polars_pushes_down(
    table: tarsia.Table, pushed: Pushed, predicate: pl.Expr, rows: int
) -> None:
    table.to_polars_lazy().filter(predicate).select("id").collect()
    assert pushed == [(sorted({"id", *predicate.meta.root_names()}), rows)]


def test_polars_limits(table: tarsia.Table) -> None:
    lazy = table.to_polars_lazy()
    assert_frame_equal(lazy.collect(), pl.DataFrame(DATA))
    assert lazy.head(3).filter(c("i") == 2).collect()["id"].to_list() == [1]
    assert lazy.filter(c("i") == 2).head(2).collect()["id"].to_list() == [1, 7]
    assert lazy.select(pl.len()).collect().item() == 8


f = pc.field


@pytest.mark.parametrize(
    "expression",
    [
        f("i") > 2, ~(f("i") > 2), pc.scalar(2) >= f("i"), f("i") == 2.0, f("i").isin([1, None]),
        ~f("i").isin([1]), ~(f("f") > 0), ~(f("f") < 0), f("f") != NAN, f("f").is_null(nan_is_null=True),
        ~f("f").is_null(), f("f").isin([NAN]), f("g") > 0.1, f("r", "x") == 3, f(1) == 2, f("b"),
        pc.scalar(True), f("ns") > pa.scalar(3, pa.timestamp("ns", "UTC")),
        ~((f("i") == 2) | (pc.utf8_length(f("s")) == 0)),
    ],
    ids=str,
)  # fmt: skip
def test_pyarrow(table: tarsia.Table, expression: pc.Expression) -> None:
    dataset, expected = (
        table.to_pyarrow_dataset(),
        ds.dataset(DATA).to_table(["s", "id"], expression),
    )
    assert dataset.to_table(["s", "id"], expression) == expected
    assert dataset.count_rows(expression) == expected.num_rows


def test_a_dataset_is_pinned_and_never_silently_empty(
    t: tarsia.Table, tmp_path: Any
) -> None:
    dataset, lazy = t.to_pyarrow_dataset(), t.to_polars_lazy()
    t.delete("true")
    assert lazy.collect().height == 3
    narrowed = pickle.loads(pickle.dumps(dataset.filter(f("id") > 1)))
    assert narrowed.head(1, ["v"]).to_pydict() == {"v": [20]}
    assert narrowed.to_table(filter=f("id") < 3).num_rows == 1
    with pytest.raises(tarsia.InvalidInput, match="nope"):
        dataset.to_table(filter=f("nope") > 1)
    with pytest.raises(tarsia.Unsupported):
        dataset.sort_by("id")
    with pytest.raises(OSError, match="Tarsia dataset"):
        ds.Scanner.from_dataset(dataset).to_table()


def test_a_pushed_filter_counts_as_a_partition_filter(
    db: tarsia.Database, duck: duckdb.DuckDBPyConnection
) -> None:
    t = db.create_table(
        "t", {"p": ["a", "b"], "v": [1, 2]}, "p", {"require_partition_filter": True}
    )
    duck.register("ours", t.to_pyarrow_dataset())
    assert duck.sql("SELECT v FROM ours WHERE p = 'b'").fetchall() == [(2,)]
    assert t.to_polars_lazy().filter(c("p") == "b").collect()["v"].to_list() == [2]


def test_string_views(db: tarsia.Database, duck: duckdb.DuckDBPyConnection) -> None:
    t = db.create_table(
        "t", {"id": [1, 2], "s": pa.array(["a", "b"], pa.string_view())}
    )
    duck.register("ours", t.to_pyarrow_dataset())
    assert duck.sql("SELECT s FROM ours WHERE id = 2").fetchall() == [("b",)]
    assert t.to_polars_lazy().filter(c("s") == "b").collect()["id"].to_list() == [2]
    assert t.to_pandas()["s"].tolist() == ["a", "b"]
