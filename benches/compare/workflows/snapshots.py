"""Daily snapshots, and a mixed MERGE."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake

import tarsia

from ..files import evict, listing
from ..shapes import MIXED
from .timing import Row, check, faster, median_ms, medians_in_turn, within

CHANGED = ["float_0", "float_1", "count_0"]


class Feed:
    """Each day changes three columns in 1% of the rows, and adds and deletes 0.1%."""

    def __init__(self, data: pa.Table) -> None:
        self._data, self._rng = data.combine_chunks(), np.random.default_rng(1)
        self._live = np.arange(data.num_rows)
        self._next_id = data.num_rows

    def day(self) -> pa.Table:
        many, few = len(self._live) // 100, len(self._live) // 1000
        places = self._rng.choice(len(self._live), many + few, replace=False)
        added = np.arange(self._next_id, self._next_id + few)
        ids = np.concatenate([self._live[places], added])
        self._live[places[many:]], self._next_id = added, self._next_id + few
        rows = self._data.take(self._rng.integers(0, len(self._live), len(ids)))
        ops = pa.array(["U"] * many + ["D"] * few + ["I"] * few)
        return rows.set_column(0, "id", pa.array(ids)).append_column("op", ops)

    def matches(self, ids: pa.ChunkedArray) -> bool:
        return bool(np.array_equal(np.sort(ids.to_numpy()), np.sort(self._live)))


def _merge_sql(on: str) -> str:
    sets = ", ".join(f"{name} = s.{name}" for name in CHANGED)
    return f"""MERGE INTO t USING feed s ON {on}
        WHEN MATCHED AND s.op = 'D' THEN DELETE WHEN MATCHED THEN UPDATE SET {sets}
        WHEN NOT MATCHED THEN INSERT *"""


def _merge_delta(path: Path, feed: pa.Table, on: str) -> None:
    merge = DeltaTable(path).merge(feed, on, source_alias="s", target_alias="t")
    merge = merge.when_matched_delete("s.op = 'D'")
    merge = merge.when_matched_update({name: f"s.{name}" for name in CHANGED})
    merge.when_not_matched_insert_all(except_cols=["op"]).execute()


def _dated(rows: pa.Table, day: int) -> pa.Table:
    return rows.append_column(
        "dt", pa.repeat(pa.scalar(day, pa.int32()), rows.num_rows)
    )


def _delta_day(data: pa.Table, path: Path) -> float:
    """It cannot share files, so it reads yesterday, applies the changes, and writes today."""
    feed = Feed(data)
    write_deltalake(path, _dated(data, 1), partition_by=["dt"])
    changes = feed.day()

    def build(_: int) -> None:
        old = (
            pa.table(DeltaTable(path).scan(predicate="dt = 1"))
            .drop_columns("dt")
            .cast(data.schema)
        )
        updates = changes.filter(pc.field("op") == "U")
        source = pc.index_in(old["id"], updates["id"])
        for name in CHANGED:
            values = pc.coalesce(updates[name].take(source), old[name])
            old = old.set_column(old.schema.get_field_index(name), name, values)
        deleted = changes.filter(pc.field("op") == "D")["id"]
        added = changes.filter(pc.field("op") == "I").drop_columns("op")
        new = pa.concat_tables(
            [old.filter(pc.invert(pc.is_in(old["id"], deleted))), added]
        )
        write_deltalake(path, _dated(new, 2), mode="append", partition_by=["dt"])

    took = median_ms(build, 1)
    ids = pa.table(DeltaTable(path).scan(columns=["id"], predicate="dt = 2"))["id"]
    check(feed.matches(ids), "Delta's day 2")
    return took


def daily(data: pa.Table, directory: Path) -> Iterator[Row]:
    location, feed = directory / "tarsia", Feed(data)
    db = tarsia.connect(location)
    table = db.create_table("t", _dated(data, 1), partition_by="dt")

    def megabytes() -> float:
        return sum(size for size, _ in listing(location).values()) / 1e6

    def scans(day: int) -> Iterator[Row]:
        """Day 1 is loaded anew beside it, and shares neither files nor log with the later days."""

        def read(table: tarsia.Table, day: int) -> pa.Table:
            return table.scan(MIXED.scanned, f"dt = {day}").to_arrow()

        def open_and_read(path: Path, day: int) -> pa.Table:
            return read(tarsia.connect(path).table("t"), day)

        check(feed.matches(read(table, day)["id"]), f"day {day}")
        alone = directory / f"before-{day}"
        first = tarsia.connect(alone).create_table(
            "t", _dated(data, 1), partition_by="dt"
        )
        # A file costs more or less to map by how it came into the cache, so all come the same way.
        evict(location)
        evict(alone)
        ways: dict[str, list[Callable[[int], object]]] = {
            "": [lambda _: read(table, day), lambda _: read(first, 1)],
            ", opening the table": [
                lambda _: open_and_read(location, day),
                lambda _: open_and_read(alone, 1),
            ],
        }
        for how, steps in ways.items():
            now, before = medians_in_turn(steps, 7)
            yield within(f"scan 10 columns of day {day}{how}", now, before, "ms", 1.5)

    def build(day: int) -> float:
        db.register("feed", _dated(feed.day(), day))
        script = f"""BEGIN; ALTER TABLE t CLONE PARTITION (dt = {day - 1}) TO (dt = {day});
            {_merge_sql(f"t.dt = {day} AND t.id = s.id")}; COMMIT;
            OPTIMIZE t WHERE dt = {day}"""
        return median_ms(lambda _: db.sql(script), 1)

    first_size, builds = megabytes(), []
    for day in range(2, 366):
        builds.append(build(day))
        if day == 30:
            yield within("30 daily snapshots, size", megabytes(), first_size, "MB", 1.5)
            peers = {"delta-rs": _delta_day(data, directory / "delta")}
            yield faster("build a day", statistics.median(builds), peers, 10)
        if day in (30, 365):
            yield from scans(day)


def merge(data: pa.Table, directory: Path) -> Iterator[Row]:
    feed, runs = Feed(data), 3
    days = [feed.day() for _ in range(runs)]
    tarsia.connect(directory / "tarsia").create_table("t", data)
    lance.write_dataset(data, directory / "lance")
    write_deltalake(directory / "delta", data)

    def ours(run: int) -> None:
        db = tarsia.connect(directory / "tarsia")
        db.register("feed", days[run])
        db.sql(_merge_sql("t.id = s.id"))

    def in_lance(run: int) -> None:
        # Its one-step MERGE rewrites whole rows, which three steps can avoid.
        dataset = lance.dataset(directory / "lance")
        part = {op: days[run].filter(pc.field("op") == op) for op in "UDI"}
        update = dataset.merge_insert("id").when_matched_update_all()
        update.write_mode("rewrite_columns").execute(part["U"].select(["id", *CHANGED]))
        dataset.delete(f"id IN ({', '.join(map(str, part['D']['id'].to_pylist()))})")
        dataset.insert(part["I"].drop_columns("op"))

    peers = {
        "Lance": median_ms(in_lance, runs),
        "delta-rs": median_ms(
            lambda run: _merge_delta(directory / "delta", days[run], "t.id = s.id"), 1
        ),
    }
    yield faster(
        "MERGE of 1% updates, 0.1% inserts and deletes", median_ms(ours, runs), peers, 2
    )
    columns = ["id", *CHANGED]
    result = tarsia.connect(directory / "tarsia").table("t").scan(columns).to_arrow()
    expected = lance.dataset(directory / "lance").to_table(columns)
    check(
        feed.matches(result["id"])
        and result.sort_by("id").equals(expected.sort_by("id")),
        "MERGE",
    )
