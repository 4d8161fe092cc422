"""Queries whose answer in DataFusion alone would be wrong give DuckDB's."""

import math

import duckdb
import pyarrow as pa
import pytest

import tarsia

SETUP = """
CREATE TABLE z AS SELECT * FROM (VALUES (1, 'z1'), (2, 'z2'), (NULL, 'z0')) v(k, z);
CREATE TABLE m AS SELECT * FROM (VALUES (2, 'm2'), (3, 'm3'), (NULL, 'm0')) v(k, m);
CREATE TABLE a AS SELECT * FROM (VALUES (1, 'a1'), (3, 'a3'), (4, 'a4')) v(k, a);
CREATE TABLE s AS SELECT * FROM (VALUES (1, 10), (1, 11), (2, 11)) v(k, w);
CREATE TABLE r AS SELECT * FROM (VALUES
    (1, 1, 1), (2, 0, 0), (3, -3, 1), (4, 0, 0), (5, 5, 1), (6, 1, 0), (7, -1, 0), (8, -1, 5), (9, 1, 5)
) v(id, n, d);
CREATE TABLE x AS SELECT id, CAST(x AS DOUBLE) AS x FROM (VALUES
    (1, '1e17'), (2, '1'), (3, '2'), (4, NULL), (5, NULL), (6, NULL), (7, '-1'), (8, '4'), (9, '5'), (10, '5')
) v(id, x);
CREATE TABLE spans AS SELECT id, CAST(ts AS TIMESTAMP) AS ts, TIMESTAMP '2024-01-01 00:00:00' AS t0
FROM (VALUES
    (1, '2024-03-01 00:00:00'), (2, '2024-01-02 00:00:00'),
    (3, '2024-01-01 05:07:00'), (4, '2023-12-30 22:00:00')
) v(id, ts)
"""
FLOATS = pa.table(
    {"f": [-math.nan, math.nan, -math.inf, -1.0, -0.0, 0.0, 2.0, math.inf, None]}
)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    ours = tarsia.connect(tmp_path_factory.mktemp("db"))
    theirs = duckdb.connect(config={"autoinstall_known_extensions": False})
    ours.sql(SETUP)
    ours.create_table("stored", FLOATS)
    ours.register("given", FLOATS)
    theirs.execute(SETUP)
    theirs.register("given", FLOATS)
    theirs.execute("CREATE TABLE stored AS FROM given")
    return ours, theirs


def rows(table):
    def plain(value):
        return repr(round(value, 9) + 0) if isinstance(value, float) else repr(value)

    columns = (map(plain, column.to_pylist()) for column in table.columns)
    return list(zip(*columns, strict=True))


def check(engines, query):
    ours, theirs = (rows(pa.table(engine.sql(query))) for engine in engines)
    order = list if " ORDER BY " in query.rpartition(")")[2] else sorted
    assert theirs
    assert order(ours) == order(theirs)


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM z {} JOIN m USING (k)",
        "SELECT * FROM z NATURAL {} JOIN m",
        "SELECT k, z.k AS zk, m.k AS mk FROM z {} JOIN m USING (k) WHERE k > 1",
        "SELECT m.*, k + 1 FROM z {} JOIN m USING (k)",
        "SELECT * EXCLUDE (z) REPLACE (k * 2 AS m) FROM z {} JOIN m USING (k)",
        "SELECT * FROM z FULL JOIN m USING (k) {} JOIN a USING (k)",
        "SELECT * FROM a {} JOIN (z FULL JOIN m USING (k)) USING (k)",
        "SELECT j.k, j.m FROM (z {} JOIN m USING (k)) AS j",
        "SELECT k, w FROM z {} JOIN m USING (k), (SELECT 7 AS w)",
        "SELECT k, n FROM z {} JOIN m USING (k) JOIN r ON id = k",
        "SELECT k, count(*) FROM s {} JOIN m USING (k) GROUP BY k HAVING k > 0",
        "SELECT z, m FROM z {} JOIN m USING (k) ORDER BY k DESC NULLS LAST LIMIT 2",
        "SELECT -k AS k FROM s {} JOIN a USING (k) ORDER BY k",
        "SELECT k, rank() OVER (ORDER BY k) FROM z {} JOIN m USING (k)",
        "SELECT * FROM z {} JOIN m USING (k) WHERE k IN (SELECT k FROM s)",
        "SELECT * FROM (SELECT k FROM z) {} JOIN (SELECT k FROM m) USING (k)",
        "WITH c AS (SELECT * FROM z {} JOIN m USING (k)) SELECT k FROM c UNION ALL SELECT k FROM a",
        "SELECT (SELECT z FROM z {} JOIN m USING (k) WHERE k = id) FROM r",
        (
            "SELECT list_transform([1], lambda e: e + k), list_transform([1], lambda k: k)"
            " FROM z {} JOIN m USING (k)"
        ),
        "SELECT k, e FROM z {} JOIN m USING (k), UNNEST([k, 9]) AS u(e)",
    ],
)
def test_a_join_with_using_has_one_key(engines, query, kind):
    check(engines, query.format(kind))


