"""Streams larger than the memory limit."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tarsia

ROWS = 60_000


def shuffled(**first):
    """The first batch has other types, and the keys last."""
    ids = np.random.default_rng(0).permutation(ROWS)
    yield {**first, "id": ids[:1].astype(np.int32)}
    for part in np.array_split(ids[1:], 20):
        yield {"id": part, "half": part / 2}


@pytest.fixture
def tight(tmp_path, monkeypatch):
    (tmp_path / "spills").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spills"))
    db = tarsia.connect(tmp_path / "db", memory_limit="1MB")
    db.create_table("t", {"id": np.arange(ROWS), "half": np.zeros(ROWS)})
    return db


def open_spills(tmp_path):
    gc.collect()
    links = [link for link in Path("/proc/self/fd").iterdir() if link.is_symlink()]
    return sum(str(tmp_path / "spills") in os.readlink(link) for link in links)


def test_a_keyed_update_from_a_stream(tight):
    table = tight.table("t")
    assert table.update_from(shuffled(half=[None]), on="id").rows_changed == ROWS
    assert table.count_rows("half = id / 2") == ROWS - 1
    assert table.count_rows("half IS NULL") == 1


def test_an_update_by_address_from_a_stream(tight):
    table = tight.table("t")
    rows = tight.sql("SELECT _rowid, id * 2 AS half FROM t ORDER BY id % 100, id")
    assert table.update_from(rows.to_batches(), on="_rowid").rows_changed == ROWS
    assert table.count_rows("half = id * 2") == ROWS


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_registered_stream_is_on_disk_until_it_is_forgotten(tight, tmp_path):
    tight.register("s", shuffled(half=[0]))
    for _ in range(2):
        joined = tight.sql("SELECT count(s.half) FROM s JOIN t USING (id)").to_arrow()
        assert joined.column(0).to_pylist() == [ROWS]
    assert tight.sql("SELECT half FROM s").schema.types == [pa.float64()]
    assert open_spills(tmp_path) == 1
    tight.unregister("s")
    assert open_spills(tmp_path) == 0
    # DataFusion keeps an empty folder of its own for as long as the session lasts.
    assert not any(path.is_file() for path in (tmp_path / "spills").rglob("*"))


def test_no_place_to_spill_is_a_clear_error(tight, tmp_path):
    (tmp_path / "spills").rmdir()
    with pytest.raises(tarsia.StorageError, match=r"could not spill to .*spills"):
        tight.table("t").update_from(shuffled(half=[0]), on="id")
    assert tight.table("t").version == 0
