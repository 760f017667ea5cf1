"""A refresh of bronze, silver and gold after many others, with no maintenance between."""

import argparse
import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness

ACCOUNTS, ROWS = 20_000, 100
SCHEMA = dict.fromkeys(("account", "revision", "branch", "balance"), pl.Int64)
# Long enough to hold checkpoints and compactions in their usual share.
WINDOW = 30

events = lh.bronze("events", lh.Files("*.csv", schema=SCHEMA))


@lh.silver(events, write=lh.Upsert(keys=["account"], sequence_by="revision"))
def accounts(events):
    return events.select(*SCHEMA)


@lh.gold(accounts)
def branches(accounts):
    return accounts.group_by("branch").agg(pl.col("balance").sum())


def delivery(number):
    """The first has every account. The others update a few, scattered over all keys."""
    chance = random.Random(number)
    ids = chance.sample(range(ACCOUNTS), ROWS) if number else range(ACCOUNTS)
    rows = [(it, number, it % 20, chance.randrange(10_000)) for it in ids]
    return pl.DataFrame(rows, SCHEMA, orient="row")


def lakehouse(folder):
    return lh.Lakehouse(folder / "lake", folder / "landing")


def refresh(folder, number):
    (folder / "landing").mkdir(parents=True, exist_ok=True)
    delivery(number).write_csv(folder / "landing" / f"{number:06}.csv")
    started = time.perf_counter()
    lakehouse(folder).refresh(branches)
    return time.perf_counter() - started


def check(folder, count):
    latest = pl.concat(map(delivery, range(count))).unique("account", keep="last")
    expected = latest.group_by("branch").agg(pl.col("balance").sum())
    found = lakehouse(folder).table(branches).scan().collect()
    assert found.sort("branch").equals(expected.sort("branch"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--young", type=int, default=50)
    parser.add_argument("--old", type=int, default=1000)
    parser.add_argument("--fresh", type=int, default=4, help="refreshes in a process each")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        ages = {Path(temporary, str(age)): age for age in (options.young, options.old)}
        for folder, age in ages.items():
            for number in range(age - WINDOW):
                refresh(folder, number)

        def timed(run, offsets, summary):
            """The two pipelines take turns, so that a slow spell of the machine hits both."""
            rounds = [[run(folder, age + at) for folder, age in ages.items()] for at in offsets]
            return list(map(summary, zip(*rounds, strict=True)))

        warm = timed(refresh, range(-WINDOW, 0), statistics.mean)
        # One that writes a checkpoint imports delta-rs, and so few would compare only their luck.
        fresh = timed(partial(harness.in_fresh_process, refresh), range(options.fresh), min)
        took = {
            f"A warm process, mean of the last {WINDOW}": warm,
            f"A fresh process each, fastest of the next {options.fresh}": fresh,
        }
        for folder, age in ages.items():
            check(folder, age + options.fresh)
    lines = [[it, f"{a:.3f}", f"{b:.3f}", f"{b / a:.2f}", 1.3] for it, (a, b) in took.items()]
    times = (f"Seconds at refresh {age:,}" for age in ages.values())
    harness.print_table(["Refreshing in", *times, "Ratio", "At most"], lines)


if __name__ == "__main__":
    main()
