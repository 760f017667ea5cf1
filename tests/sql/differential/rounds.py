"""Compares views, `lake.sql` and each dialect's own engine on random queries under random changes.

    POLARS_MAX_THREADS=1 TMPDIR=/dev/shm python -m tests.sql.differential.rounds --steps 20000

On so few rows, more threads and a disk only add to the cost.
A step is one view taken through one change of its tables. A round is one lakehouse, whose views
share its tables. Each fault is printed with the seed that repeats its round.
"""

import argparse
import gc
import random
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import lakehouse_assets as lh
from tests.sql.differential.comparing import difference
from tests.sql.differential.engines import Refused, engine_of
from tests.sql.differential.queries import random_query
from tests.sql.differential.tables import NAMES, change, random_rows

# A view's first build costs as much as ten changes.
VIEWS, CHANGES = 20, 54


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    seconds: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)

    @contextmanager
    def timing(self, part):
        start = time.process_time()
        yield
        self.seconds[part] += time.process_time() - start


def play(folder, engine, dialect, seed, tally, views=VIEWS, changes=CHANGES):
    """Play one round."""
    chance, lake = random.Random(seed), lh.Lakehouse(folder)
    states = _states(lake, chance, changes)
    queries = [random_query(seed * VIEWS + number, dialect) for number in range(views)]
    datasets = {query: _view(query) for query in queries}
    seen, results = [], {query: [] for query in queries}
    for state in _timed(states, tally):
        seen.append(state)
        with tally.timing("view"):
            refreshed = _refreshed(lake, datasets)
        with tally.timing("lake.sql"):
            for query, outcome in refreshed.items():
                direct = _attempt(lambda query=query: lake.sql(query.sql, dialect=dialect))
                results[query].append((*outcome, direct))
    with tally.timing("engine"):
        engine.load(seen)
        for query in queries:
            try:
                _judge(query, results[query], engine.answers(query), seed, tally)
            except Refused:
                tally.counts["queries that the engine refuses"] += 1


def _states(lake, chance, changes):
    tables = {name: lake.create(f"source.{name}", random_rows(chance, 7)) for name in NAMES}
    lake.sql("USE source")
    for _ in range(changes):
        yield (state := {name: table.scan().collect() for name, table in tables.items()})
        for name, table in tables.items():
            for _ in range(chance.choice([0, 1, 1, 1, 1, 1, 2])):
                change(table, state[name], chance)
    yield {name: table.scan().collect() for name, table in tables.items()}


def _timed(states, tally):
    while True:
        with tally.timing("changes"):
            state = next(states, None)
        if state is None:
            return
        yield state


def _view(query):
    names = [name for name in NAMES if f" {name} t" in query.sql]

    def function(*frames):
        return lh.query(query.sql, dialect=query.dialect, **dict(zip(names, frames, strict=True)))

    inputs = [lh.external(f"source.{name}") for name in names]
    return lh.silver(*inputs, name=f"q{query.seed}")(function)


def _attempt(action):
    try:
        return action()
    except lh.RefreshError as error:
        return error.__cause__
    except lh.LakehouseError as error:
        return error


def _refreshed(lake, datasets):
    """For each query, its view's report and rows, or else None and the error."""
    found = {}
    for query, dataset in datasets.items():
        reports = _attempt(lambda dataset=dataset: lake.refresh(dataset, strategy="incremental"))
        if isinstance(reports, Exception):
            found[query] = None, reports
        else:
            found[query] = reports[dataset.name], lake.table(dataset).scan().collect()
    return found


def _judge(query, results, answers, seed, tally):
    is_built = False
    for number, ((report, view, direct), answer) in enumerate(zip(results, answers, strict=True)):
        faults = [
            f"{label}: {found}"
            for label, rows in (("the view", view), ("lake.sql", direct))
            if (found := difference(rows, answer))
        ]
        if is_built and report and report.mode == "rebuild":
            faults.append(f"the view was rebuilt: {report.reason}")
        if faults:
            place = f"--dialect {query.dialect} --seed {seed}, view q{query.seed}, step {number}"
            tally.faults.append("\n  ".join([place, query.sql, *faults]))
            return
        if number:
            tally.counts["steps"] += 1
            mode = report and (report.mode if is_built else "first built")
            tally.counts[mode or "failed alike"] += 1
            tally.counts["with rows"] += bool(report and len(view))
        is_built |= report is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000, help="at least so many, in all")
    parser.add_argument("--seed", type=int, default=0, help="that of the first round")
    parser.add_argument("--dialect", choices=["spark", "duckdb"], help="both by default")
    parser.add_argument("--changes", type=int, default=CHANGES, help="in each round")
    options = parser.parse_args()
    gc.set_threshold(50_000)  # Plans and parse trees are many small objects.
    dialects, has_faults = [options.dialect] if options.dialect else ["duckdb", "spark"], False
    for dialect in dialects:
        tally, seed = Tally(), options.seed
        with TemporaryDirectory() as folder, engine_of(dialect, Path(folder)) as engine:
            while tally.counts["steps"] * len(dialects) < options.steps and len(tally.faults) < 20:
                known = len(tally.faults)
                with TemporaryDirectory() as lake:
                    play(lake, engine, dialect, seed, tally, changes=options.changes)
                used = sum(tally.seconds.values()) + engine.seconds()
                progress = f"{dialect}, after seed {seed}, {used:.0f} CPU s: {dict(tally.counts)}"
                print(*tally.faults[known:], progress, sep="\n", flush=True)
                seed += 1
            tally.seconds["engine"] += engine.seconds()
        steps = max(tally.counts["steps"], 1)
        costs = ", ".join(f"{part} {1000 * it / steps:.0f}" for part, it in tally.seconds.items())
        print(f"{dialect}, seeds {options.seed} to {seed - 1}: {len(tally.faults)} faults")
        print(f"  {dict(tally.counts)}\n  CPU milliseconds a step: {costs}", flush=True)
        has_faults |= bool(tally.faults)
    return int(has_faults)


if __name__ == "__main__":
    sys.exit(main())
