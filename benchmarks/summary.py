"""The headline table, cut down to the fastest of each kind: for the README, and as a chart."""

import re
from collections import defaultdict
from typing import NamedTuple

from benchmarks import harness

OURS, BARE, DUCKDB, SPARK = "ours", "bare trial", "DuckDB", "Spark with Delta"
DELTA_RS = "Better delta-rs"
_COLOURS = {OURS: "#1f6feb", DELTA_RS: "#8c959f", DUCKDB: "#bf8700", SPARK: "#cf4a22"}


class Result(NamedTuple):
    seconds: float
    fastest: float
    slowest: float
    peak_mb: float
    written_mb: float


def best_of_each_kind(measured):
    best = {}
    for name, result in sorted(measured.items(), key=lambda it: it[1].seconds):
        kind = next((it for it in (OURS, BARE, DUCKDB, SPARK) if name.startswith(it)), DELTA_RS)
        best.setdefault(kind, result)
    return best


def read(printed):
    """For each change, each kind's result, from the first table."""
    results = defaultdict(dict)
    for line in printed.strip().split("\n\n")[0].splitlines()[2:]:
        change, name, times, peak, written, _ = (cell.strip() for cell in line.split("|")[1:-1])
        seconds, *spread = map(float, re.findall(r"[\d.]+", times))
        spread = spread or (seconds, seconds)
        results[change][name] = Result(seconds, *spread, float(peak), float(written))
    return {change: best_of_each_kind(measured) for change, measured in results.items()}


def table(results):
    def cell(result, own):
        times = "" if result is own else f" ({result.seconds / own.seconds:.1f} times ours)"
        return f"{result.seconds:.2f} s{times}, {result.peak_mb:,.0f} MB"

    kinds = _kinds(results)
    lines = [
        [_title(change), *(cell(found[kind], found[OURS]) for kind in kinds)]
        for change, found in results.items()
    ]
    return harness.as_table(["Change", *map(_title, kinds)], lines)


def _kinds(results):
    return [kind for kind in _COLOURS if all(kind in found for found in results.values())]


def _title(name):
    return name[0].upper() + name[1:]


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    panels = {"seconds": "Seconds", "peak_mb": "Peak memory, MB", "written_mb": "Written, MB"}
    for axes, (field, title) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        for number, kind in enumerate(_kinds(results)):
            found = [each[kind] for each in results.values()]
            spread = [
                [it.seconds - it.fastest for it in found],
                [it.slowest - it.seconds for it in found],
            ]
            bars = axes.barh(
                [row + (number - 1.5) * 0.22 for row in range(len(found))],
                [getattr(it, field) for it in found],
                height=0.2,
                xerr=spread if field == "seconds" else None,
                color=_COLOURS[kind],
                label=_title(kind),
            )
            axes.bar_label(
                bars, fmt=lambda it: f"{it:,.0f}" if it >= 100 else f"{it:.3g}", padding=3
            )
        axes.set(title=title, xticks=[], yticks=range(len(results)), yticklabels=list(results))
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=110)
