"""One version of a table, which can cross into another process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _native
from ._arguments import Version, as_version
from ._process import PerProcess
from .errors import Unsupported

if TYPE_CHECKING:
    from .database import Database


class Pinned:
    """Opens its version again in each process that uses it."""

    def __init__(self, db: Database, name: str, version: Version | None) -> None:
        connection = db._connection
        at = None if version is None else as_version(version)
        snapshot = connection.table(name, None, None).snapshot(at)
        self.db, self.name, self.version = db, name, snapshot.version()
        self._uncommitted = version is None and connection.in_transaction()
        self._full_scan = snapshot.allows_full_scan()
        self._opened = PerProcess[_native.Snapshot]()
        self._opened.get(lambda: snapshot)

    @property
    def snapshot(self) -> _native.Snapshot:
        return self._opened.get(self._reopen)

    def _reopen(self) -> _native.Snapshot:
        self._check_portable()
        table = self.db._connection.table(self.name, None, None)
        return table.snapshot(self.version).with_full_scan(self._full_scan)

    def _check_portable(self) -> None:
        if self._uncommitted:
            raise Unsupported(
                "a scan made inside a transaction cannot leave its process"
            )

    def __getstate__(self) -> dict[str, Any]:
        self._check_portable()
        return vars(self)
