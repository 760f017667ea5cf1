from itertools import pairwise

from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.schedules.choice import Attempt, choose
from tests.assets import two_branches
from tests.assets.two_branches import SALES, SHOPS, TOTALS

DATASETS = gather(two_branches)


def chosen(stale, attempts=None, failing=(), running=(), now=0):
    return choose(
        DATASETS, stale=stale, attempts=attempts or {}, failing=failing, running=running, now=now
    )


def test_the_wait_doubles_from_a_minute_up_to_an_hour():
    attempts, minutes = {}, []
    for minute in range(200):
        choice = chosen({"silver.sales": "same"}, attempts, now=minute * 60)
        attempts = choice.attempts
        if choice.tables:
            minutes.append(minute)
    assert [late - early for early, late in pairwise(minutes)] == [1, 2, 4, 8, 16, 32, 60, 60]


def test_new_work_starts_the_count_again():
    choice = chosen({"silver.sales": "new"}, {"silver.sales": Attempt("old", 9, 0)})
    assert choice.attempts == {"silver.sales": Attempt("new", 1, 0)}


def test_a_failing_table_is_run_when_its_input_is():
    choice = chosen({"bronze.raw_sales": "file"}, failing={"silver.sales"})
    assert set(choice.tables) == SALES | TOTALS


def test_a_failure_holds_back_dependants_at_any_depth():
    choice = chosen({"silver.shops": "rows", "gold.totals": "rows"}, failing={"bronze.raw_sales"})
    assert (set(choice.tables), set(choice.held)) == ({"silver.shops"}, SALES | TOTALS)


def test_a_table_is_not_blamed_for_a_run_in_which_its_input_came_first():
    choice = chosen({"silver.sales": "rows", "gold.totals": "rows"})
    assert set(choice.attempts) == {"silver.sales"}


def test_a_table_whose_other_input_is_always_busy_is_not_starved():
    choice = chosen({"bronze.raw_shops": "file"}, running=SALES)
    assert set(choice.tables) == SHOPS | TOTALS
