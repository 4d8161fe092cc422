"""Tags, earlier versions and what changed between them."""

from .base import Feature
from .common import COUNT, HITS, NARROW, NONE, ROWS, SOME

VERSIONS = [
    Feature(
        "tag",
        NONE,
        "plain",
        ROWS,
        f"{COUNT} VERSION AS OF 'x'",
        "ALTER TABLE t CREATE TAG x",
        lambda c: c.t.create_tag("x"),
    ),
    Feature(
        "time travel",
        SOME,
        "changed",
        ROWS,
        sql="SELECT id, amount, payload FROM t VERSION AS OF 'before'",
        python=lambda c: c.db.table("t", "before").scan(NARROW).to_arrow(),
    ),
    Feature(
        "change feed",
        SOME,
        "changed",
        f"count(*) FILTER (bucket IN (0, 1, 2, 3, 4, 7, 8)) + {HITS}",
        sql="SELECT * FROM changes('t', 0, NULL)",
        python=lambda c: c.t.changes(0).to_arrow(),
    ),
    Feature(
        "restore",
        NONE,
        "changed",
        ROWS,
        COUNT,
        "RESTORE TABLE t TO VERSION AS OF 0",
        lambda c: c.t.restore(0),
    ),
    Feature(
        "restore a column",
        SOME,
        "changed",
        "count(amount) FILTER (bucket <> 8)",
        f"{COUNT} WHERE amount > 0",
        "RESTORE TABLE t COLUMNS (amount) TO VERSION AS OF 0",
        lambda c: c.t.restore(0, ["amount"]),
    ),
]
