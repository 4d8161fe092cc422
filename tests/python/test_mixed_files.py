"""Files that differ in a column's type."""

from datetime import date, datetime
from decimal import Decimal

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


MOMENT = datetime(2024, 5, 1, 12, 30, 15, 123456)


def read_both(db, folder, first, second):
    for name, values in [("a", first), ("b", second)]:
        pq.write_table(pa.table({"v": values}), folder / f"{name}.parquet")
    return db.sql(f"SELECT v FROM '{folder}/*.parquet'").to_arrow()["v"].to_pylist()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([Decimal("1000.5")]), pa.array([Decimal("1.257")])),
        (pa.array([1], pa.uint8()), pa.array([300], pa.uint16())),
        (pa.array([2**32 - 1], pa.uint32()), pa.array([-3], pa.int32())),
        (pa.array([1], pa.int8()), pa.array([1.5], pa.float32())),
        (pa.array([Decimal("1.5")]), pa.array([0.123])),
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32())),
        (pa.array([datetime(2024, 1, 1)], pa.timestamp("ms")), pa.array([MOMENT])),
        (pa.array([MOMENT], pa.timestamp("ns")), pa.array([datetime(9999, 1, 1)])),
        (pa.array([[0.1], None]), pa.array([[1.5]], pa.list_(pa.float32()))),
        (pa.array([[1.5]], pa.list_(pa.float32())), pa.array([[0.1]])),
        (pa.array([{"x": Decimal("1.5")}]), pa.array([{"x": Decimal("1.257")}])),
    ],
)
def test_the_shared_type_keeps_every_value(db, tmp_path, first, second):
    expected = first.to_pylist() + second.to_pylist()
    assert read_both(db, tmp_path, first, second) == expected


def test_a_date_beside_a_timestamp_is_its_midnight(db, tmp_path):
    found = read_both(db, tmp_path, [date(2024, 1, 1)], [MOMENT])
    assert found == [datetime(2024, 1, 1), MOMENT]


def test_a_struct_may_lack_a_field_and_have_a_narrower_one(db, tmp_path):
    found = read_both(db, tmp_path, [[{"x": 0.5, "y": "a"}]], [[{"x": 2}, None]])
    assert found == [[{"x": 0.5, "y": "a"}], [{"x": 2, "y": None}, None]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([MOMENT]), pa.array([1], pa.timestamp("ns"))),
        (pa.array([[1.5]]), pa.array([[2**53 + 1]])),
        (pa.array([{"x": 1.5}]), pa.array([{"x": 2**53 + 1}])),
        (pa.array([1]), pa.array(["007"])),
        (pa.array([True]), pa.array(["yes"])),
    ],
)
def test_a_value_that_would_change_is_refused(db, tmp_path, first, second):
    with pytest.raises(tarsia.InvalidInput, match=r'b\.parquet.*"v".*round'):
        read_both(db, tmp_path, first, second)
