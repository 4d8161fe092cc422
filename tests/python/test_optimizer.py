"""Plans whose result one of DataFusion's optimizer rules would change."""

import threading

import pyarrow as pa
import pytest

SETUP = """
CREATE TABLE t AS SELECT g::BIGINT AS g, x::BIGINT AS x, {'p': x} AS s
FROM (VALUES (1, 10), (1, 20), (2, 5), (3, 7)) v(g, x);
CREATE TABLE u AS SELECT g::BIGINT AS g, y::BIGINT AS y, {'p': y} AS s
FROM (VALUES (1, 100), (1, 200), (9, 300)) v(g, y);
CREATE TABLE nothing (g BIGINT)
"""


@pytest.fixture
def check(db, duck):
    db.sql(SETUP)
    duck.execute(SETUP)

    def rows(result):
        return list(zip(*pa.table(result).to_pydict().values(), strict=True))

    def check(query):
        ours, theirs = rows(db.sql(query)), rows(duck.sql(query))
        if " ORDER BY " not in query.rpartition(")")[2]:
            ours, theirs = sorted(ours, key=repr), sorted(theirs, key=repr)
        assert ours == theirs

    return check


@pytest.mark.parametrize(
    "unique", ["SELECT DISTINCT g AS k FROM t", "SELECT g AS k FROM t GROUP BY g"]
)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, x, count(*) AS n {} ORDER BY k, x DESC",
        "SELECT k, count(*) FROM (SELECT k, x, count(*) AS n {}) GROUP BY k, x",
        "SELECT k, count(*), max(n) FROM (SELECT k, x, count(*) AS n {}) GROUP BY k",
        "WITH c AS (SELECT k, x {}) SELECT k, count(*) FROM c GROUP BY k",
        "SELECT DISTINCT k FROM (SELECT k, x {})",
        "SELECT k, count(*) OVER (ORDER BY k) FROM (SELECT k, x {})",
        "SELECT y FROM u LEFT JOIN (SELECT k, x {}) ON g = k",
    ],
)
def test_a_unique_column_is_no_key_of_a_later_grouping(check, query, unique):
    check(query.format(f"FROM ({unique}) JOIN t ON g = k GROUP BY k, x"))


@pytest.mark.parametrize(
    "query",
    [
        """SELECT * FROM (SELECT 't' AS k, count(*) FROM t UNION ALL SELECT 'u', count(*) FROM u)
        WHERE k = 't'""",
        "SELECT count(*) FROM t HAVING (SELECT max(y) FROM u) > 999",
        "SELECT * FROM (SELECT 1 AS k, g, count(*) FROM t GROUP BY ROLLUP (g)) WHERE k = 2",
    ],
)
def test_a_filter_removes_a_total(check, query):
    check(query)


@pytest.mark.parametrize(
    "hundreds",
    [
        "SELECT count(*) AS n FROM range(10000) GROUP BY value % 100",
        "SELECT DISTINCT value % 100, 100 AS n FROM range(10000)",
        "SELECT count(*) OVER () AS n FROM range(100)",
        "SELECT unnest(range(100)), 100 AS n",
        "SELECT 100 AS n FROM range(1) a, range(100) b",
    ],
)
def test_a_sample_is_of_the_results(db, hundreds):
    """Of a hundred rows, it keeps all or none once in 2^99 runs."""
    sample = db.sql(f"SELECT n FROM ({hundreds}) WHERE random() < 0.5").to_arrow()
    assert 0 < sample.num_rows < 100
    assert set(sample["n"].to_pylist()) == {100}


@pytest.mark.parametrize(
    "query",
    [
        "SELECT g, z.s.p FROM (SELECT u.g, t.s FROM t JOIN u ON t.g < u.g) z",
        "SELECT z.s.p FROM (SELECT {'p': coalesce(u.s.p, 0)} AS s FROM t LEFT JOIN u ON t.g = u.g) z",
        "SELECT t.g FROM t JOIN u ON t.x * 10 = u.s.p + 0",
    ],
)
def test_a_field_of_a_struct_over_a_join(check, query):
    check(query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT g, count(*) OVER () FROM t GROUP BY g ORDER BY g LIMIT 1",
        "SELECT -g AS g FROM (SELECT DISTINCT g FROM t) ORDER BY g LIMIT 1",
        "SELECT DISTINCT -g AS g FROM (SELECT DISTINCT g FROM t) ORDER BY g LIMIT 1",
        "SELECT m AS g, g AS m FROM (SELECT g, max(x) AS m FROM t GROUP BY g) ORDER BY 1 LIMIT 1",
        "SELECT max(v) FROM (SELECT 1 AS v FROM t UNION ALL SELECT 2 FROM nothing)",
    ],
)
def test_a_shortcut_through_an_aggregate(check, query):
    check(query)


