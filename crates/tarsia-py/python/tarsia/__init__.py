"""A table format and embedded engine for wide tables whose columns keep changing.

>>> db = tarsia.connect("features")
>>> t = db.create_table("t", frame)
>>> t.add_columns({"ratio": "a / b"})
>>> t.scan(columns=["id", "ratio"], filter="ratio > 1").to_pandas()
"""

from ._native import __version__
from .database import Database, Transaction, connect
from .errors import (
    Conflict,
    Corrupt,
    InvalidInput,
    NotFound,
    StorageError,
    TarsiaError,
    Unsupported,
)
from .results import Changes, Result, Rows, VacuumResult, Verification, WriteResult
from .scan import Scan
from .table import Table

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
