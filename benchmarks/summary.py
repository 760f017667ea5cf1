"""The headline table, cut down to the fastest of each kind: for the README, and as a chart."""

import re
from collections import defaultdict
from typing import NamedTuple

from benchmarks import harness

OURS, DELTA_RS, SPARK = "Ours", "Best delta-rs", "Spark with Delta"
_COLOURS = {OURS: "#1f6feb", DELTA_RS: "#8c959f", SPARK: "#d4752f"}


class Result(NamedTuple):
    seconds: float
    fastest: float
    slowest: float
    peak_mb: float
    written_mb: float


def read(printed):
    """For each change, each kind's result."""
    results = defaultdict(dict)
    for line in [it for it in printed.splitlines() if it.startswith("|")][2:]:
        change, name, *cells = (cell.strip() for cell in line.split("|")[1:-2])
        result = Result(*map(float, re.findall(r"[\d.]+", " ".join(cells))))
        kind = {"ours": OURS, SPARK: SPARK}.get(name, DELTA_RS)
        results[change][kind] = min(result, results[change].get(kind, result))
    return results


def table(results):
    def cell(result, own):
        times = "" if result is own else f" ({result.seconds / own.seconds:.1f} times as long)"
        return f"{result.seconds:.2f} s{times}, {result.peak_mb:,.0f} MB"

    lines = [
        [change.capitalize(), *(cell(found[kind], found[OURS]) for kind in _COLOURS)]
        for change, found in results.items()
    ]
    return harness.as_table(["Change", *_COLOURS], lines)


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = {"seconds": "Seconds", "peak_mb": "Peak memory, MB", "written_mb": "Written, MB"}
    for axes, (field, title) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        for number, (kind, colour) in enumerate(_COLOURS.items()):
            found = [each[kind] for each in results.values()]
            spread = [
                [it.seconds - it.fastest for it in found],
                [it.slowest - it.seconds for it in found],
            ]
            bars = axes.barh(
                [row + (number - 1) * 0.28 for row in range(len(found))],
                [getattr(it, field) for it in found],
                height=0.26,
                xerr=spread if field == "seconds" else None,
                color=colour,
                label=kind,
            )
            axes.bar_label(
                bars, fmt=lambda it: f"{it:,.0f}" if it >= 100 else f"{it:.3g}", padding=3
            )
        axes.set(title=title, xticks=[], yticks=range(len(results)), yticklabels=list(results))
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=110)
