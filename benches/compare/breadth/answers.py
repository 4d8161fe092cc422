"""The number that a result stands for: its rows, or the value of its only column, `n`."""

import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


def in_table(table: pa.Table) -> int:
    return int(table["n"][0].as_py()) if table.column_names == ["n"] else len(table)


def in_file(path: Path) -> int:
    """Reads without Tarsia."""
    if path.suffix == ".parquet":
        return int(pq.read_metadata(path).num_rows)
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return book.read("xl/worksheets/sheet1.xml").count(b"<row ") - 1
    if ".jsonl" in path.suffixes:
        with pa.input_stream(path) as stream:
            chunks = iter(lambda: stream.read(1 << 20), b"")
            return sum(chunk.count(b"\n") for chunk in chunks)
    parse = pyarrow.csv.ParseOptions(
        delimiter="\t" if path.suffix == ".tsv" else ",", newlines_in_values=True
    )
    # A missing `n` is all NULL, and nothing else need be converted.
    convert = pyarrow.csv.ConvertOptions(
        include_columns=["n"], include_missing_columns=True
    )
    counts = pyarrow.csv.read_csv(path, parse_options=parse, convert_options=convert)
    return len(counts) if counts["n"].null_count else in_table(counts)
