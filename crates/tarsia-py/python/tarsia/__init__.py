"""A table format and embedded engine for wide tables whose columns keep changing.

>>> db = tarsia.connect("features")
>>> t = db.create_table("t", frame)
>>> t.add_columns({"ratio": "a / b"})
>>> t.scan(columns=["id", "ratio"], filter="ratio > 1").to_pandas()
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._native import __version__
from .errors import (
    Conflict,
    Corrupt,
    InvalidInput,
    NotFound,
    StorageError,
    TarsiaError,
    Unsupported,
)

if TYPE_CHECKING:
    from .database import Database, Transaction, connect
    from .results import Changes, Result, Rows, VacuumResult, Verification, WriteResult
    from .scan import Scan
    from .table import Table
else:
    # These modules import pyarrow, which would be most of the command's start.
    def __getattr__(name: str) -> object:
        for module in ("database", "results", "scan", "table"):
            if name in __all__ and name in vars(
                found := import_module(f"tarsia.{module}")
            ):
                return globals().setdefault(name, getattr(found, name))
        raise AttributeError(f"module 'tarsia' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Changes",
    "Conflict",
    "Corrupt",
    "Database",
    "InvalidInput",
    "NotFound",
    "Result",
    "Rows",
    "Scan",
    "StorageError",
    "Table",
    "TarsiaError",
    "Transaction",
    "Unsupported",
    "VacuumResult",
    "Verification",
    "WriteResult",
    "__version__",
    "connect",
]
