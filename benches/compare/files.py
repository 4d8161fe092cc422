"""Cheap copies of a table's directory, and the bytes that a job adds to it."""

import os
import shutil
from pathlib import Path

BLOCK = 1 << 18

Listing = dict[Path, tuple[int, int]]


def listing(directory: Path) -> Listing:
    """The size and modification time of each file, by relative path."""
    files = {}
    for path in directory.rglob("*"):
        if path.is_file():
            status = path.stat()
            files[path.relative_to(directory)] = (status.st_size, status.st_mtime_ns)
    return files


def bytes_added(before: Listing, after: Listing) -> int:
    """The size of the files that are new or were replaced."""
    return sum(entry[0] for path, entry in after.items() if before.get(path) != entry)


def remove(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)


def restore(original: Path, copy: Path) -> None:
    """Makes `copy` equal to `original`, writing as little as it can.

    Data files never change, so they are hard links. DuckDB's files change in place,
    and small files may be hints that do; they must not share the original's bytes.
    """
    wanted = listing(original)
    for name in listing(copy).keys() - wanted.keys():
        (copy / name).unlink()
    for directory, _, _ in os.walk(original):
        (copy / Path(directory).relative_to(original)).mkdir(exist_ok=True)
    for name, (size, _) in wanted.items():
        if size < BLOCK or name.suffix == ".duckdb":
            _patch(original / name, copy / name)
        else:
            (copy / name).unlink(missing_ok=True)
            (copy / name).hardlink_to(original / name)


def _patch(original: Path, copy: Path) -> None:
    copy.touch()
    with original.open("rb", 0) as source, copy.open("r+b", 0) as target:
        offset = 0
        while block := source.read(BLOCK):
            if os.pread(target.fileno(), len(block), offset) != block:
                os.pwrite(target.fileno(), block, offset)
            offset += len(block)
        target.truncate(offset)


def evict(directory: Path) -> None:
    """Drops its files, which must be synced, from the page cache."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
