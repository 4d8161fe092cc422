"""A bar for each job: how many times faster Tarsia is than the fastest peer."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .goals import Row, sections
from .results import Result
from .systems import SYSTEMS

MET, SHORT, BEHIND = "#2a7f62", "#d9a326", "#b5443c"


def draw(results: list[Result], path: Path) -> bool:
    """Writes the chart, unless no job has both Tarsia's time and a peer's."""
    panels = {
        heading: compared
        for heading, rows in sections(results).items()
        if (compared := [row for row in rows if row.ratio])
    }
    if not panels:
        return False
    heights = [len(rows) + 2 for rows in panels.values()]
    figure = Figure(figsize=(10, 0.3 * sum(heights) + 0.6), layout="constrained")
    grid = figure.subplots(
        len(panels), sharex=True, squeeze=False, height_ratios=heights
    )
    for axes, (heading, rows) in zip(grid[:, 0], panels.items(), strict=True):
        _panel(axes, heading, rows)
    grid[-1, 0].set_xlabel(
        "Tarsia's speed over the fastest peer's; a tick marks the goal"
    )
    figure.savefig(path, dpi=150)
    return True


def _panel(axes: Axes, heading: str, rows: list[Row]) -> None:
    for place, row in enumerate(rows):
        ratio, peer = row.ratio, row.fastest_peer
        assert ratio and peer
        colour = MET if ratio >= row.job.goal else SHORT if ratio >= 1 else BEHIND
        axes.barh(place, ratio - 1, left=1, height=0.65, color=colour)
        axes.plot(row.job.goal, place, "k|", markersize=14)
        label = f"{ratio:.2f}× {SYSTEMS[peer].title}"
        axes.text(1.01, place, label, va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(rows)), [row.title for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(heading, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
