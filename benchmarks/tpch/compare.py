"""Each TPC-H view's refresh beside its rebuild, and beside the same query in SQL."""

import argparse
import gc
import statistics
import tempfile
from pathlib import Path

import lakehouse_assets as lh
from benchmarks import harness, reads
from benchmarks.tpch import lake as tpch

BOTH = [view for pair in zip(tpch.VIEWS, tpch.SQL_VIEWS, strict=True) for view in pair]


def build(folder, scale, share):
    lake = lh.Lakehouse(folder)
    tpch.create(lake, scale)
    lake.refresh(BOTH)
    tpch.change_orders(lake, share)


def count_bytes(folder, strategy):
    reads.with_placeholders(folder)
    lake = lh.Lakehouse(folder)
    return [reads.counted(lake.refresh, view, strategy=strategy)[1] for view in tpch.VIEWS]


def rebuild_each(folder):
    lake = lh.Lakehouse(folder)
    lake.plan(tpch.VIEWS)
    return [lake.refresh(view, strategy="rebuild")[view.name].seconds for view in tpch.VIEWS]


def refresh_each(folder, share, rounds):
    """Each view's median seconds, in a process that has planned it. None if it is skipped."""
    lake, reports = lh.Lakehouse(folder), {view.name: [] for view in BOTH}
    lake.plan(BOTH)
    for seed in range(rounds):
        if seed:
            tpch.change_orders(lake, share, seed)
        for view in BOTH:
            gc.collect()  # Or a collection of all views' objects falls on one's clock, by chance.
            gc.freeze()
            reports[view.name].append(report := lake.refresh(view)[view.name])
            assert report.mode in ("incremental", "skip"), report.reason
    lake.verify(tpch.VIEWS)
    tpch.check_sql(lake)
    return [
        statistics.median(it.seconds for it in own) if own[0].mode != "skip" else None
        for own in reports.values()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--share", type=float, default=0.001)
    parser.add_argument("--rounds", type=int, default=5)
    options, run = parser.parse_args(), harness.in_fresh_process
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "lake")
        run(build, folder, options.scale, options.share)
        times = run(refresh_each, harness.fresh_copy(folder), options.share, options.rounds)
        rebuilds = run(rebuild_each, harness.fresh_copy(folder))
        with reads.unmapped():
            counts = [run(count_bytes, harness.fresh_copy(folder), it) for it in (None, "rebuild")]
    measured = zip(tpch.VIEWS, *counts, times[::2], rebuilds, times[1::2], strict=True)
    lines = [
        [
            view.name.removeprefix("gold."),
            *(f"{count / 1e6:.1f}" for count in (read, reread)),
            *(
                f"{it:.2f}"
                for it in (seconds, rebuild, rebuild / seconds, in_sql, in_sql / seconds)
            ),
        ]
        for view, read, reread, seconds, rebuild, in_sql in measured
        if seconds
    ]
    header = ["Query", "MB read", "Rebuild's MB", "Seconds", "Rebuild's seconds", "Times as fast"]
    harness.print_table([*header, "Seconds in SQL", "SQL / Polars"], lines)
    least, ratios = min(float(line[5]) for line in lines), [float(line[7]) for line in lines]
    print(f"The least is {least} times as fast as its rebuild. The target is 1.")
    print(
        f"SQL takes {statistics.median(ratios):.2f} times as long as Polars at the median, and "
        f"{max(ratios)} at most. The target is 1.3, which {sum(it <= 1.3 for it in ratios)} of "
        f"{len(ratios)} meet."
    )


if __name__ == "__main__":
    main()
