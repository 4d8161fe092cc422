"""Subqueries that use the outer query's columns give DuckDB's answers."""

from collections import Counter

import pyarrow as pa
import pytest

import tarsia
from random_queries import Queries

SETUP = """
CREATE TABLE events (id INT, k INT, s STRING, ts TIMESTAMP, w BIGINT);
INSERT INTO events VALUES
    (1, 1, '1', '2024-01-31 10:00:00', 10), (2, 1, '01', '2024-01-31 11:00:00', 11),
    (3, 2, '2', '2024-02-01 00:00:00', NULL), (4, NULL, NULL, NULL, 5),
    (5, 2, '02', '2024-02-01 05:00:00', 7);
CREATE TABLE days (n INT, k BIGINT, day DATE, tags STRING[]);
INSERT INTO days VALUES
    (1, 1, '2024-01-31', ['1']), (2, 1, '2024-01-31', ['1']), (3, 2, '2024-02-01', ['2', '01']),
    (4, NULL, NULL, NULL), (5, 9, '2023-01-01', [])
"""


def rows(result):
    columns = (column.to_pylist() for column in pa.table(result).columns)
    return Counter(map(repr, zip(*columns, strict=True)))


@pytest.fixture
def both(db, duck):
    db.sql(SETUP)
    duck.execute(SETUP)
    return db, duck


@pytest.mark.parametrize(
    "value",
    [
        "(SELECT count(*) FROM events e WHERE e.ts::DATE = d.day)",
        "(SELECT count(*) FROM events e WHERE e.s = d.k)",
        "(SELECT count(*) FROM (SELECT DISTINCT w FROM events e WHERE e.ts::DATE = d.day))",
        "(SELECT count(*) FROM events e WHERE e.ts < d.day)",
        "(SELECT count(*) FROM events e WHERE e.k IS NOT DISTINCT FROM d.k)",
        "(SELECT count(*) FROM events e WHERE list_contains(d.tags, e.s))",
        "(SELECT count(*) FROM events e WHERE e.k = d.k HAVING count(*) < 2)",
        "(SELECT max(w) + d.n FROM events e WHERE e.k = d.k)",
        "(SELECT max(w) AS n FROM events e WHERE e.id = d.n GROUP BY id)",
        "(SELECT s FROM events e WHERE e.k = d.k ORDER BY ts DESC LIMIT 1)",
        "(SELECT string_agg(s, ',' ORDER BY id) FROM events e WHERE e.id <= d.n)",
        "(SELECT count(*) FROM events e WHERE EXISTS (SELECT 1 FROM days d WHERE d.n = e.id) AND e.k = d.k)",
        "(SELECT count(*) FROM events e WHERE e.id IN (SELECT id FROM events f WHERE f.k = d.k))",
        "EXISTS (SELECT count(*) FROM events e WHERE e.k = d.k)",
        "n > ALL (SELECT count(*) FROM events e WHERE e.k = d.k)",
        "k IN (SELECT e.k FROM events e WHERE e.id = d.n OR e.k = 1)",
    ],
)
def test_a_value(both, value):
    ours, theirs = (
        rows(engine.sql(f"SELECT n, {value} AS v FROM days d")) for engine in both
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("rows_in_order", "expected"),
    [
        ("(SELECT k, w FROM events ORDER BY id DESC) e WHERE e.k = d.k", [11, 10]),
        ("(SELECT w FROM events WHERE id > d.n ORDER BY id DESC LIMIT 2)", [7, 5]),
    ],
)
def test_sorted_rows_stay_in_order(both, rows_in_order, expected):
    for item, end, value in [
        ("array_agg(w)", "", expected),
        ("w", "LIMIT 1", expected[0]),
    ]:
        query = f"SELECT (SELECT {item} FROM {rows_in_order} {end}) AS v FROM days d WHERE n = 1"
        assert both[0].sql(query).to_arrow()["v"].to_pylist() == [value]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(CASE WHEN EXISTS (SELECT 1 FROM events e WHERE e.k = d.k) THEN n END)::INT FROM days d",
        "SELECT n, rank() OVER (ORDER BY (SELECT count(*) FROM events WHERE id < d.n) DESC) FROM days d",
        "SELECT n FROM days d ORDER BY (SELECT count(*) FROM events WHERE id > d.n) LIMIT 2",
        "SELECT n, (SELECT 100 // count(*) FROM events e WHERE e.k = d.k) FROM days d WHERE n < 4",
        "SELECT (SELECT count(*) FROM days), (SELECT count(*) FROM events)::INT",
        """SELECT n FROM (SELECT * FROM days d WHERE n <> 1 AND EXISTS (SELECT 1 FROM events WHERE id = d.n))
        WHERE 100 // (n - 1) > 1""",
        "SELECT k, (SELECT k FROM events WHERE id = d.n) FROM days d",
    ],
)
def test_a_query(both, query):
    ours, theirs = (rows(engine.sql(query)) for engine in both)
    assert ours == theirs


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM days d WHERE (SELECT count(*) FROM events WHERE ts::DATE = d.day) < 2",
        "UPDATE days d SET k = (SELECT w FROM events WHERE ts < d.day ORDER BY ts DESC LIMIT 1) WHERE n > 1",
    ],
)
def test_a_change(both, change):
    for engine in both:
        engine.sql(change)
    ours, theirs = (rows(engine.sql("SELECT n, k FROM days")) for engine in both)
    assert ours == theirs


