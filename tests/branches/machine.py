"""A seeded state machine over a lakehouse and its branches: python -m tests.branches.machine.

After each step, every table of every lakehouse must hold what plain Python makes of the files that
it should have taken in. At the end of a run, each must also equal a first build from those files.
"""

import argparse
import logging
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from tests.branches.pipeline import (
    COLUMNS,
    contents,
    deliver,
    holding,
    outside_branches,
    pipeline,
    row,
    squeeze,
)
from tests.tables import bag

KEYS, MOST_BRANCHES = 12, 3
UPSTREAM = {"orders": "raw", "history": "raw", "log": "raw", "latest": "log", "totals": "orders"}
PLACES = ("original", "branch")
TABLES = ("raw", *UPSTREAM)
WEIGHTS = {
    "deliver": 5,
    "refresh": 6,
    "branch": 2,
    "drop": 0.5,
    "change": 1,
    "compact": 1,
    "vacuum": 3,
    "erase": 1,
    "retract": 2,
}


@dataclass(eq=False)
class Model:
    """What one lakehouse should hold."""

    lake: lh.Lakehouse
    name: str = ""
    parent: "Model | None" = None
    taken: dict = field(default_factory=dict)
    """The files behind each table that has been built."""
    erased: frozenset = frozenset()
    retracted: frozenset = frozenset()
    factor: int = 1
    built_with: int | None = 1
    """The factor in gold's rows. None while an erasure has left it empty."""

    def within(self, other):
        return self is other or bool(self.parent and self.parent.within(other))

    def take(self, table, landed):
        above = UPSTREAM.get(table)
        self.taken[table] = (
            self.take(above, landed) if above else frozenset(landed) - self.retracted
        )
        if table == "totals":
            self.built_with = self.factor
        return self.taken[table]


def expected(table, rows, factor):
    if table in ("raw", "log"):
        return rows
    if table == "quarantine":
        return [it for it in rows if it[4] <= 0]
    passed = [it for it in rows if it[4] > 0 or table in ("history", "latest")]
    by_key = [list(group) for _, group in groupby(sorted(passed), lambda it: it[0])]
    if table == "history":
        spans = (pair for group in by_key for pair in pairwise([*group, (None, None)]))
        return [(it[0], it[4], it[1], later[1]) for it, later in spans]
    newest = [group[-1] for group in by_key]
    if table != "totals":
        return newest
    amounts = {it[3]: [each[4] * factor for each in newest if each[3] == it[3]] for it in newest}
    return [(region, sum(it), max(it)) for region, it in amounts.items()]


