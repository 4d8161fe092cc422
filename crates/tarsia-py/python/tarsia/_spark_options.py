"""The options of the Spark data source, which arrive as text."""

from __future__ import annotations

import csv
from collections.abc import Mapping

from ._distributed import Target
from .database import Database
from .errors import InvalidInput

_STORAGE = "storage."
_ALWAYS = {"path", "table", "memory_limit", "allow_full_scan"}
READ = _ALWAYS | {"columns", "filter", "version", "partitions", "pushdown"}
UPDATE = _ALWAYS | {"on", "columns", "add_columns", "request_id"}
WRITE = _ALWAYS | {
    "partition_by",
    "overwrite_partitions",
    "replace_schema",
    "read_version",
    "request_id",
}


class Options:
    """Refuses any option that would have no effect."""

    def __init__(self, given: Mapping[str, str], known: set[str]) -> None:
        self._given = given
        for name in given:
            if name not in known and not name.startswith(_STORAGE):
                raise InvalidInput(
                    f"the option {name!r} does not apply here; those that do are "
                    f"{', '.join(sorted(known))} and {_STORAGE}*"
                )

    def target(self) -> Target:
        path, table = self.text("path"), self.text("table")
        if not path or not table:
            raise InvalidInput("give the database as the path, and the option `table`")
        storage = {
            name.removeprefix(_STORAGE): value
            for name, value in self._given.items()
            if name.startswith(_STORAGE)
        }
        db = Database(path, storage, self.text("memory_limit"))
        if self.flag("allow_full_scan"):
            db.sql("SET tarsia.allow_full_scan = true")
        return Target(db, table)

    def text(self, name: str) -> str | None:
        return self._given.get(name)

    def names(self, name: str) -> list[str] | None:
        """Separated by commas, with double quotes around any that has one."""
        if (text := self.text(name)) is None:
            return None
        return next(csv.reader([text], skipinitialspace=True))

    def flag(self, name: str) -> bool:
        text = self._given.get(name, "false").lower()
        if text not in ("true", "false"):
            raise InvalidInput(f"the option {name!r} is true or false, not {text!r}")
        return text == "true"

    def number(self, name: str) -> int | None:
        if (text := self.text(name)) is not None and not text.isdecimal():
            raise InvalidInput(f"the option {name!r} is a whole number, not {text!r}")
        return None if text is None else int(text)
