"""Distinct counts, medians, top rows and windows under a small change, at two sizes of table."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from polars import col

import lakehouse_assets as lh
from benchmarks import harness

SOURCE = lh.external("source.events")
SWITCHES = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
FUNCTIONS = {
    "`n_unique`, 10 groups": lambda t: t.group_by("region").agg(col("user").n_unique()),
    "Median, 10 groups": lambda t: t.group_by("region").agg(col("amount").median()),
    "Median, groups of 20": lambda t: t.group_by("user").agg(col("amount").median()),
    "Top 10 rows": lambda t: t.top_k(10, by="amount"),
    "Top 3 values, 10 groups": lambda t: t.group_by("region").agg(col("amount").top_k(3).sort()),
    "Last row, groups of 20": lambda t: (
        t.select("user", "id").sort("id").unique("user", keep="last")
    ),
}
VIEWS = {
    title: lh.gold(SOURCE, name=f"v{number}")(function)
    for number, (title, function) in enumerate(FUNCTIONS.items())
}


def build(folder, rows, changed):
    """Every group is scattered over the table. The change takes the 5 largest amounts too."""
    lake, key = lh.Lakehouse(folder), col("id")
    spreads = {"region": 10, "user": rows // 20, "amount": 10**9}
    events = pl.select(id=pl.int_range(rows)).with_columns(
        (key.hash(seed) % count).cast(pl.Int64).alias(name)
        for seed, (name, count) in enumerate(spreads.items())
    )
    table = lake.create(SOURCE.name, events, properties=SWITCHES)
    firsts = {title: lake.refresh(view)[view.name].seconds for title, view in VIEWS.items()}
    chosen = pl.concat([events.sample(changed - 5, seed=0), events.top_k(5, by="amount")])
    values = {"amount": col("amount") // 2, "user": col("user") // 2}
    table.update(key.is_in(chosen["id"].implode()), set=values)
    return firsts


def refresh(folder, title, strategy):
    lake, view = lh.Lakehouse(folder), VIEWS[title]
    return lambda: lake.refresh(view, strategy=strategy)[view.name].mode


def answer(title, folder):
    return lh.Lakehouse(folder).table(VIEWS[title]).scan().collect().hash_rows().sum()


def compare(folder, title, repeats, run):
    contenders = {it: (refresh, folder, title, it) for it in ("auto", "rebuild")}
    measured = harness.in_turn(contenders, repeats, partial(answer, title), run)
    assert measured["auto"].result == "incremental", title
    return measured["auto"], measured["rebuild"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--changed", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, harness.process() as run:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        run(build, small, options.rows // 10, options.changed)
        firsts = run(build, large, options.rows, options.changed)
        for title in VIEWS:
            tenth, _ = compare(small, title, options.repeats, run)
            ours, rebuilt = compare(large, title, options.repeats, run)
            times = (tenth.seconds, ours.seconds, rebuilt.seconds, firsts[title])
            growth = f"{ours.seconds / tenth.seconds:.1f}"
            lines.append([title, *(f"{it:.3f}" for it in times), growth, "2"])
    sizes = [f"Seconds at {count:,} rows" for count in (options.rows // 10, options.rows)]
    harness.print_table(["View", *sizes, "Rebuild", "First build", "Growth", "Target"], lines)


if __name__ == "__main__":
    main()