def test_outer_rows_that_cannot_be_read_again_are_kept(db):
    stream = pa.table({"x": [1, 2, 3]}).to_reader()
    db.register("once", stream)
    below = "(SELECT count(*) FROM range(9) WHERE value < x)"
    assert rows(db.sql(f"SELECT {below} FROM once")) == rows(pa.table({"n": [1, 2, 3]}))
    drawn = "(SELECT random() + 1e-9 AS x FROM range(50))"
    assert rows(db.sql(f"SELECT {below} FROM {drawn}")) == rows(
        pa.table({"n": [1] * 50})
    )


@pytest.mark.parametrize(
    "source",
    [
        "p WHERE {} > 2",
        "p, LATERAL {} l(n) WHERE n > 2",
        "(SELECT *, {} AS n FROM p) q WHERE n > 2",
        "range(1), (SELECT DISTINCT *, {} AS n FROM p) q WHERE n > 2",
    ],
)
def test_the_outer_rows_keep_their_partition_filter(db, source):
    db.sql("""CREATE TABLE p (x INT) PARTITIONED BY (dt INT)
        TBLPROPERTIES ('require_partition_filter' = 'true');
        INSERT INTO p VALUES (1, 1), (5, 1), (5, 2)""")
    below = "(SELECT count(*) FROM range(9) WHERE value < x)"
    query = f"SELECT x FROM {source.format(below)} AND dt = 1"
    assert db.sql(query).to_arrow()["x"].to_pylist() == [5]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("(SELECT w FROM events e WHERE e.s = d.k)", "gives 2 rows"),
        (
            "(SELECT unnest([w, 1]) FROM (SELECT w FROM events WHERE id > d.n ORDER BY id) LIMIT 1)",
            "order of UNNEST",
        ),
        ("(SELECT sum(d.n) FROM events)", "outer columns alone"),
        (
            "EXISTS (SELECT 1 FROM events e WHERE e.k < d.k GROUP BY ROLLUP (w))",
            "ROLLUP",
        ),
    ],
)
def test_refusals(both, value, message):
    with pytest.raises(tarsia.TarsiaError, match=message):
        both[0].sql(f"SELECT {value} FROM days d").to_arrow()


@pytest.mark.parametrize("seed", range(4))
def test_random_queries(db, duck, seed):
    queries = Queries(seed)
    for statement in queries.tables():
        db.sql(statement)
        duck.execute(statement)
    for _ in range(25):
        query = queries.select(depth=1)
        assert rows(db.sql(query)) == rows(duck.sql(query)), query
