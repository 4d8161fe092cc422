"""A value is stored or bound as it was given, or refused by name."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tarsia
from tarsia._elements import Buffer

BIG = 2**53 + 1
KEY = UUID(int=1)
NANOS = [
    pd.Timestamp(1001),
    pd.Timestamp(1001, tz="Asia/Tokyo"),
    pd.Timedelta(1001),
    pd.Timedelta(-1001),
]


def read(t, column="v"):
    return t.to_arrow()[column].to_pylist()


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("big", [BIG, -BIG, 2**63 - 1])
def test_batches_with_floats_round_no_integer(db, order, big):
    t = db.create_table("t", {"id": [big, big - 1, 2], "v": [0, 0, 0]})
    batches = [{"id": [big], "v": [big]}, {"id": [2.0], "v": [2.0]}]
    t.update_from(order(batches), on="id")
    assert read(t) == [big, 0, 2]
    db.register("src", order(batches))
    assert set(read(db.sql("SELECT v FROM src"))) == {big, 2}


@pytest.mark.parametrize(
    "values",
    [
        (BIG, 2.5),
        ([BIG], [2.5]),
        ({"a": BIG}, {"a": 2.5}),
        (Decimal("0.12345678901234567891"), 2.0),
        (Decimal("1.23456789"), np.float32(2)),
    ],
    ids=repr,
)
def test_batches_that_no_type_holds_are_refused(db, values):
    with pytest.raises(tarsia.InvalidInput, match="'v' has floats"):
        db.register("src", [{"v": [value]} for value in values])


@pytest.mark.parametrize(
    "values",
    [
        [1, 2.5, None],
        [Decimal("1.5"), 2.5],
        [{"a": BIG, "b": 1}, {"a": 1, "b": 2.5}],
    ],
    ids=repr,
)
def test_batches_that_floats_hold_are_widened(db, values):
    db.register("src", [{"v": [value]} for value in values])
    assert read(db.sql("SELECT v FROM src")) == values


def test_batches_agree_on_an_extension_types_parameters(db):
    periods = [pd.period_range("2024-01", periods=1, freq=freq) for freq in "MD"]
    with pytest.raises(tarsia.InvalidInput, match="batches differ"):
        db.register("src", [pd.DataFrame({"v": column}) for column in periods])


@pytest.mark.parametrize("form", [lambda matrix: matrix, list])
def test_what_is_masked_is_null(db, form):
    matrix = np.ma.masked_array([[1, 3], [2, 4]], [[0, 0], [1, 0]], "float32").T
    t = db.create_table("t", {"v": form(matrix)})
    assert read(t) == [[1, None], [3, 4]]
    assert t.schema.field("v").type.value_type == pa.float32()
    t.backfill("w", lambda _: np.ma.masked_all((2, 2)), "v")
    assert read(t, "w") == [[None, None]] * 2
    t.update({"v": matrix[0]})
    assert read(t) == [[1, None]] * 2


def test_polars_objects_are_refused(db, t):
    frame = pl.DataFrame({"u": [KEY] * 3})
    for data in (frame, frame.lazy(), [frame], frame.to_dict()):
        with pytest.raises(tarsia.InvalidInput, match=r"'u'.*Object"):
            db.create_table("u", data)
    with pytest.raises(tarsia.InvalidInput, match=r"'u'.*Object"):
        t.backfill("u", lambda _: frame, "id")
    with pytest.raises(tarsia.InvalidInput, match=r"'u'.*Object"):
        db.sql("SELECT @u", {"u": frame["u"]})


@pytest.mark.parametrize("value", NANOS, ids=repr)
def test_nanoseconds_are_stored(db, value):
    for values in ([value, None], [[value], None, []], [{"a": [value]}, None]):
        objects = pd.Series(values, dtype=object)
        frame = objects.to_frame("v")
        for data in ({"v": values}, {"v": iter(values)}, {"v": objects.values}, frame):
            assert read(db.create_table("t", data, replace=True)) == values
        assert frame["v"].dtype == object
    assert read(db.create_table("u", {"v": [value, pd.NaT]})) == [value, None]


@pytest.mark.parametrize("value", NANOS, ids=repr)
def test_nanoseconds_are_bound(db, value):
    t = db.create_table("t", {"v": pd.Series([value.floor("us"), value])})
    for filter, p in [
        ("v = @p", value),
        ("array_has(@p, v)", [value]),
        ("array_has(@p, v)", {value}),
    ]:
        assert read(t.scan(filter=filter, params={"p": p})) == [value]
    assert read(db.sql("SELECT @p AS v", {"p": {"a": value}})) == [{"a": value}]


def test_times_that_no_type_holds_are_refused(db):
    for values in (
        [pd.Timestamp(1), datetime(3000, 1, 1)],
        [date(2024, 1, 1), datetime(2024, 1, 1, 5)],
        [np.timedelta64(1, "M")],
    ):
        with pytest.raises(tarsia.InvalidInput, match="'v'"):
            db.create_table("t", {"v": values})


@pytest.mark.parametrize(
    ("given", "value"),
    [
        (np.datetime64("1970-01-02"), date(1970, 1, 2)),
        (np.datetime64("2024-03"), date(2024, 3, 1)),
        (np.datetime64("2024-03-01T05"), datetime(2024, 3, 1, 5)),
        (np.datetime64(3, "10s"), datetime(1970, 1, 1, 0, 0, 30)),
        (np.datetime64(1001, "ns"), pd.Timestamp(1001)),
        (np.datetime64("NaT", "D"), None),
        (np.timedelta64(2, "D"), timedelta(days=2)),
    ],
    ids=repr,
)
def test_numpy_times_in_any_unit(db, given, value):
    assert read(db.sql("SELECT @p AS v", {"p": given})) == [value]
    assert read(db.create_table("t", {"v": np.array([given])})) == [value]
    assert read(db.create_table("u", {"v": [given, None]})) == [value, None]


@pytest.mark.parametrize(
    "values",
    [
        list(pd.period_range("2024-01", periods=2, freq="M")),
        list(pd.interval_range(0.0, 2.0)),
    ],
    ids=["period", "interval"],
)
def test_categories_keep_their_extension_type(db, values):
    frame = pd.DataFrame({"v": pd.Categorical([*values, None])})
    rows = pa.table(frame)
    for data in (frame, {"v": frame["v"]}, rows, rows.to_reader(1)):
        back = db.create_table("t", data, replace=True).to_pandas()["v"]
        assert back.isna().tolist() == [False, False, True]
        assert back.dropna().tolist() == values


def test_a_uuid_finds_and_sets_a_uuid_column(db):
    other = UUID(int=2)
    t = db.create_table("t", {"u": [KEY, other], "s": ["", ""]})
    assert t.count_rows("u = @p", params={"p": KEY}) == 1
    assert t.count_rows("array_has(@p, u)", params={"p": [KEY]}) == 1
    t.update({"U": UUID(int=3), "s": KEY}, "u = @p", params={"p": KEY})
    t.delete("u = @p", params={"p": other})
    assert t.to_arrow().to_pylist() == [{"u": UUID(int=3), "s": str(KEY)}]
    assert read(db.sql("SELECT u FROM t WHERE u <> @p", {"p": pa.scalar(KEY)}), "u")
    texts = db.create_table("texts", {"s": [str(KEY)]})
    assert texts.count_rows("s = @p", params={"p": KEY}) == 1


@pytest.mark.parametrize(
    "values",
    [
        [{"b": 1}, None, {}, {"a": [1.5, None], "b": None}],
        [[[1], None, []], None, ([2],)],
        [np.array(["a", None], object), None],
        [np.array([1], "int8"), None],
        [[], None],
        ["a", None],
        [None],
        [],
    ],
    ids=repr,
)
def test_other_objects_are_read_as_pyarrow_reads_them(db, values):
    frame = pd.DataFrame({"v": pd.Series([*values, np.nan], dtype=object)})
    for data in ({"v": values}, frame):
        db.register("src", data)
        assert db.sql("SELECT v FROM src").to_arrow().equals(pa.table(data))


def test_beams_elements_keep_nanoseconds():
    buffer = Buffer(pa.schema({"v": pa.timestamp("ns")}))
    buffer.add({"v": NANOS[0]})
    assert buffer.groups()[0][0]["v"].to_pylist() == [NANOS[0]]


@pytest.mark.parametrize(
    ("stored", "key"),
    [
        (pa.array([2**60, 2**60 + 1]), pa.array([2.0**60])),
        (pa.array([0.1, 0.2], pa.float32()), pa.array([0.1])),
        (
            pa.array([-9 * 3600, 0], pa.timestamp("s", "Asia/Tokyo")),
            pa.array([date(1970, 1, 1)]),
        ),
    ],
)
def test_a_key_matches_the_value_that_it_would_be_stored_as(db, stored, key):
    t = db.create_table("t", {"k": stored, "v": [0, 0]})
    t.upsert({"k": key, "v": [1]}, on="k")
    assert read(t) == [1, 0]


def test_a_time_of_any_unit_compares_with_a_parameter(db):
    t = db.create_table("t", pl.DataFrame({"v": [time(1), time(2)]}))
    assert t.count_rows("v = @p", params={"p": time(1)}) == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda db, t, rows: t.append(rows),
        lambda db, t, rows: t.upsert(rows, on="id"),
        lambda db, t, rows: t.update_from(rows, on={"_rowid": "id"}),
        lambda db, t, rows: (
            db.register("s", rows),
            db.sql("INSERT INTO t SELECT * FROM s"),
        ),
    ],
)
def test_a_period_of_another_length_is_refused(db, write):
    def periods(length):
        values = pd.period_range("2024-01", periods=1, freq=length)
        return pd.DataFrame({"id": [0], "v": values})

    t = db.create_table("t", periods("M"))
    with pytest.raises(tarsia.InvalidInput, match=r'column "v".*does not fit'):
        write(db, t, periods("D"))
    t.append(periods("M"))
    assert t.count_rows() == 2


def test_a_tensor_fits_a_column_of_its_own_shape_only(db):
    def tensors(*shape):
        return {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, *shape)))}

    kind = pa.fixed_shape_tensor(pa.float64(), [2, 3])
    t = db.create_table("t", pa.schema({"v": kind}).empty_table())
    t.append(tensors(2, 3))
    with pytest.raises(tarsia.InvalidInput, match="does not fit"):
        t.append(tensors(3, 2))
    with pytest.raises(tarsia.InvalidInput, match="does not fit"):
        t.backfill("v", lambda rows: tensors(3, 2), inputs=[])
    assert t.count_rows() == 1


@pytest.mark.parametrize("other", [date(2020, 1, 1), time(1), timedelta(1)])
def test_a_number_among_times_is_refused(db, other):
    with pytest.raises(tarsia.InvalidInput, match="numbers are mixed"):
        db.create_table("t", {"v": [other, 5]})


@pytest.mark.parametrize("scale", [0, 2, 9, 18])
def test_a_float_becomes_the_decimal_that_it_prints_as(db, scale):
    floats = [1.005, -2.675, 4.07, 0.5, 1234567.89, 1e-9, 0.1 + 0.2]
    t = db.create_table("t", {"v": pa.array([], pa.decimal128(38, scale))})
    for value in floats:
        t.append({"v": [value]})
    step = Decimal(10) ** -scale
    assert read(t) == [Decimal(repr(v)).quantize(step, "ROUND_HALF_UP") for v in floats]
