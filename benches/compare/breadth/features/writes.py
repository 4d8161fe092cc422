"""Adding, changing and deleting rows."""

import pyarrow as pa
import pyarrow.compute as pc

from .base import Call, Feature
from .common import (
    ALL,
    AMOUNTS,
    COUNT,
    HIT_AMOUNTS,
    HITS,
    MIXED,
    MIXED_PROBE,
    NEGATIVE,
    ROWS,
    SOME,
    update_feature,
)


def _by_rowid(c: Call) -> object:
    rows = c.t.scan(["_rowid", "amount"], "bucket = 7").to_arrow()
    negated = {"_rowid": rows["_rowid"], "amount": pc.negate(rows["amount"])}
    return c.t.update_from(pa.table(negated), on="_rowid")


def _transaction(c: Call) -> None:
    with c.db.transaction():
        c.t.delete("bucket = 7")
        c.t.append(c.tables["mixed"])


WRITES = [
    Feature(
        "load",
        ALL,
        "none",
        ROWS,
        COUNT,
        "CREATE TABLE t AS SELECT * FROM {whole}",
        lambda c: c.db.create_table("t", c.tables["whole"]),
    ),
    Feature(
        "append 1%",
        SOME,
        "plain",
        f"{ROWS} + {HITS}",
        COUNT,
        "INSERT INTO t SELECT * FROM {extra}",
        lambda c: c.t.append(c.tables["extra"]),
    ),
    Feature(
        "overwrite",
        ALL,
        "changed",
        ROWS,
        COUNT,
        "INSERT OVERWRITE t SELECT * FROM {whole}",
        lambda c: c.t.overwrite(c.tables["whole"]),
    ),
    Feature(
        "overwrite 1%",
        SOME,
        "plain",
        MIXED,
        MIXED_PROBE,
        python=lambda c: c.t.overwrite(c.tables["mixed"], "bucket = 7"),
    ),
    update_feature(
        "update one row",
        "plain",
        "1",
        f"{COUNT} WHERE bucket < 0",
        "bucket",
        "-1",
        "id = 500",
    ),
    update_feature(
        "update 1%", "plain", HIT_AMOUNTS, NEGATIVE, "amount", "-amount", "bucket = 7"
    ),
    Feature(
        "update a column",
        SOME,
        "plain",
        AMOUNTS,
        NEGATIVE,
        "UPDATE t SET amount = -amount",
        lambda c: c.t.update({"amount": "-amount"}),
    ),
    Feature(
        "update 1% by _rowid",
        SOME,
        "plain",
        HIT_AMOUNTS,
        NEGATIVE,
        "UPDATE t SET amount = -s.amount FROM "
        "(SELECT _rowid AS r, amount FROM t WHERE bucket = 7) s WHERE t._rowid = s.r",
        _by_rowid,
    ),
    Feature(
        "update 1% by key",
        SOME,
        "plain",
        HIT_AMOUNTS,
        NEGATIVE,
        "UPDATE t SET amount = s.amount, payload = s.payload FROM {keyed} s WHERE t.id = s.id",
        lambda c: c.t.update_from(c.tables["keyed"], "id"),
    ),
    Feature(
        "update a column by key",
        SOME,
        "plain",
        AMOUNTS,
        NEGATIVE,
        "UPDATE t SET amount = s.amount FROM {shuffled} s WHERE t.id = s.id",
        lambda c: c.t.update_from(c.tables["shuffled"], "id"),
    ),
    Feature(
        "upsert 2%",
        SOME,
        "plain",
        MIXED,
        MIXED_PROBE,
        "MERGE INTO t USING {mixed} s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        lambda c: c.t.upsert(c.tables["mixed"], "id"),
    ),
    Feature(
        "delete 1%",
        SOME,
        "plain",
        f"{ROWS} - {HITS}",
        COUNT,
        "DELETE FROM t WHERE bucket = 7",
        lambda c: c.t.delete("bucket = 7"),
    ),
    Feature(
        "transaction",
        SOME,
        "plain",
        MIXED,
        MIXED_PROBE,
        "BEGIN; DELETE FROM t WHERE bucket = 7; INSERT INTO t SELECT * FROM {mixed}; COMMIT",
        _transaction,
    ),
]
