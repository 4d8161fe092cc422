"""Times every feature through Rust, SQL, the command line and Python, on small and large tables."""

import argparse
import tempfile
from pathlib import Path

from . import report
from .datasets import DATASETS
from .features import FEATURES
from .inputs import Inputs
from .interfaces import NAMES, RUST, interfaces
from .measure import MOST_RUNS, measure
from .outliers import Measured

FEWEST_ROWS = 1_000


def _arguments() -> argparse.Namespace:
    target = Path(__file__).parents[3] / "target"
    parser = argparse.ArgumentParser(prog="compare breadth", description=__doc__)
    parser.add_argument(
        "--data", nargs="+", choices=list(DATASETS), default=list(DATASETS)
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        type=int,
        default=[FEWEST_ROWS, 2_000_000],
        help="text has at most 200,000",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help="features whose names have one of these",
    )
    parser.add_argument("--interfaces", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument(
        "--enough",
        type=float,
        default=100,
        metavar="MS",
        help=f"a time is the median of {MOST_RUNS} runs, or of as many as take this long",
    )
    parser.add_argument(
        "--rust-binary",
        type=Path,
        default=target / "compare/breadth",
        help="by default, the one that benches/compare/run last built",
    )
    parser.add_argument("--dir", type=Path, default=target, help="on a real disk")
    given = parser.parse_args()
    given.features = [f for f in FEATURES if any(text in f.name for text in given.only)]
    if not given.features:
        parser.error(f"the features are: {'; '.join(f.name for f in FEATURES)}")
    if min(given.rows) < FEWEST_ROWS:
        parser.error(f"a table needs at least {FEWEST_ROWS} rows")
    if RUST not in given.interfaces:
        given.rust_binary = None
    elif not given.rust_binary.is_file():
        parser.error(
            f"{given.rust_binary} is not built: see --rust-binary and --interfaces"
        )
    return given


def _measure(given: argparse.Namespace, dataset: str, rows: int) -> Measured:
    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        inputs = Inputs(dataset, rows, Path(folder).resolve())
        with interfaces(inputs, given.rust_binary) as available:
            chosen = {name: available[name] for name in given.interfaces}
            return measure(dataset, inputs, given.features, chosen, given.enough)


def main() -> None:
    given = _arguments()
    slow, growing, failures = list[str](), list[str](), list[str]()
    for dataset in given.data:
        smallest = None
        for rows in sorted(given.rows):
            measured = _measure(given, dataset, rows)
            print(*report.table(measured), "", sep="\n", flush=True)
            slow += report.slow(measured, given.features)
            failures += report.failures(measured)
            if smallest:
                growing += report.growing(smallest, measured, given.features)
            smallest = smallest or measured
    for title, lines in [
        (
            "Interfaces over twice as slow as the fastest, in ms, less the command's start",
            slow,
        ),
        ("Large runs over their share, in ms", growing),
        ("Failures", failures),
    ]:
        print(f"### {title}\n", *(lines or ["None."]), "", sep="\n")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
