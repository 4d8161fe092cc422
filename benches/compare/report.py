"""The results as Markdown."""

from collections.abc import Callable

from .goals import Row, sections
from .results import Outcome, Result
from .systems import SYSTEMS

LEGEND = """\
Times include opening the table, and are medians after a warm-up; † marks a single
run without one. The ratio is the fastest peer's time over Tarsia's. DuckDB's own
file keeps no history, so it is not a peer. Memory is the growth of the resident set
in the first run, mapped files included. Polars works on one uncompressed Parquet
file, which it does not sync."""


def render(results: list[Result]) -> str:
    parts = []
    for heading, rows in sections(results).items():
        parts += [
            f"## {heading}",
            _ratios(rows),
            "### Time, ms",
            _by_system(rows, _time),
            "### Bytes written / peak memory",
            _by_system(rows, _costs),
            "### The fastest peer's method",
            _methods(rows),
        ]
        if notes := _notes(rows):
            parts += ["### Not measured", notes]
    versions = {
        (SYSTEMS[r.system].title, r.version): None for r in results if r.version
    }
    runs = sorted({result.run for result in results})
    parts += [
        "## Conditions",
        LEGEND,
        "\n".join(
            [f"- {title}: {version}" for title, version in versions]
            + [
                f"- {'Merged from a run' if len(runs) > 1 else 'Run'} at {run}"
                for run in runs
            ]
        ),
    ]
    return "\n\n".join(parts)


def _table(header: list[str], alignment: str, lines: list[list[str]]) -> str:
    rule = ["--:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def _time(outcome: Outcome) -> str:
    digits = 0 if outcome.ms >= 100 else 1 if outcome.ms >= 10 else 2
    return f"{outcome.ms:,.{digits}f}{'' if outcome.warmed_up else '†'}"


def _size(count: int | None) -> str:
    if count is None:
        return "–"
    if count < 1e6:
        return f"{count / 1e3:.1f} KB"
    return f"{count / 1e6:,.{1 if count < 1e8 else 0}f} MB"


def _costs(outcome: Outcome) -> str:
    return f"{_size(outcome.bytes_written)} / {_size(outcome.peak_memory)}"


def _cell(row: Row, system: str, show: Callable[[Outcome], str] = _time) -> str:
    if system not in row.results:
        return ""
    outcome = row.results[system].outcome
    return show(outcome) if outcome.status == "ok" else outcome.status


def _ratios(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        peer = row.fastest_peer
        fastest = f"{SYSTEMS[peer].title} {_cell(row, peer)}" if peer else ""
        ratio = f"{row.ratio:.2f}×" if row.ratio else ""
        times = [_cell(row, "tarsia"), fastest, _cell(row, "duckdb")]
        lines.append([row.title, *times, ratio, row.goal, row.verdict])
    header = [
        "job",
        "Tarsia, ms",
        "fastest peer, ms",
        "DuckDB, ms",
        "ratio",
        "goal",
        "met",
    ]
    return _table(header, "lrrrrll", lines)


def _by_system(rows: list[Row], show: Callable[[Outcome], str]) -> str:
    systems = [name for name in SYSTEMS if any(name in row.results for row in rows)]
    header = ["job", *(SYSTEMS[name].title for name in systems)]
    lines = [[row.title, *(_cell(row, name, show) for name in systems)] for row in rows]
    return _table(header, "l" + "r" * len(systems), lines)


def _methods(rows: list[Row]) -> str:
    lines = [
        [row.title, f"{SYSTEMS[peer].title}: {row.results[peer].method}"]
        for row in rows
        if (peer := row.fastest_peer)
    ]
    return _table(["job", "method"], "ll", lines)


def _notes(rows: list[Row]) -> str:
    jobs: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        for system, result in row.results.items():
            # A method that failed might have been the fastest, so it is shown too.
            failures = [
                note for note in result.others.values() if note.startswith("failed")
            ]
            notes = [
                result.outcome.note,
                *(f"another method {note}" for note in failures),
            ]
            for note in filter(None, notes):
                key = (SYSTEMS[system].title, note.splitlines()[0])
                jobs.setdefault(key, []).append(row.job.name)
    lines = []
    for (title, note), names in jobs.items():
        which = "all jobs" if len(names) == len(rows) > 1 else ", ".join(names)
        lines.append(f"- {title} ({which}): {note}")
    return "\n".join(lines)
