"""Threads, Ctrl-C, progress, pickling and worker processes."""

import gc
import multiprocessing
import os
import pickle
import pty
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pytest

import tarsia

ENDLESS = (
    "SELECT value AS id, value AS v, 'x' AS s FROM generate_series(1, 1000000000000)"
)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")


def work(t: tarsia.Table, scan: tarsia.Scan, results: Any) -> None:
    t.update({"v": "v + 1"})
    results.put(scan.to_arrow()["v"].to_pylist())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers(t: tarsia.Table, method: str) -> None:
    scan = t.scan(["v"], "id >= @id", params={"id": 2})
    assert scan.to_arrow().num_rows == 2
    context: Any = multiprocessing.get_context(method)
    results = context.Queue()
    workers = [
        context.Process(target=work, args=(t, scan, results), daemon=True)
        for _ in range(2)
    ]
    for worker in workers:
        worker.start()
    assert [results.get(timeout=60) for _ in workers] == [[20, 30]] * 2
    for worker in workers:
        worker.join()
    assert t.to_arrow()["v"].to_pylist() == [12, 22, 32]


def test_a_child_leaves_its_parents_work_alone(
    db: tarsia.Database, t: tarsia.Table
) -> None:
    def child() -> None:
        assert t.count_rows() == 3
        with pytest.raises(tarsia.Unsupported, match="fork"):
            reader.read_next_batch()
        gc.collect()

    reader = t.to_batches()
    with db.transaction():
        t.append(t.to_arrow())
        with pytest.raises(tarsia.Unsupported, match="transaction"):
            pickle.dumps(t.scan())
        worker = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        worker.start()
        worker.join(60)
    assert (worker.exitcode, reader.read_all().num_rows, t.to_arrow().num_rows) == (
        0,
        3,
        6,
    )


def test_pickling(db: tarsia.Database, t: tarsia.Table) -> None:
    saved = pickle.dumps((t, t.scan(), db.table("t", 0)))
    t.delete("id = 1")
    assert [rows.count_rows() for rows in pickle.loads(saved)] == [2, 3, 3]


def test_a_pickled_scan_may_still_read_all_partitions(db: tarsia.Database) -> None:
    t = db.create_table("t", {"p": [1, 2]}, "p", {"require_partition_filter": True})
    db.sql("SET tarsia.allow_full_scan = true")
    assert pickle.loads(pickle.dumps(t.scan())).count_rows() == 2


def test_threads(t: tarsia.Table) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: t.update({"v": "v + 1"}), range(12)))
    assert t.to_arrow()["v"].to_pylist() == [22, 32, 42]


def test_ctrl_c(db: tarsia.Database, t: tarsia.Table) -> None:
    # A shell starts a background job with the signal ignored, and Python then leaves it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rows = t.to_arrow()

    def endless() -> Iterator[pa.Table]:
        while True:
            yield rows

    slow = f"{ENDLESS} WHERE value % 1000000 = 0"
    # Small batches make the call tick before the signal, as well as after it.
    db.sql("SET datafusion.execution.batch_size = 128")
    for call in (
        lambda: db.sql(f"INSERT INTO t {slow}"),
        lambda: db.sql(f"SELECT sum(v) FROM ({slow})").to_arrow(),
        lambda: t.append(db.sql(slow)),
        lambda: t.append(endless()),
    ):
        # The timer's thread can run only if the call has released the GIL.
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            call()
    assert (t.version, t.append(rows).version) == (0, 1)


def test_progress_shows_on_a_terminal(db: tarsia.Database) -> None:
    script = """
import itertools, sys, time, tarsia
slowly = (time.sleep(0.01) or {"x": [1]} for _ in itertools.count())
tarsia.connect(sys.argv[1]).create_table("t", slowly)
"""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", script, db.location]
    child = subprocess.Popen(
        command, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    )
    try:
        assert select.select([ours], [], [], 60)[0]
        shown = os.read(ours, 1000)
        assert b"rows written" in shown or b"working" in shown
    finally:
        child.kill()
        child.wait()
        os.close(ours)
        os.close(theirs)


def test_the_thread_that_imported_the_package_may_end(db: tarsia.Database) -> None:
    """Later threads reuse its id, which has crashed the allocator."""
    script = """
import sys, threading, time

def use():
    import tarsia
    print(tarsia.connect(sys.argv[1]).sql("SELECT 1").to_arrow().num_rows)

for _ in range(4):
    thread = threading.Thread(target=use)
    thread.start()
    thread.join()
    time.sleep(0.1)
"""
    output = subprocess.check_output([sys.executable, "-c", script, db.location])
    assert output.split() == [b"1"] * 4


def test_the_command_starts_without_pyarrow() -> None:
    program = "import sys, tarsia.__main__; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"
    assert all(hasattr(tarsia, name) for name in dir(tarsia))
