"""A table as a pyarrow dataset, which is how DuckDB pushes down columns and filters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs

from ._expressions import columns_of, parse, translate
from ._pinned import Pinned
from ._pushdown import Pushdown
from .errors import InvalidInput, Unsupported

_NO_FILE = "/a Tarsia dataset can be read only through its own methods"


class Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    """One version of a table.

    pyarrow's C++ code cannot call back into a subclass. It finds a file that does not
    exist, and so fails, where it would crash on no dataset or return no rows from an
    empty one.
    """

    def __init__(self, source: Pinned, condition: pc.Expression | None = None) -> None:
        parquet, disk = ds.ParquetFileFormat(), pyarrow.fs.LocalFileSystem()
        schema = pa.schema(source.snapshot.schema())
        super().__init__([parquet.make_fragment(_NO_FILE, disk)], schema, parquet, disk)
        self._source = source
        self._condition = condition

    def scanner(
        self,
        columns: Sequence[str] | Mapping[str, pc.Expression] | None = None,
        filter: pc.Expression | None = None,
        batch_size: int | None = None,
        **tuning: Any,
    ) -> Scanner:
        """Plans a read. pyarrow's settings for threads and read-ahead do not apply."""
        if isinstance(columns, Mapping):
            raise Unsupported("a dataset's columns must be names, not expressions")
        names = self.schema.names if columns is None else list(columns)
        return Scanner(self._source, self.schema, names, self._and(filter), batch_size)

    def filter(self, expression: pc.Expression) -> Dataset:
        return Dataset(self._source, self._and(expression))

    def to_table(self, *arguments: Any, **options: Any) -> pa.Table:
        return self.scanner(*arguments, **options).to_table()

    def to_batches(self, *arguments: Any, **options: Any) -> Iterator[pa.RecordBatch]:
        return self.scanner(*arguments, **options).to_batches()

    def head(self, num_rows: int, *arguments: Any, **options: Any) -> pa.Table:
        return self.scanner(*arguments, **options).head(num_rows)

    def take(self, indices: Any, *arguments: Any, **options: Any) -> pa.Table:
        return self.to_table(*arguments, **options).take(indices)

    def count_rows(self, filter: pc.Expression | None = None, **options: Any) -> int:
        return self.scanner([], filter, **options).count_rows()

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Unsupported("a Tarsia dataset can only be scanned: call to_table() first")

    get_fragments = join = join_asof = replace_schema = sort_by = _refuse
    files = property(_refuse)

    def _and(self, other: pc.Expression | None) -> pc.Expression | None:
        if other is None or self._condition is None:
            return self._condition if other is None else other
        return self._condition & other

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._source, self._condition)


class Scanner:
    """The reading methods of `pyarrow.dataset.Scanner`.

    pyarrow's own would read ahead on threads that outlive a query with a LIMIT.
    """

    def __init__(
        self,
        source: Pinned,
        schema: pa.Schema,
        columns: list[str],
        filter: pc.Expression | None,
        batch_size: int | None,
    ) -> None:
        pushdown, read = Pushdown(schema), columns
        tree = None if filter is None else parse(filter)
        if filter is not None:
            # An expression that cannot be looked into may name any column, even by position.
            read = schema.names if tree is None else [*columns, *columns_of(tree)]
        for name in [*columns, *read]:
            if schema.get_field_index(name) < 0:
                raise InvalidInput(f"table {source.name!r} has no column {name!r}")
        self.dataset_schema = schema
        self.projected_schema = pa.schema([schema.field(name) for name in columns])
        self._filter = filter
        self._scan = pushdown.scan(
            source, list(dict.fromkeys(read)), translate(tree, pushdown), batch_size
        )

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._scan.to_batches():
            rows = pa.Table.from_batches([batch])
            # DuckDB does not test the rows again.
            rows = rows if self._filter is None else rows.filter(self._filter)
            for passed in rows.to_batches():
                yield passed.select(self.projected_schema.names)

    def to_reader(self) -> pa.RecordBatchReader:
        if self._filter is None and self._scan.schema == self.projected_schema:
            return self._scan.to_batches()
        return pa.RecordBatchReader.from_batches(
            self.projected_schema, self.to_batches()
        )

    def to_table(self) -> pa.Table:
        return self.to_reader().read_all()

    def head(self, num_rows: int) -> pa.Table:
        batches, source = [], self.to_batches()
        while num_rows > 0 and (batch := next(source, None)) is not None:
            batches.append(batch.slice(0, num_rows))
            num_rows -= batch.num_rows
        return pa.Table.from_batches(batches, self.projected_schema)

    def count_rows(self) -> int:
        if self._filter is None:
            return self._scan.count_rows()
        return sum(batch.num_rows for batch in self.to_batches())