class Machine:
    def __init__(self, folder, seed):
        self.folder, self.random = Path(folder), random.Random(seed)
        self.models = [Model(lh.Lakehouse(self.folder / "lake", self.folder / "landing"))]
        self.files, self.keys, self.done = {}, list(range(KEYS)), []
        self.times = self.random.sample(range(1, 10_000), 5000)

    def run(self, steps):
        original = self.models[0]
        self.deliver(original)
        self.refresh(original, TABLES)
        try:
            for action, place in [("branch", "original"), *self.drawn(steps)]:
                if place == "branch" and len(self.models) == 1:  # The last one was dropped.
                    self.branch(original)
                branches = self.models[1:] if place == "branch" else ()
                model = self.random.choice(branches) if branches else original
                self.done.append((action, model.name))
                before = model.parent and outside_branches(self.folder / "lake")
                getattr(self, action)(model)
                assert not before or outside_branches(self.folder / "lake") == before
                for each in self.models:
                    self.check(each)
            for model in self.models:
                self.compare_with_first_build(model)
        except BaseException as error:
            error.add_note(f"After {self.done}")
            raise
        return Counter((action, "branch" if name else "original") for action, name in self.done)

    def drawn(self, steps):
        """Each action on the original and on a branch, among `steps` more at random."""
        more = self.random.choices([*WEIGHTS], [*WEIGHTS.values()], k=steps)
        drawn = [(it, place) for it in WEIGHTS for place in PLACES if it != "drop"]
        drawn += [(it, self.random.choices(PLACES, (2, 3))[0]) for it in more]
        return self.random.sample(drawn, len(drawn))

    def deliver(self, _):
        def drawn():
            at = self.times.pop()  # In any order, so that rows come late.
            return row(self.random.choice(self.keys), at, at if self.random.random() < 0.9 else -at)

        name = f"{len(self.files):03}"
        self.files[name] = [drawn() for _ in range(self.random.randint(1, 8))]
        deliver(self.folder, name, self.files[name])

    def refresh(self, model, tables=None):
        """Often only some tables, so that others lag."""
        tables = tables or self.random.sample(TABLES, self.random.randint(1, len(TABLES)))
        declared, may_rebuild = pipeline(factor=model.factor), model.built_with != model.factor
        known = {getattr(declared, it).name for it in model.taken}
        reports = model.lake.refresh(*(getattr(declared, it) for it in tables))
        rebuilt = {name for name, it in reports.items() if it.mode == "rebuild" and name in known}
        assert rebuilt <= ({"gold.totals"} if may_rebuild else set()), reports
        for table in tables:
            model.take(table, self.files)

    def branch(self, model):
        if len(self.models) <= MOST_BRANCHES:
            name = f"b/{len(self.done)}"
            own = {"lake": model.lake.branch(name), "taken": dict(model.taken)}
            self.models.append(replace(model, name=name, parent=model, **own))

    def drop(self, model):
        if model.parent and not any(it.parent is model for it in self.models):
            model.parent.lake.drop_branch(model.name)
            self.models.remove(model)

    def change(self, model):
        model.factor = self.random.randint(1, 3)

    def compact(self, model):
        model.lake.table(self.random.choice(pipeline().all)).optimize()

    def vacuum(self, model):
        squeeze(model.lake, pipeline(factor=model.factor))

    def erase(self, model):
        key = self.keys.pop(self.random.randrange(len(self.keys)))
        self.keys.append(KEYS + len(self.done))
        model.lake.erase(pipeline(factor=model.factor).all, where=pl.col("id") == key)
        for each in (it for it in self.models if it.within(model)):
            is_alike = each is model or each.built_with == model.factor
            for table in TABLES:
                each.take(table, self.files)
            each.erased |= {key}
            each.built_with = model.factor if is_alike else None
        if model.parent is None:
            assert holding(self.folder / "lake", row(key, 0)[2]) == []

    def retract(self, model):
        if len(loaded := sorted(model.taken["raw"])) < 2:
            return
        name = self.random.choice(loaded)
        model.lake.retract(pipeline(factor=model.factor).all, files=[f"orders/{name}.csv"])
        model.retracted |= {name}
        for table in TABLES:
            model.take(table, loaded)

    def rows(self, model, files):
        return [it for name in files for it in self.files[name] if it[0] not in model.erased]

    def check(self, model):
        declared = pipeline()
        for table, files in {**model.taken, "quarantine": model.taken["orders"]}.items():
            name = declared.orders.quarantine if table == "quarantine" else getattr(declared, table)
            columns = {"history": ["id", "amount", "valid_from", "valid_to"], "totals": [pl.all()]}
            held = model.lake.table(name).scan().select(columns.get(table, COLUMNS))
            is_emptied = table == "totals" and model.built_with is None
            rows = [] if is_emptied else self.rows(model, files)
            assert bag(held) == bag(expected(table, rows, model.built_with)), (model.name, table)

    def compare_with_first_build(self, model):
        self.refresh(model, TABLES)
        folder, declared = Path(tempfile.mkdtemp(dir=self.folder)), pipeline(factor=model.factor)
        for name in model.taken["raw"]:
            deliver(folder, name, self.rows(model, [name]))
        fresh = lh.Lakehouse(folder / "lake", folder / "landing")
        fresh.refresh(declared.all)
        assert contents(model.lake, declared) == contents(fresh, declared), model.name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=25)
    options, done = parser.parse_args(), Counter()
    logging.disable(logging.WARNING)
    for seed in range(options.seed, options.seed + options.count):
        with tempfile.TemporaryDirectory() as folder:
            print(f"Seed {seed}", flush=True)
            done += Machine(folder, seed).run(options.steps)
    print(f"{done.total()} steps held: {dict(sorted(done.items()))}")


if __name__ == "__main__":
    main()
