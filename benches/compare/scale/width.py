"""A few columns out of very many."""

import itertools
from collections.abc import Callable, Iterator

import tarsia

from ..shapes import wide_table
from ..workflows.timing import Row, medians_in_turn, within
from .settings import Settings

FEW, MANY = 100, 10_000
ROWS = 20_000
RUNS = 5
READ = ["id", "c1", "c20", "c50", "c99"]
SOURCE = wide_table(200, [1])

Job = Callable[[tarsia.Database, int], object]
JOBS: dict[str, Job] = {
    "scan": lambda db, _: db.table("t").scan(READ).to_arrow(),
    "filtered scan": lambda db, _: db.table("t").scan(READ, "c2 < 0.1").to_arrow(),
    "take": lambda db, _: db.table("t").take([5, 9_000, 70], READ),
    "SELECT": lambda db, _: db.sql(
        f"SELECT {', '.join(READ)} FROM t WHERE c2 < 0.1"
    ).to_arrow(),
    "SELECT count(*)": lambda db, _: db.sql(
        "SELECT count(*) FROM t WHERE c2 < 0.1"
    ).to_arrow(),
    "update": lambda db, _: db.table("t").update({"c1": "c2 + c3"}, "c4 < 0.01"),
    "UPDATE": lambda db, _: db.sql("UPDATE t SET c1 = c2 + c3 WHERE c4 < 0.01"),
    "update_from": lambda db, _: db.table("t").update_from(SOURCE, on="id"),
    "MERGE": lambda db, _: db.sql(
        "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET c1 = s.c1"
    ),
    "add_columns": lambda db, run: db.table("t").add_columns({f"new{run}": "c2 + c3"}),
    "open and scan": lambda db, _: (
        tarsia.connect(db.location).table("t").scan(READ).to_arrow()
    ),
}


def many_columns(settings: Settings) -> Iterator[Row]:
    def database(columns: int) -> tarsia.Database:
        db = tarsia.connect(settings.directory / str(columns))
        db.create_table("t", wide_table(ROWS, range(1, columns)))
        db.register("s", SOURCE)
        return db

    def step(job: Job, db: tarsia.Database) -> Callable[[int], object]:
        runs = itertools.count()
        return lambda _: job(db, next(runs))

    many = max(settings.size(MANY), 2 * FEW)
    narrow, wide = database(FEW), database(many)
    for name, job in JOBS.items():
        ours, few = medians_in_turn([step(job, wide), step(job, narrow)], RUNS)
        yield within(f"{name}, {many:,} columns", ours, few, "ms", 2, f"{FEW} columns")
