"""Tables unlike those that the engine was tuned on.

Each has a positive number `amount`, a text `label`, and a `payload` that is typical of it.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

LINEITEMS_PER_SCALE = 5_900_000  # a little under the truth, so that there are enough
MOST_DOCUMENTS = 200_000


def _lineitem(rows: int, _rng: np.random.Generator) -> pa.Table:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    factor = str(max(rows / LINEITEMS_PER_SCALE, 0.01))
    with tempfile.TemporaryDirectory() as directory:
        options = ["-q", "-s", factor, "-T", "lineitem", "-o", directory]
        subprocess.run([generator, "parquet", *options], check=True)
        table = pq.read_table(Path(directory, "lineitem.parquet"))
    # pyarrow can neither filter nor take string views.
    fields = [
        f.with_type(pa.string()) if f.type == pa.string_view() else f
        for f in table.schema
    ]
    return (
        table.slice(0, rows)
        .cast(pa.schema(fields))
        .rename_columns(
            {
                "l_extendedprice": "amount",
                "l_comment": "label",
                "l_shipinstruct": "payload",
            }
        )
    )


def _words(rng: np.random.Generator, rows: int, distinct: int) -> pa.Array:
    words = [rng.bytes(2 + n % 7).hex() for n in range(distinct)]
    return pa.array(words).take(rng.zipf(1.2, rows) % distinct)


def _sparse(rng: np.random.Generator, values: pa.Array, share: float) -> pa.Array:
    return pc.if_else(rng.random(len(values)) < share, values, None)


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int32)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Runs of consecutive numbers, end to end."""
    offsets = _offsets(lengths)
    numbers: np.ndarray = np.arange(offsets[-1])
    numbers += np.repeat(starts - offsets[:-1], lengths)
    return numbers


def _nulls(rows: int, rng: np.random.Generator) -> pa.Table:
    columns = {
        "amount": _sparse(rng, pa.array(1 + rng.exponential(50, rows).round(2)), 0.3),
        "label": _sparse(rng, _words(rng, rows, 5_000), 0.2),
        "payload": _sparse(rng, _words(rng, rows, 50_000), 0.05),
    }
    for n, share in enumerate([0.5, 0.1, 0.01, 0.001, 0]):
        kinds = {
            "integer": pa.array(rng.integers(0, 10**6, rows)),
            "float": pa.array(rng.standard_normal(rows)),
            "flag": pa.array(rng.random(rows) < 0.3),
            "time": pa.array(
                rng.integers(16 * 10**14, 17 * 10**14, rows), pa.timestamp("us")
            ),
            "word": _words(rng, rows, 300),
        }
        columns |= {f"{k}_{n}": _sparse(rng, v, share) for k, v in kinds.items()}
    return pa.table(columns)


def _nested(rows: int, rng: np.random.Generator) -> pa.Table:
    def struct(nulls: float, **fields: pa.Array) -> pa.Array:
        mask = pa.array(rng.random(len(next(iter(fields.values())))) < nulls)
        return pa.StructArray.from_arrays(fields.values(), list(fields), mask=mask)

    tags, items, pairs = (rng.integers(0, most, rows) for most in (5, 3, 4))
    item = struct(
        0,
        sku=_words(rng, items.sum(), 20_000),
        units=pa.array(rng.integers(1, 9, items.sum(), np.int32)),
    )
    place = struct(0.1, city=_words(rng, rows, 900), lat=pa.array(rng.random(rows)))
    keys = pa.array([f"key_{n}" for n in range(8)])
    return pa.table(
        {
            "amount": rng.integers(1, 10_000, rows),
            "label": _words(rng, rows, 5_000),
            "payload": pa.ListArray.from_arrays(_offsets(items), item),
            "owner": struct(0.05, name=_words(rng, rows, 50_000), place=place),
            "tags": pa.ListArray.from_arrays(
                _offsets(tags), _words(rng, tags.sum(), 2_000)
            ),
            "counts": pa.MapArray.from_arrays(
                _offsets(pairs),
                keys.take(_ranges(rng.integers(0, 6, rows), pairs)),
                rng.integers(0, 1_000, pairs.sum()),
            ),
        }
    )


def _text(rows: int, rng: np.random.Generator) -> pa.Table:
    """Passages of Python's standard library, with their quotes and line ends."""
    rows = min(rows, MOST_DOCUMENTS)
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = pa.array("".join(path.read_text("utf-8") for path in sources).splitlines())

    def passages(lengths: np.ndarray) -> pa.Array:
        starts = rng.integers(0, len(lines) - lengths.max(), rows)
        chosen = lines.take(_ranges(starts, lengths))
        return pc.binary_join(pa.ListArray.from_arrays(_offsets(lengths), chosen), "\n")

    return pa.table(
        {
            "amount": 1 + rng.random(rows, np.float32),
            "label": pc.utf8_trim_whitespace(passages(rng.integers(1, 4, rows))),
            "payload": passages(rng.lognormal(3, 1, rows).clip(1, 300).astype(int)),
            "digest": [rng.bytes(20).hex() for _ in range(rows)],
        }
    )


DATASETS = {"lineitem": _lineitem, "nulls": _nulls, "nested": _nested, "text": _text}