def test_the_top_groups_keep_their_shortcut(db, check):
    query = "SELECT g, max(x) AS m FROM t GROUP BY g ORDER BY m DESC NULLS LAST LIMIT 2"
    check(query)
    assert "lim=[2]" in str(db.sql(f"EXPLAIN {query}").to_arrow().to_pylist())


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a.g, y, count(*) FROM {} GROUP BY 1, 2",
        "SELECT a.g, y FROM {} ORDER BY 1, 2",
    ],
)
def test_a_join_of_sorted_rows_is_not_sorted(check, query):
    sides = "(SELECT g FROM t ORDER BY g) a JOIN (SELECT g, y FROM u ORDER BY y) b"
    check(query.format(f"{sides} ON a.g = b.g"))


@pytest.mark.parametrize(
    "call",
    [
        "count(*) OVER (PARTITION BY g ORDER BY x ROWS 1 PRECEDING)",
        "count(*) OVER (ORDER BY x ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)",
        "max(x) OVER (ORDER BY x DESC ROWS 1 PRECEDING)",
        "max(x) OVER (ORDER BY x ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)",
    ],
)
def test_a_windows_results_are_not_sorted(check, call):
    check(f"SELECT {call} AS n FROM t ORDER BY n")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT g AS a, g AS b FROM t UNION ALL SELECT g, g FROM u ORDER BY a, b",
        """SELECT t.g AS a, u.g AS b, y FROM t JOIN u ON t.g = u.g
        UNION ALL SELECT g, 2, 1 FROM u ORDER BY a, y, b""",
    ],
)
def test_a_union_with_equal_keys_is_sorted(check, query):
    check(query)


@pytest.mark.parametrize(
    "test",
    [
        r"regexp_like(s, 'a\\b')",
        r"s ~ '\\'",
        r"s ~* 'A\x5c'",
        r"s ~ ('a\' || '\')",
        "s !~ 'b$|%'",
    ],
)
def test_a_regex_matches_a_backslash(db, test):
    db.sql(r"CREATE TABLE t AS SELECT * FROM (VALUES ('a\b\'), ('ab'), ('a%')) v(s)")
    db.sql(f"DELETE FROM t WHERE {test}")
    assert db.sql("SELECT s FROM t").to_arrow()["s"].to_pylist() == ["ab", "a%"]


@pytest.mark.parametrize(
    ("test", "share"),
    [
        ("random() BETWEEN 0.4 AND 0.6", 0.2),
        ("random() NOT BETWEEN 0.4 AND 0.6", 0.8),
        ("(random() * 2)::INT::STRING ~ '^0|1$'", 1),
    ],
)
def test_a_test_draws_once(db, test, share):
    """The margin is twelve standard deviations."""
    kept = db.sql(f"SELECT * FROM range(10000) WHERE {test}").to_arrow().num_rows
    assert kept / 10000 == pytest.approx(share, abs=0.05)


def test_partitioned_joins_finish(db):
    db.sql("""
        CREATE TABLE t (a BIGINT, b BIGINT NOT NULL, c BIGINT);
        INSERT INTO t VALUES (1, 4, NULL), (1, 2, NULL), (3, 4, -1), (NULL, 0, 5);
        INSERT INTO t VALUES (2, 4, 1), (1, 3, NULL), (NULL, 3, 5), (1, 1, 1);
        CREATE TABLE u (a BIGINT, b BIGINT NOT NULL, c BIGINT);
        INSERT INTO u VALUES (NULL, 3, -1), (1, 1, NULL), (1, 2, -1), (2, 3, NULL);
        INSERT INTO u VALUES (3, 3, 5), (NULL, 3, 1), (2, 0, -1), (1, 3, 1);
        SET datafusion.optimizer.hash_join_single_partition_threshold = 0;
        SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0;
        SET datafusion.execution.target_partitions = 3;
        SET datafusion.execution.batch_size = 2
    """)
    unmatched = "SELECT * FROM u z WHERE NOT EXISTS (SELECT 1 FROM t y WHERE y.a = z.c)"
    query = f"""SELECT * FROM u z WHERE a = 2 AND NOT EXISTS (SELECT 1 FROM ({unmatched}) y WHERE y.c = z.c)
        ORDER BY a, c NULLS FIRST, b"""
    results = []

    def run():
        results.extend(db.sql(query).to_arrow().to_pylist() for _ in range(15))

    worker = threading.Thread(target=run, daemon=True)
    worker.start()
    worker.join(60)
    assert results == [[{"a": 2, "b": 3, "c": None}]] * 15
