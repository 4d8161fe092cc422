"""The systems under test. An adapter is imported only in the process that uses it."""

from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from .base import System


@dataclass(frozen=True)
class Entry:
    title: str
    role: Literal["subject", "peer", "reference"]
    # Whether it is ever near the lead. If so, even its slow jobs get a warm-up.
    contender: bool = False
    # Whether it needs the environment that holds older libraries.
    pinned: bool = False


SYSTEMS = {
    "tarsia": Entry("Tarsia", "subject", contender=True),
    "lance": Entry("Lance", "peer", contender=True),
    "polars": Entry("Polars", "peer", contender=True),
    "paimon": Entry("Paimon", "peer", pinned=True),
    "delta": Entry("Delta", "peer"),
    "ducklake": Entry("DuckLake", "peer", pinned=True),
    "duckdb": Entry("DuckDB", "reference"),
}


def create(name: str) -> System:
    system: System = getattr(import_module(f".{name}", __name__), SYSTEMS[name].title)()
    return system
