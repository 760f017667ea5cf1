"""Random deliveries and retractions: `python -m tests.retraction.campaign --count 50`."""

import argparse
import logging
import random
import tempfile
from collections import Counter
from datetime import timedelta
from pathlib import Path

import lakehouse_assets as lh
from lakehouse_assets.model.pipeline import gather
from tests.retraction.pipelines import assert_as_fresh, kinds, put, source

KINDS = [*kinds(None, None, None)]
# These need the order that their input's history has, which a vacuum takes.
CHAINED = {"chained", "chained_history", "chained_log", "feed"}


def events(chance, day, folder):
    def line(at):
        op = chance.choices("udt", [20, 4, 1])[0]
        key, value = (
            ("", "") if op == "t" else (chance.randrange(6), chance.choice(["", *range(5)]))
        )
        # Only the second feed has odd sequences, so that the two never tie.
        sequence = 2 * chance.randrange(day + 4) + (folder == "other")
        return f"{key},{sequence},{value},{folder}{chance.randrange(40):02},{op}"

    return [*map(line, range(chance.randrange(1, 5)))]


def dump(chance, stamp):
    keys = chance.sample(range(6), chance.randrange(2, 6))
    return [f"{key},{stamp},{chance.randrange(5)},w,u" for key in keys]


def trial(folder, seed, names=None, steps=10):
    """Gives how often each kind of table was left alone, mended and recomputed."""
    chance, ways = random.Random(seed), Counter()
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    bronzes = source(), source("other", "other/*"), source("dumps", "dumps/*")
    names = names or chance.sample(KINDS, 3)
    datasets = gather(kinds(*bronzes)[name]() for name in names)
    bronzes = [it for it in datasets if it.kind == "bronze"]
    folders = [{"bronze.raw": "in"}.get(it.name, it.name[7:]) for it in bronzes]
    landed, retracted, day = [], [], 0

    def land(place, *, is_kept=False):
        nonlocal day
        day += 1
        # A file that comes late is older than the one before, by its name.
        is_late = not is_kept and CHAINED.isdisjoint(names) and chance.random() < 0.2
        stamp = 10 * day + 20 - 15 * is_late
        name = f"{place}/day-{stamp:04}.csv"
        lines = dump(chance, stamp) if place == "dumps" else events(chance, day, place)
        # No two files are equal, and the first has a plain row.
        sequence = stamp if place == "dumps" else 2 * day
        put(folder, name, f"{day % 6 + 6},{sequence},0,first{day:02},u", *lines)
        landed.extend([] if is_kept else [name])

    for place in folders:
        land(place, is_kept=True)
    for step in range(steps):
        for _ in range(chance.randrange(1, 3)):
            land(chance.choice(folders))
        lake.refresh(datasets if chance.random() < 0.7 else bronzes)
        if step < 2 or (chance.random() < 0.4 and step < steps - 1):
            continue
        if chance.random() < 0.2 and CHAINED.isdisjoint(names):
            lake.maintain(datasets, retain=timedelta(0), force=True)
        chosen = chance.sample(landed, min(len(landed), chance.choice([1, 1, 2])))
        landed, retracted = [it for it in landed if it not in chosen], [*retracted, *chosen]
        if chance.random() < 0.3:  # The tables below learn of it later, with more to take.
            lake.retract(bronzes, files=chosen)
            land(chance.choice(folders))
            reports = lake.refresh(datasets)
        else:
            reports = lake.retract(datasets, files=chosen)
            lake.refresh(datasets)
        ways.update((name, it.mode) for name, it in reports.items() if name[7:] in names)
        if chance.random() < 0.5:
            assert_as_fresh(lake, folder, datasets, retracted)
    lake.refresh(datasets)
    assert_as_fresh(lake, folder, datasets, retracted)
    return ways


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="*", choices=KINDS)
    logging.disable(logging.WARNING)
    given, ways, failures = parser.parse_args(), Counter(), 0
    for seed in range(given.seed, given.seed + given.count):
        names = given.kinds or [KINDS[(3 * seed + at) % len(KINDS)] for at in range(3)]
        with tempfile.TemporaryDirectory() as folder:
            try:
                ways += trial(Path(folder), seed, names)
            except (AssertionError, lh.LakehouseError) as error:
                failures += 1
                print(f"Seed {seed}, {names}: {error!r}", flush=True)
    for name in sorted({name for name, _ in ways}):
        print(name, {mode: count for (own, mode), count in ways.items() if own == name})
    print(f"{failures} of {given.count} trials failed.")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
