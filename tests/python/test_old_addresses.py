"""A write by `_rowid`s from before an OPTIMIZE finds their rows, or fails."""

import pytest

import tarsia


@pytest.fixture
def moved(db):
    db.sql("""
        CREATE TABLE m (id INT, a INT);
        INSERT INTO m VALUES (1, 1); INSERT INTO m VALUES (2, 2), (3, 3), (4, 4);
        CREATE TEMPORARY TABLE s AS SELECT _rowid AS r, a * 10 AS v FROM m WHERE id < 4;
        DELETE FROM m WHERE id = 3;
        OPTIMIZE m
    """)
    return db.table("m")


def values(table, column="a"):
    return table.scan(["id", column]).to_arrow().sort_by("id")[column].to_pylist()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("UPDATE m SET a = v FROM s WHERE m._rowid = s.r", [10, 20, 4]),
        ("UPDATE m x SET a = 0 WHERE 0 = x._rowid", [0, 2, 4]),
        ("DELETE FROM m WHERE _rowid IN (0, 4294967296)", [4]),
        ("DELETE FROM m WHERE _rowid IN (@old)", [4]),
        ("DELETE FROM m WHERE id IN (_rowid, 2)", [1, 4]),
        (
            "DELETE FROM m WHERE _rowid IN (SELECT _rowid FROM m EXCEPT SELECT r FROM s)",
            [1, 2],
        ),
        (
            "DELETE FROM m WHERE _rowid NOT IN (SELECT _rowid FROM m WHERE id = 4 UNION SELECT r FROM s)",
            [1, 2, 4],
        ),
        (
            "DELETE FROM m WHERE NOT EXISTS (SELECT 1 FROM s WHERE r IN (m._rowid, 77))",
            [1, 2],
        ),
        ("DELETE FROM m WHERE 0 NOT IN (_rowid, 77)", [1]),
        (
            "UPDATE m SET a = CASE 0 WHEN 77 THEN 7 WHEN _rowid THEN 10 END",
            [10, None, None],
        ),
        (
            """DELETE FROM m WHERE _rowid IN (SELECT r FROM
            (SELECT _rowid AS r FROM m UNION ALL SELECT r FROM s) GROUP BY r HAVING count(*) = 1)""",
            [1, 2],
        ),
        ("DELETE FROM m WHERE _rowid > (SELECT min(_rowid) FROM m)", [1]),
        (
            "DELETE FROM m WHERE (SELECT b._rowid FROM m b WHERE b.id = m.id) NOT IN (SELECT r FROM s)",
            [1, 2],
        ),
        (
            """UPDATE m SET a = q.v FROM (SELECT 1 AS id, -1 AS v UNION ALL SELECT 9, _rowid FROM m) q
            WHERE q.id = m.id""",
            [-1, 2, 4],
        ),
        ("DELETE FROM m WHERE _rowid = -1", [1, 2, 4]),
        ("DELETE FROM m WHERE _rowid <> ALL (SELECT r FROM s)", [1, 2]),
        ("DELETE FROM m WHERE (_rowid, id) NOT IN ((0, 1), (4294967296, 2))", [1, 2]),
        (
            "DELETE FROM m WHERE NOT EXISTS (SELECT 1 FROM (SELECT r FROM s) WHERE r = _rowid)",
            [1, 2],
        ),
        ("DELETE FROM m WHERE id IN (SELECT id FROM m WHERE _rowid = 0)", [2, 4]),
        (
            "DELETE FROM m WHERE id IN (SELECT id FROM m VERSION AS OF 1 WHERE _rowid = 0)",
            [2, 4],
        ),
        ("UPDATE m SET a = (SELECT max(v) FROM s WHERE r = m._rowid)", [10, 20, None]),
        ("UPDATE m SET a = CASE _rowid WHEN 0 THEN 10 ELSE a END", [10, 2, 4]),
        ("DELETE FROM m WHERE _rowid = ANY(@old)", [4]),
        ("DELETE FROM m WHERE _rowid NOT IN (SELECT r FROM s)", [1, 2]),
        ("DELETE FROM m WHERE EXISTS (SELECT 1 FROM s WHERE r = m._rowid)", [4]),
        (
            """MERGE INTO m USING s ON m._rowid = s.r WHEN MATCHED THEN UPDATE SET a = v
            WHEN NOT MATCHED THEN INSERT VALUES (9, v) WHEN NOT MATCHED BY SOURCE THEN DELETE""",
            [10, 20, 30],
        ),
    ],
)
def test_a_statement_follows_the_rows(db, moved, statement, expected):
    db.sql(statement, {"old": [0, 2**32]})
    assert values(moved) == expected


@pytest.mark.parametrize(
    "test",
    [
        "_rowid > 0",
        "_rowid NOT BETWEEN 0 AND 4294967296",
        "_rowid > ALL (SELECT r FROM s)",
        "(SELECT min(r) FROM s) < _rowid",
        "_rowid IN (SELECT _rowid FROM m UNION SELECT r::BIGINT FROM s)",
    ],
)
def test_a_row_that_cannot_be_followed_is_an_error(db, moved, test):
    with pytest.raises(tarsia.InvalidInput, match="a row that OPTIMIZE has moved"):
        db.sql(f"DELETE FROM m WHERE {test}")
    assert values(moved) == [1, 2, 4]


def test_a_restore_follows_the_rows(db, moved):
    before = moved.version
    db.sql(f"""UPDATE m SET a = 0;
        RESTORE TABLE m COLUMNS (a) TO VERSION AS OF {before} WHERE _rowid <> 0""")
    assert values(moved) == [0, 2, 4]


def test_new_columns_follow_the_rows(moved):
    moved.add_columns({"_rowid": [0, 2**32], "z": [10, 20]}, on="_rowid")
    assert values(moved, "z") == [10, 20, None]


def test_a_transaction_follows_another_sessions_optimize(db):
    db.sql("""CREATE TABLE m AS SELECT 1 AS id, 1 AS a; INSERT INTO m VALUES (2, 2), (3, 3);
        BEGIN; DELETE FROM m WHERE _rowid = 4294967296""")
    tarsia.connect(db.location).sql("OPTIMIZE m")
    db.sql("COMMIT")
    assert values(db.table("m")) == [1, 3]


def test_after_a_vacuum_it_is_an_error(db, moved):
    db.sql("INSERT INTO m VALUES (5, 5); VACUUM m RETAIN 0 HOURS")
    with pytest.raises(tarsia.InvalidInput, match="Read the addresses again"):
        db.sql("DELETE FROM m WHERE _rowid NOT IN (SELECT r FROM s)")
    assert values(moved) == [1, 2, 4, 5]


def test_a_deleted_row_matches_nothing(db):
    db.sql("CREATE TABLE m AS SELECT 1 AS id; INSERT INTO m VALUES (2)")
    deleted = [db.table("m").delete("_rowid = 0").rows_changed for _ in range(2)]
    assert deleted == [1, 0]