@pytest.mark.parametrize(
    "source", ["stored", "given", "(SELECT n / d AS f FROM r) AS t"]
)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT f FROM {} WHERE f < 0",
        "SELECT f FROM {} WHERE f > 1",
        "SELECT f FROM {} WHERE -f > 1",
        "SELECT f FROM {} WHERE f IN ('NaN'::DOUBLE, 2, 3, 4, 5)",
        "SELECT f - f < 0, f * 0 > 1, greatest(f - f, 1) FROM {}",
        "SELECT min(f), max(f), count(DISTINCT f), sum(f) > 0 FROM {}",
        "SELECT sum(f) < 0 FROM {} WHERE NOT isnan(f)",
        "SELECT f, count(*) FROM {} GROUP BY f",
        "SELECT f FROM {} ORDER BY f LIMIT 3",
        "SELECT f FROM {} GROUP BY f ORDER BY f LIMIT 2",
        "SELECT DISTINCT f FROM {} ORDER BY f DESC NULLS LAST LIMIT 2",
        "SELECT max(f) AS m FROM {} GROUP BY f > 1 ORDER BY m DESC NULLS LAST LIMIT 1",
        "SELECT count(*) OVER (PARTITION BY round(f)), rank() OVER (ORDER BY round(f)) FROM {}",
    ],
)
def test_there_is_one_nan_and_one_zero(engines, query, source):
    check(engines, query.format(source))


