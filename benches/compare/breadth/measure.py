"""Times the features on one data set, and checks every result."""

import os
import statistics

import tarsia

from .answers import in_file, in_table
from .features.base import Feature
from .inputs import Inputs
from .interfaces import Failed, Interface, Run, run_command
from .outliers import Measured, slow_interfaces

MOST_RUNS = 7
# One slow run may be chance, so an outlier is timed again.
OUTLIER_RUNS = 3


def _answer(inputs: Inputs, feature: Feature, run: Run) -> int | None:
    if feature.writes_file:
        return in_file(inputs.work / feature.writes_file)
    if feature.probe:
        return in_table(
            tarsia.connect(inputs.work / "db").sql(feature.probe).to_arrow()
        )
    return run.answer


def measure(
    dataset: str,
    inputs: Inputs,
    features: list[Feature],
    interfaces: dict[str, Interface],
    enough_ms: float,
) -> Measured:
    starts = [run_command(["--version"], inputs.folder / "version") for _ in range(5)]
    measured = Measured(dataset, len(inputs.tables["whole"]), statistics.median(starts))

    def record(feature: Feature, name: str, expected: int, fewest_runs: int) -> None:
        times: list[float] = []
        try:
            if feature.reads_file:
                inputs.make_file(feature.reads_file)
            while len(times) < (
                MOST_RUNS if times and sum(times) < enough_ms else fewest_runs
            ):
                inputs.reset(feature.state)
                os.sync()
                if (run := interfaces[name](feature)) is None:
                    return
                if (answer := _answer(inputs, feature, run)) != expected:
                    raise Failed(f"wrong result: {answer}, not {expected}")
                times.append(run.ms)
            measured.times[feature.name][name] = statistics.median(times)
        except (Failed, tarsia.TarsiaError) as error:
            measured.failures.setdefault(feature.name, {})[name] = str(error)

    for feature in features:
        measured.times[feature.name] = {}
        expected = inputs.expected(feature.expected)
        for name in interfaces:
            record(feature, name, expected, 1)
        for name in dict(slow_interfaces(measured, feature)):
            record(feature, name, expected, OUTLIER_RUNS)
    return measured
