"""Maintaining and inspecting a table."""

from datetime import timedelta
from typing import Literal

from .base import Feature, Work
from .common import (
    ALL,
    CHANGED_AMOUNTS,
    CHANGED_ROWS,
    COUNT,
    NONE,
    OPTIMIZED,
    ROWS,
    SOME,
)


def _optimize(
    name: str, work: Work, mode: Literal["auto", "columns", "full"]
) -> Feature:
    return Feature(
        name,
        work,
        "changed",
        CHANGED_AMOUNTS,
        OPTIMIZED,
        "OPTIMIZE t" if mode == "auto" else f"OPTIMIZE t {mode}",
        lambda c: c.t.optimize(mode),
    )


MAINTENANCE = [
    _optimize("optimize", SOME, "auto"),
    _optimize("optimize columns", SOME, "columns"),
    _optimize("optimize full", ALL, "full"),
    Feature(
        "cluster",
        ALL,
        "unsorted",
        ROWS,
        "SELECT count(*) AS n FROM "
        "(SELECT bucket - lag(bucket, 1, 0) OVER (ORDER BY _rowid) AS step FROM t) WHERE step >= 0",
        "OPTIMIZE t FULL",
        lambda c: c.t.optimize("full"),
    ),
    Feature(
        "vacuum",
        NONE,
        "rewritten",
        CHANGED_ROWS,
        f"{COUNT} WHERE (SELECT min(version) FROM history('t')) > 0",
        "VACUUM t RETAIN 0 HOURS",
        lambda c: c.t.vacuum(timedelta(0)),
    ),
    Feature(
        "drop the table",
        NONE,
        "changed",
        "0",
        "SHOW TABLES",
        "DROP TABLE t",
        lambda c: c.db.drop_table("t"),
    ),
    Feature(
        "verify",
        ALL,
        "changed",
        "1",
        python=lambda c: int(bool(c.t.verify())),
        command="verify db t",
        prints="t: sound",
    ),
    Feature(
        "history",
        NONE,
        "changed",
        "10",
        sql="SELECT * FROM history('t')",
        python=lambda c: c.t.history(),
    ),
    Feature(
        "files",
        NONE,
        "extra",
        "1",
        sql="SELECT * FROM files('t')",
        python=lambda c: c.t.files(),
    ),
    Feature(
        "info",
        NONE,
        "changed",
        "1",
        python=lambda c: c.t.info().count("│ payload"),
        command="info db t",
        prints="│ payload",
    ),
]
