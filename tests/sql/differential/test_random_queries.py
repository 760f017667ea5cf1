"""A quick part of `rounds.py`. LAKEHOUSE_TEST_ROUNDS sets how many rounds each dialect gets."""

import os

import pytest

from tests.sql.differential.engines import engine_of
from tests.sql.differential.rounds import Tally, play

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "1"))


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["duckdb", pytest.param("spark", marks=pytest.mark.server)])
def test_views_and_lake_sql_equal_the_dialects_engine_and_stay_incremental(tmp_path, dialect):
    tally = Tally()
    with engine_of(dialect, tmp_path) as engine:
        for seed in range(ROUNDS):
            play(tmp_path / str(seed), engine, dialect, seed, tally, views=10, changes=4)
    assert not tally.faults, "\n".join(tally.faults)
    assert tally.counts["incremental"] >= 20 * ROUNDS
    assert tally.counts["with rows"] >= 15 * ROUNDS
