"""Files that differ in a column's type."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tarsia


def test_integers_beside_floats_are_never_rounded(db, tmp_path):
    def read(integer):
        pq.write_table(pa.table({"v": [integer, None]}), tmp_path / "a.parquet")
        return db.sql(f"SELECT v FROM '{tmp_path}/*.parquet' ORDER BY v").to_arrow()

    pq.write_table(pa.table({"v": [0.5]}), tmp_path / "b.parquet")
    assert read(2**53)["v"].to_pylist() == [0.5, 2**53, None]
    with pytest.raises(tarsia.InvalidInput, match=r'a\.parquet.*"v".*round'):
        read(2**53 + 1)
