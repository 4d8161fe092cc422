"""Tarsia on Spark 4, as a Python data source that exchanges Arrow batches.

Install it with `pip install tarsia[spark]`, on the executors too.

>>> tarsia.spark.register(spark)
>>> frame = spark.read.format("tarsia").option("table", "users").load("s3://bucket/db")
>>> frame.write.format("tarsia").option("table", "copy").mode("append").save("s3://bucket/db")
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import datasource as api
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from ._distributed import Job, Reading, Split, columns_set
from ._pushdown import Pushdown
from ._spark_options import READ, UPDATE, WRITE, Options
from ._spark_types import cast, for_spark, for_table
from .errors import InvalidInput, Unsupported
from .scan import Scan

__all__ = ["TarsiaDataSource", "register"]

_COMPARISONS = {
    api.EqualTo: "=",
    api.GreaterThan: ">",
    api.GreaterThanOrEqual: ">=",
    api.LessThan: "<",
    api.LessThanOrEqual: "<=",
}


def register(spark: SparkSession) -> None:
    """Makes `format("tarsia")` known to the session."""
    spark.dataSource.register(TarsiaDataSource)


class TarsiaDataSource(api.DataSource):
    """The format `tarsia`. The path is the database, and the option `table` names the table."""

    _scan: Scan | None = None

    @classmethod
    def name(cls) -> str:
        return "tarsia"

    def schema(self) -> StructType:
        """Also pins the version: Spark keeps this object for as long as the frame."""
        options = Options(self.options, READ)
        self._scan = _scan(options, options.names("columns"))
        # Columns keep their metadata through most queries, which lets an overwrite know its origin.
        origin = {options.target().key: self._scan.version}
        metadata = origin if options.text("version") is None else {}
        return StructType([_field(field, metadata) for field in self._scan.schema])

    def reader(self, schema: StructType) -> api.DataSourceReader:
        options = Options(self.options, READ)
        if self._scan is None and options.names("columns") is not None:
            raise InvalidInput("choose columns by a schema or by the option, not both")
        scan = self._scan or _scan(options, schema.names)
        reader = _PushdownReader if options.flag("pushdown") else _Reader
        return reader(scan, schema, options.number("partitions"))

    def writer(self, schema: StructType, overwrite: bool) -> api.DataSourceArrowWriter:
        options = Options(self.options, UPDATE if "on" in self.options else WRITE)
        if (keys := options.names("on")) is not None:
            if overwrite:
                raise InvalidInput('an update takes mode("append"): it replaces no row')
            columns = options.names("columns")
            added = columns_set(for_table(schema), keys, columns)
            job = Job.to_update(
                options.target(),
                keys,
                columns,
                add_columns=added if options.flag("add_columns") else None,
                request_id=options.text("request_id"),
            )
            return _Writer(job)

        mode = "overwrite" if overwrite else "append"
        if options.flag("overwrite_partitions"):
            if not overwrite:
                raise InvalidInput('overwrite_partitions needs mode("overwrite")')
            mode = "overwrite_partitions"
        origin, read_version = options.target().key, options.number("read_version")
        read = [field.metadata[origin] for field in schema if origin in field.metadata]
        job = Job.to_write(
            options.target(),
            mode,
            lambda: for_table(schema),
            partition_by=options.names("partition_by"),
            replace_schema=options.flag("replace_schema"),
            read_version=min(read, default=None)
            if read_version is None
            else read_version,
            request_id=options.text("request_id"),
        )
        return _Writer(job)


def _scan(options: Options, columns: list[str] | None) -> Scan:
    return options.target().scan(
        columns, options.text("filter"), options.text("version")
    )


def _field(field: pa.Field, metadata: dict[str, int]) -> StructField:
    kind = pa.int64() if field.name == "_rowid" else for_spark(field.type)
    try:
        spark_type = from_arrow_type(kind, prefer_timestamp_ntz=True)
    except TypeError:
        raise Unsupported(
            f"Spark has no type for column {field.name!r}, which is {field.type}: "
            "leave it out with the option `columns`"
        ) from None
    return StructField(field.name, spark_type, field.nullable, metadata)


class _Reader(api.DataSourceReader):
    def __init__(self, scan: Scan, schema: StructType, partitions: int | None) -> None:
        self._reading, self._partitions = Reading(scan), partitions
        self._schema = to_arrow_schema(schema, timezone="UTC")

    def partitions(self) -> list[api.InputPartition]:
        splits = self._reading.splits(self._partitions) or [Split(0, 0, 0, True)]
        return [api.InputPartition(split) for split in splits]

    def read(self, partition: api.InputPartition) -> Iterator[pa.RecordBatch]:
        return (
            cast(batch, self._schema)
            for batch in self._reading.batches(partition.value)
        )


class _PushdownReader(_Reader):
    """Not the default, because Spark keeps the filters of a frame's last query, and applies them
    to any other use of that frame, whose rows then go missing."""

    def __init__(self, scan: Scan, schema: StructType, partitions: int | None) -> None:
        super().__init__(scan, schema, partitions)
        self._scan = scan

    def pushFilters(self, filters: list[api.Filter]) -> list[api.Filter]:
        scan, to = self._scan, Pushdown(self._scan.schema)
        # The line break ends any comment in the user's text.
        given = scan._filter and f"{scan._filter}\n"
        condition = to.join(
            [given, *(_translate(each, to) for each in filters)], every=True
        )
        self._reading = Reading(to.scan(scan._source, scan._columns, condition))
        # Our condition may pass more rows, so Spark applies all of its own as well.
        return filters


def _translate(filter: Any, to: Pushdown) -> str | None:
    negated = isinstance(filter, api.Not)
    filter = filter.child if negated else filter
    if len(filter.attribute) != 1:
        return None
    column = filter.attribute[0]
    if isinstance(filter, api.IsNull | api.IsNotNull):
        return to.is_null(column, negated=negated != isinstance(filter, api.IsNotNull))
    if isinstance(filter, api.In):
        return to.is_in(column, pa.array(filter.value), negated=negated)
    if operator := _COMPARISONS.get(type(filter)):
        return to.compare(column, operator, pa.scalar(filter.value), negated=negated)
    return None


@dataclass
class _Staged(api.WriterCommitMessage):
    staged: bytes


class _Writer(api.DataSourceArrowWriter):
    def __init__(self, job: Job) -> None:
        self._job = job

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Staged:
        return _Staged(self._job.write(iterator))

    def commit(self, messages: list[Any]) -> None:
        self._job.commit(message.staged for message in messages)
