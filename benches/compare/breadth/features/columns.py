"""Adding, filling and altering columns."""

import pyarrow.compute as pc

from .base import Feature
from .common import (
    AMOUNTS,
    COUNT,
    HIT_AMOUNTS,
    NEW_NEGATIVE,
    NONE,
    ROWS,
    SOME,
    update_feature,
)

COLUMNS = [
    Feature(
        "add a column",
        NONE,
        "plain",
        ROWS,
        "SELECT sum(x) AS n FROM t",
        "ALTER TABLE t ADD COLUMN x INT DEFAULT 1",
    ),
    Feature(
        "add a computed column",
        SOME,
        "plain",
        AMOUNTS,
        NEW_NEGATIVE,
        "BEGIN; ALTER TABLE t ADD COLUMN x DOUBLE; UPDATE t SET x = -amount; COMMIT",
        lambda c: c.t.add_columns({"x": "-CAST(amount AS DOUBLE)"}),
    ),
    Feature(
        "add a column by key",
        SOME,
        "plain",
        AMOUNTS,
        NEW_NEGATIVE,
        python=lambda c: c.t.add_columns(c.tables["shuffled"], "id", {"x": "amount"}),
    ),
    Feature(
        "add a generated column",
        SOME,
        "plain",
        AMOUNTS,
        NEW_NEGATIVE,
        "ALTER TABLE t ADD COLUMN x DOUBLE GENERATED ALWAYS AS (-amount)",
        lambda c: c.t.add_columns({"x": "-CAST(amount AS DOUBLE)"}, generated=True),
    ),
    update_feature(
        "update 1% of its input",
        "generated",
        HIT_AMOUNTS,
        f"{COUNT} WHERE x > 0",
        "amount",
        "-amount",
        "bucket = 7",
    ),
    Feature(
        "backfill",
        SOME,
        "plain",
        "sum(strlen(label))",
        "SELECT sum(x) AS n FROM t",
        python=lambda c: c.t.backfill(
            "x", lambda batch: pc.binary_length(batch["label"]), ["label"]
        ),
    ),
    Feature(
        "drop a column",
        NONE,
        "plain",
        "{columns} - 1",
        "DESCRIBE t",
        "ALTER TABLE t DROP COLUMN payload",
        lambda c: c.t.drop_columns(["payload"]),
    ),
    Feature(
        "rename a column",
        NONE,
        "plain",
        AMOUNTS,
        "SELECT count(x) AS n FROM t",
        "ALTER TABLE t RENAME COLUMN amount TO x",
        lambda c: c.t.rename_column("amount", "x"),
    ),
    Feature(
        "widen a column",
        NONE,
        "plain",
        ROWS,
        f"{COUNT} WHERE arrow_typeof(bucket) = 'Int64'",
        "ALTER TABLE t ALTER COLUMN bucket TYPE BIGINT",
    ),
]
