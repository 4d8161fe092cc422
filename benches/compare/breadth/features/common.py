"""Expected answers, probes and kinds of feature that several groups share."""

from .base import Feature, Work

NONE, SOME, ALL = Work
NARROW = ["id", "amount", "payload"]

ROWS = "count(*)"
HITS = "count(*) FILTER (bucket = 7)"
PART = "count(*) FILTER (part = 7)"
AMOUNTS = "count(amount)"
HIT_AMOUNTS = "count(amount) FILTER (bucket = 7)"
CHANGED_ROWS = "count(*) FILTER (bucket <> 8)"
CHANGED_AMOUNTS = "count(amount) FILTER (bucket < 5)"

COUNT = "SELECT count(*) AS n FROM t"
NEGATIVE = f"{COUNT} WHERE amount < 0"
NEW_NEGATIVE = f"{COUNT} WHERE x < 0"
# Both halves of a write from `mixed` show in this.
MIXED_PROBE = "SELECT count(*) + count(*) FILTER (WHERE amount < 0) AS n FROM t"
MIXED = f"{ROWS} + {HITS} + {HIT_AMOUNTS}"
OPTIMIZED = f"{NEGATIVE} AND (SELECT count(*) FROM history('t') WHERE operation LIKE 'OPTIMIZE%') = 1"


def scan_feature(name: str, state: str, expected: str) -> Feature:
    return Feature(
        name,
        SOME,
        state,
        expected,
        sql=f"SELECT {', '.join(NARROW)} FROM t",
        python=lambda c: c.t.scan(NARROW).to_arrow(),
    )


def filter_feature(name: str, state: str, condition: str) -> Feature:
    return Feature(
        name,
        SOME,
        state,
        f"count(*) FILTER ({condition})",
        sql=f"SELECT * FROM t WHERE {condition}",
        python=lambda c: c.t.scan(filter=condition).to_arrow(),
    )


def update_feature(
    name: str,
    state: str,
    expected: str,
    probe: str,
    column: str,
    value: str,
    where: str,
) -> Feature:
    return Feature(
        name,
        SOME,
        state,
        expected,
        probe,
        f"UPDATE t SET {column} = {value} WHERE {where}",
        lambda c: c.t.update({column: value}, where),
    )
