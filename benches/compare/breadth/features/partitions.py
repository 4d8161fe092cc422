"""Partitioned tables."""

from .base import Feature
from .common import (
    ALL,
    COUNT,
    HITS,
    NONE,
    PART,
    ROWS,
    SOME,
    filter_feature,
    update_feature,
)

PARTITIONS = [
    Feature(
        "load partitioned",
        ALL,
        "none",
        ROWS,
        COUNT,
        "CREATE TABLE t PARTITIONED BY (part) AS SELECT * FROM {whole}",
        lambda c: c.db.create_table("t", c.tables["whole"], ["part"]),
    ),
    filter_feature("scan a partition", "parted", "part = 7"),
    Feature(
        "overwrite a partition",
        SOME,
        "parted",
        f"{ROWS} - {PART} + {HITS}",
        COUNT,
        "INSERT OVERWRITE t SELECT * FROM {extra}",
        lambda c: c.t.overwrite(c.tables["extra"], "part = 7"),
    ),
    update_feature(
        "move 1% to a partition",
        "parted",
        HITS,
        f"{COUNT} WHERE part = 10",
        "part",
        "10",
        "bucket = 7",
    ),
    Feature(
        "clone a partition",
        NONE,
        "parted",
        f"{ROWS} + {PART}",
        COUNT,
        "ALTER TABLE t CLONE PARTITION (part = 7) TO (part = 10)",
    ),
    Feature(
        "drop a partition",
        NONE,
        "parted",
        f"{ROWS} - {PART}",
        COUNT,
        "ALTER TABLE t DROP PARTITION (part = 7)",
        lambda c: c.t.delete("part = 7"),
    ),
]
