"""The tables, and the lists of what stands out in them."""

from collections.abc import Iterator

from .features.base import Feature
from .interfaces import NAMES
from .outliers import Measured, exceeded_share, slow_interfaces


def _title(measured: Measured) -> str:
    return f"{measured.dataset}, {measured.rows:,} rows"


def table(measured: Measured) -> Iterator[str]:
    yield f"### {_title(measured)}\n"
    yield f"Milliseconds. The command's include {measured.start_up:.0f} to start.\n"
    yield f"| feature | {' | '.join(NAMES)} |\n|---{'|--:' * len(NAMES)}|"
    for feature, times in measured.times.items():
        cells = {name: f"{ms:,.1f}" for name, ms in times.items()}
        cells |= dict.fromkeys(measured.failures.get(feature, ()), "**failed**")
        yield f"| {feature} | {' | '.join(cells.get(name, '') for name in NAMES)} |"


def failures(measured: Measured) -> Iterator[str]:
    for feature, messages in measured.failures.items():
        for name, message in messages.items():
            yield f"- {_title(measured)}, {feature}, {name}: {message}"


def slow(measured: Measured, features: list[Feature]) -> Iterator[str]:
    for feature in features:
        if times := [
            f"{name} {ms:,.1f}" for name, ms in slow_interfaces(measured, feature)
        ]:
            least = measured.least(feature.name)
            yield f"- {_title(measured)}, {feature.name}: {', '.join(times)} against {least:,.1f}"


def growing(small: Measured, large: Measured, features: list[Feature]) -> Iterator[str]:
    for feature in features:
        if exceeded := exceeded_share(small, large, feature):
            (share, reason), ms = exceeded, large.least(feature.name)
            yield f"- {_title(large)}, {feature.name}: {ms:,.1f} against {share:,.1f} {reason}"
