"""Random plans under random changes. A step is one view taken through one refresh.

LAKEHOUSE_TEST_ROUNDS=500 makes it 100,000 steps, and some more under tiny size thresholds.
"""

import os
import random

import pytest

import lakehouse_assets as lh
from tests import tiny_limits
from tests.ivm.random_changes import change, create
from tests.ivm.random_plans import Plan
from tests.tables import bag

VIEWS, REFRESHES = 10, 20
ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "6"))
# Its lists of structs, beside a NaN, could not be written.
FOUND_FAULTS = [102]


def keep_up(lake, seed, refreshes):
    chance = random.Random(seed)
    sources = [lh.external("source.a"), lh.external("source.b")]
    tables = [create(lake, source.name, chance) for source in sources]
    views = []
    for number in range(VIEWS):
        # The last views read other views.
        inputs = sources if number < VIEWS - 2 else [chance.choice(views), chance.choice(sources)]
        layer = chance.choice([lh.silver, lh.gold])
        views.append(layer(*inputs, name=f"v{number}")(Plan(seed * VIEWS + number)))
    lake.refresh(views)
    # It takes the same changes as its twin, in other batches.
    twin = lh.silver(*views[0].inputs, name="twin")(views[0].function)
    for step in range(refreshes):
        for _ in range(chance.randint(1, 3)):
            change(chance.choice(tables), chance)
            if chance.random() < 0.15:
                lake.refresh(twin, strategy="incremental")
        reports = lake.refresh(views, strategy="incremental")
        stored = {each: lake.table(each).scan().collect() for each in [*sources, *views]}
        for view in views:
            report, place = reports[view.name], f"{view.name} at step {step}"
            expected = view(*(stored[each].lazy() for each in view.inputs))
            assert bag(stored[view]) == bag(expected.collect(engine="in-memory")), place
            assert report.mode in ("incremental", "skip"), f"{place}: {report.reason}"
    lake.refresh(twin, strategy="incremental")
    assert bag(lake.table(twin).scan()) == bag(stored[views[0]])


def test_views_equal_plain_polars_and_are_kept_incrementally(lake):
    keep_up(lake, seed=10**6, refreshes=4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", sorted({*range(ROUNDS), *FOUND_FAULTS}))
def test_views_stay_equal_to_plain_polars_over_many_refreshes(lake, seed):
    keep_up(lake, seed, REFRESHES)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * 10**6, 2 * 10**6 + max(ROUNDS // 3, 1)))
def test_views_stay_equal_to_plain_polars_where_they_spill_and_index(lake, seed):
    with tiny_limits.forced():
        keep_up(lake, seed, refreshes=6)
