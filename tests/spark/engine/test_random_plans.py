"""Random plans, cut into tasks. LAKEHOUSE_TEST_ROUNDS=100 makes it 800 plans."""

import os
import random

import pytest

import lakehouse_assets as lh
from tests.ivm.random_changes import change
from tests.ivm.random_plans import Plan, random_rows
from tests.tables import bag, replayed

VIEWS = 8
ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "3"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_views_equal_plain_polars_and_go_on_without_spark(tmp_path, scheduler, seed):
    chance = random.Random(seed)
    settings = {"spark.lakehouse.taskBytes": 2500, "spark.lakehouse.broadcastBytes": seed % 2 << 20}
    lake = lh.Lakehouse(tmp_path, spark=settings)
    switches = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
    tables = [
        lake.create(f"source.{n}", random_rows(chance, 20), properties=switches) for n in "ab"
    ]
    sources = [lh.external("source.a"), lh.external("source.b")]
    views = [
        lh.gold(*sources, name=f"v{number}", engine="spark")(Plan(seed * VIEWS + number))
        for number in range(VIEWS)
    ]
    for strategy in ("rebuild", "incremental", "rebuild"):
        jobs = scheduler.jobs
        reports = lake.refresh(views, strategy=strategy)
        assert (scheduler.jobs > jobs) == (strategy == "rebuild"), reports
        inputs = [table.scan().collect().lazy() for table in tables]
        for view in views:
            table, expected = lake.table(view), view(*inputs).collect()
            assert bag(table.scan()) == bag(expected), (view.name, strategy)
            assert replayed(table.changes(0), expected.columns) == bag(expected), view.name
        for table in tables:
            change(table, chance)
            table.append(random_rows(chance, 2))
    assert scheduler.widest > 2
