"""What every measurement is given."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    directory: Path
    rows: int
    shrink: int
    minio: Path
    tpch_python: Path

    def size(self, full: int) -> int:
        """A size that a goal names, divided for a quick run."""
        return max(1, full // self.shrink)