@pytest.mark.parametrize(
    "frame",
    [
        "ROWS 1 PRECEDING",
        "ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING",
        "RANGE BETWEEN CURRENT ROW AND 2 FOLLOWING",
        "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        "sum(x)",
        "avg(x)",
        "avg(CAST(x AS BIGINT))",
        "avg(1 / (id - 2))",
        "sum(DISTINCT x)",
        "sum(x) FILTER (WHERE id <> 8)",
        "var_pop(x)",
        "stddev(x)",
        "var_samp(id)",
        "stddev_pop(x::FLOAT)",
        "covar_pop(x, id)",
        "bool_or(x > 3)",
        "bit_and(id)",
    ],
)
def test_a_row_that_left_its_frame_has_no_effect(engines, call, frame):
    window = f"{call} OVER (ORDER BY id {frame})"
    check(engines, f"SELECT * FROM (SELECT id, {window} FROM x) WHERE id > 4")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT array_agg(id) OVER (ORDER BY id), row_number() OVER (ORDER BY id DESC) FROM r",
        "SELECT string_agg(a, ',') OVER (ORDER BY k), rank() OVER (ORDER BY k DESC) FROM a",
        (
            "SELECT id, ts - t0 > INTERVAL '1 day', ts - t0 = INTERVAL '1 day',"
            " ts - t0 < INTERVAL '1 month' FROM spans"
        ),
        "SELECT id FROM spans WHERE ts - t0 BETWEEN INTERVAL '-2 days' AND INTERVAL '1 day'",
        "SELECT id FROM spans WHERE ts - t0 IN (INTERVAL '1 day', INTERVAL '60 days')",
        "SELECT greatest(ts - t0, INTERVAL '2 days') = INTERVAL '48 hours', id FROM spans",
        (
            "SELECT extract(day FROM ts - t0), extract(hour FROM ts - t0), extract(minute FROM ts - t0)"
            " FROM spans"
        ),
        "SELECT n FROM (VALUES (1, INTERVAL '25 hours'), (2, INTERVAL '1 day')) v(n, i) ORDER BY i",
        "SELECT k, (SELECT max(w) FROM s WHERE s.k = z.k HAVING count(*) < 2) FROM z",
        "SELECT k, (SELECT count(*) FROM s WHERE s.k = z.k HAVING count(*) <> 1) FROM z",
        "SELECT k, k = ANY([1, NULL]), k > ANY([1, NULL]), k <> ANY([1, 1]), k = ANY([]::INT[]) FROM z",
        "WITH c AS (SELECT random() AS v FROM r) SELECT count(*) FROM c p JOIN c q ON p.v = q.v",
        (
            "WITH c AS (SELECT random() AS v FROM r), d AS (SELECT v FROM c) SELECT count(*)"
            " FROM d p JOIN d q USING (v)"
        ),
        (
            "SELECT d IN (4.07, 1.5), d BETWEEN 4.07 AND 9.5, d = f, d < f * 1e30, coalesce(4.07, d) = d"
            " FROM (VALUES (4.07::DECIMAL(10, 2), 4.07::DOUBLE)) v(d, f)"
        ),
        "SELECT CAST(1.005 AS DECIMAL(10, 2)), CAST(1234567.89 AS DECIMAL(38, 18))",
        "SELECT x FROM (VALUES (1::DOUBLE), ('NaN'::DOUBLE), (2::DOUBLE)) v(x) GROUP BY x ORDER BY x LIMIT 1",
        "SELECT DISTINCT ON (1) k, w FROM s ORDER BY 1, w",
        "SELECT k, w, count(*) FROM s GROUP BY ROLLUP (1, 2)",
        "SELECT k, max(w) - k AS n, min(w) AS w FROM s GROUP BY k ORDER BY min(w)",
        "SELECT (SELECT max(w) FROM s WHERE s.k = z.k), (SELECT max(w) FROM s WHERE s.k = z.k + 1) FROM z",
        "SELECT CASE WHEN k = 1 THEN 4.07 ELSE k::DECIMAL(10, 2) END = 4.07 FROM z",
        "SELECT " + "coalesce(2 * " * 16 + "k" + ", 1)" * 16 + " FROM z",
        (
            "SELECT count(*) OVER (ORDER BY d RANGE INTERVAL '1 day' PRECEDING), rank() OVER (ORDER BY d)"
            " FROM (SELECT ts::DATE AS d FROM spans)"
        ),
        "SELECT d = f, d = 0.1::FLOAT FROM (VALUES (0.1::DECIMAL(10, 2), 0.1::FLOAT)) v(d, f)",
        "SELECT w FROM s JOIN x ON CAST(CAST(k AS TEXT) AS DOUBLE) = x",
        "SELECT id FROM x GROUP BY id HAVING sum(x) IN (SELECT x + 1 FROM x)",
        "SELECT a.id FROM spans a JOIN (SELECT INTERVAL '1 day' AS i) b ON ts - t0 = i",
        (
            "SELECT array_agg(DISTINCT x ORDER BY x), array_agg(x ORDER BY -x),"
            " percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM x"
        ),
        "SELECT x * 2, id + 1, count(*) FROM x GROUP BY ROLLUP (x * 2, id + 1)",
        "SELECT k, w FROM z, LATERAL (SELECT DISTINCT w FROM s WHERE s.k = z.k AND z.k > 1) l",
        "SELECT k, w FROM z, LATERAL (SELECT DISTINCT w FROM s WHERE s.k = z.k) l",
        "SELECT k, w FROM z, LATERAL (SELECT DISTINCT w FROM s WHERE s.k >= z.k) l",
        "SELECT DATE '9999-12-31' UNION ALL SELECT ts FROM spans",
        "SELECT round(x, 400), round(x, -400), trunc(x, 400) FROM x WHERE x BETWEEN 1 AND 9",
        "SELECT k FROM s WHERE k + 9007199254740991 IN (9007199254740993, 1.5)",
        "SELECT -id AS id, n FROM r ORDER BY r.id DESC LIMIT 3",
        "SELECT k, max(w) AS w FROM s GROUP BY k HAVING w > 10 AND min(w) < 11",
        "SELECT w AS v, count(*) AS w FROM s GROUP BY 1 HAVING w > 1",
        "SELECT k, max(w) AS w, count(*) AS n FROM s GROUP BY k ORDER BY max(s.w) / n",
        "SELECT DATE '9999-12-31' IN (SELECT ts FROM spans), ts IN (SELECT DATE '9999-12-31') FROM spans",
    ],
)
def test_query(engines, query):
    check(engines, query)
