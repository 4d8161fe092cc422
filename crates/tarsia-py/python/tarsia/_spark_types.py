"""Between Arrow's types and the fewer that Spark has."""

from __future__ import annotations

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from .errors import InvalidInput

_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.string_view(): pa.string(),
    pa.binary_view(): pa.binary(),
}


def for_spark(kind: pa.DataType) -> pa.DataType:
    """A type that Spark knows, and that holds the same values."""
    if isinstance(kind, pa.BaseExtensionType):
        return for_spark(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return for_spark(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(for_spark(kind.key_type), for_spark(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, for_spark(field.type)) for field in kind])
    if pa.types.is_nested(kind):
        return pa.list_(for_spark(kind.value_type))
    if pa.types.is_decimal(kind) and kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    return _NEAREST.get(kind, kind)


def for_table(schema: StructType) -> pa.Schema:
    """Columns for a new table. All may hold NULL, as in Spark's own file formats."""
    fields = to_arrow_schema(schema.toNullable(), timezone="UTC")
    return pa.schema([(field.name, field.type) for field in fields])


def cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A value that would change, such as a time with nanoseconds, is an error."""
    columns = []
    for values, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(values.cast(field.type))
        except pa.ArrowException as error:
            raise InvalidInput(f"column {field.name!r} in Spark: {error}") from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)
