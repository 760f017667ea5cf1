"""Random plans under random changes. LAKEHOUSE_TEST_ROUNDS=250 makes it 20,000 steps."""

import os
import random

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.algebra.random_plans import SCHEMA, VALUES, Plan, random_rows
from tests.tables import bag

VIEWS, CHANGES = 10, 8
ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "12"))


def change(table, chance):
    where = pl.col(name := chance.choice(["k", "g", "v"])).eq_missing(chance.choice(VALUES[name]))
    action = chance.random()
    if action < 0.35:
        rows = random_rows(chance, chance.randint(1, 5))
        table.append(pl.concat([rows, rows.head(chance.randint(0, 1))]))
    elif action < 0.65:
        column = chance.choice(list(SCHEMA))
        table.update(where, set={column: pl.lit(random_rows(chance, 1)[column]).first()})
    elif action < 0.85:
        table.delete(where if chance.random() < 0.95 else pl.lit(True))
    elif action < 0.9:
        table.overwrite(pl.concat([table.scan().remove(where).collect(), random_rows(chance, 3)]))
    else:
        DeltaTable(table.uri).optimize.compact()


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 1)) for n in range(ROUNDS)]
)
def test_views_equal_plain_polars_and_are_kept_incrementally(lake, seed):
    chance = random.Random(seed)
    switches = ("delta.enableChangeDataFeed", "delta.enableDeletionVectors")
    tables = [
        lake.create(
            f"source.{name}",
            random_rows(chance, 12),
            properties={switch: chance.choice(["true", "false"]) for switch in switches},
        )
        for name in "ab"
    ]
    sources = [lh.external("source.a"), lh.external("source.b")]
    views = []
    for number in range(VIEWS):
        # The last views read other views.
        inputs = sources if number < VIEWS - 2 else [chance.choice(views), chance.choice(sources)]
        layer = chance.choice([lh.silver, lh.gold])
        views.append(layer(*inputs, name=f"v{number}")(Plan(seed * VIEWS + number)))
    lake.refresh(views)
    for step in range(CHANGES):
        for _ in range(chance.randint(2, 4)):
            change(chance.choice(tables), chance)
        reports = lake.refresh(views, strategy="incremental")
        stored = {each: lake.table(each).scan().collect() for each in [*sources, *views]}
        for view in views:
            report, place = reports[view.name], f"{view.name} at step {step}"
            expected = view(*(stored[each].lazy() for each in view.inputs))
            assert bag(stored[view]) == bag(expected), place
            assert report.mode in ("incremental", "skip"), f"{place}: {report.reason}"
