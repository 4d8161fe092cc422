"""Times Tarsia and its peers on the same jobs, and prints a Markdown report.

To tune against saved figures, run once with `--json all.json`, and from then on with
`--from all.json --systems tarsia`. It needs Linux.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from . import report, results, runner
from .jobs import JOBS
from .shapes import SHAPES
from .systems import SYSTEMS

MIN_ROWS = 2_000


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    add = parser.add_argument

    def add_names(option: str, names: Iterable[str], default: str) -> None:
        text = f"any of {', '.join(names)} (default: {default})"
        add(
            option,
            nargs="+",
            action="extend",
            choices=list(names),
            metavar="NAME",
            help=text,
        )

    add_names("--shape", SHAPES, "mixed")
    add_names("--systems", SYSTEMS, "all, or none with --from")
    add_names("--jobs", JOBS, "all")
    add("--rows", type=int, help="rows in the table (default: the shape's own)")
    add("--runs", type=int, default=5, help="most runs after the warm-up (default: 5)")
    add("--appends", type=int, default=500, help="small appends (default: 500)")
    add(
        "--limit",
        type=float,
        default=6,
        metavar="SECONDS",
        help="stop a run this slow; loads and the main methods of Tarsia, Lance and "
        "Polars are exempt (default: 6; 0 for no limit)",
    )
    add(
        "--dir",
        type=Path,
        default=Path(__file__).parents[2] / "target" / "compare" / "data",
        help="where data is cached and tables are written; use a real disk",
    )
    add(
        "--from",
        dest="saved",
        type=Path,
        nargs="+",
        default=[],
        metavar="JSON",
        help="saved results to report; later files and new runs replace earlier ones",
    )
    add("--json", type=Path, help="save the results here")
    add("--chart", type=Path, help="draw the ratios to this .svg or .png file")
    add(
        "--pinned-python",
        default=sys.executable,
        help="the interpreter for Paimon and DuckLake, which need older libraries",
    )
    arguments = parser.parse_args()
    if arguments.rows is not None and arguments.rows < MIN_ROWS:
        parser.error(f"--rows must be at least {MIN_ROWS}")
    if arguments.runs < 1 or arguments.limit < 0:
        parser.error("--runs must be positive, and --limit must not be negative")
    if not 0 < arguments.appends < MIN_ROWS:
        parser.error(f"--appends must be from 1 to {MIN_ROWS - 1}")
    if arguments.chart and arguments.chart.suffix not in (".svg", ".png"):
        parser.error("--chart must end in .svg or .png")
    for path in arguments.saved:
        if not path.is_file():
            parser.error(f"--from: no file {path}")
    return arguments


def main() -> int:
    arguments = _arguments()
    settings = runner.Settings(
        directory=arguments.dir.resolve(),
        rows=arguments.rows,
        runs=arguments.runs,
        appends=arguments.appends,
        time_limit=arguments.limit,
        pinned_python=arguments.pinned_python,
        run=runner.describe_run(),
    )
    found = results.merge(r for path in arguments.saved for r in results.load(path))
    systems = arguments.systems or ([] if arguments.saved else SYSTEMS)
    jobs = [job for name, job in JOBS.items() if name in (arguments.jobs or JOBS)]

    def save() -> None:
        if arguments.json:
            results.save(found, arguments.json)

    save()
    for shape in arguments.shape or ["mixed"]:
        for system in systems:
            for result in runner.run(system, SHAPES[shape], jobs, settings):
                found = results.merge([*found, result])
                save()  # so that an interrupted run keeps what it has
    print(report.render(found))
    if arguments.chart:
        from . import chart  # matplotlib is slow to import

        if not chart.draw(found, arguments.chart):
            print("no chart: no job has a time for Tarsia and a peer", file=sys.stderr)
    return int(any(result.outcome.status == "failed" for result in found))


if __name__ == "__main__":
    sys.exit(main())
