"""Adds a computed column with Beam: reads two columns, computes, and writes one sidecar.

    python examples/beam_column.py DB [PIPELINE OPTION ...]

Overwriting the table would rewrite every column, and fail if rows arrived meanwhile. A temporary
table and MERGE would write the values twice, and need a join.
"""

import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions

import tarsia
from tarsia.beam import ReadFromTarsia, UpdateTarsia


def with_total(orders: pa.RecordBatch) -> pa.RecordBatch:
    total = pc.multiply(orders["price"], orders["quantity"])
    return pa.record_batch({"_rowid": orders["_rowid"], "total": total})


def main(location: str, arguments: list[str]) -> None:
    ids = range(100_000)
    rows = {
        "id": ids,
        "price": [id % 50 + 0.5 for id in ids],
        "quantity": [id % 7 for id in ids],
        "note": [f"order number {id}" for id in ids],
    }
    orders = tarsia.connect(location).create_table("orders", rows, replace=True)

    # Beam's default runner would first download a program.
    options = PipelineOptions(arguments or ["--runner=FnApiRunner"])
    inputs, added = ["_rowid", "price", "quantity"], pa.schema({"total": pa.float64()})
    with beam.Pipeline(options=options) as pipeline:
        (
            pipeline
            | ReadFromTarsia(location, "orders", inputs, as_batches=True)
            | beam.Map(with_total)
            | UpdateTarsia(location, "orders", on="_rowid", add_columns=added)
        )

    for file in orders.files().to_pylist():
        print(f"{file['kind']:7}{file['bytes']:>10,} bytes")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
