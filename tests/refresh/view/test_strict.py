"""strategy="strict": a failure in place of a rebuild that the declaration does not explain."""

import polars as pl
import pytest
from polars import col

import lakehouse_assets as lh
from tests.tables import rows_of

SOURCE = lh.external("source.rows")
ROWS = pl.DataFrame({"v": [1, 2, 3]})


def strict(function):
    return lh.gold(SOURCE, name="view", strategy="strict")(function)


def doubled(rows):
    return rows.select(col("v") * 2)


def test_first_build_changes_of_any_size_a_new_function_and_a_reset_pass(lake):
    source, view = lake.create(SOURCE.name, ROWS), strict(doubled)
    assert lake.refresh(view)[view.name].mode == "rebuild"
    source.overwrite(pl.DataFrame({"v": range(1000)}))
    assert lake.refresh(view)[view.name].mode == "incremental"
    assert lake.refresh(view, reset=view)[view.name].mode == "rebuild"
    assert lake.refresh(strict(lambda rows: rows))[view.name].mode == "rebuild"


@pytest.mark.parametrize(
    ("function", "cause", "reason"),
    [
        (lambda rows: rows.head(2), lambda source, _: source.append(ROWS), "order of the rows"),
        (doubled, lambda source, _: source.restore(0), "was restored"),
        (doubled, lambda _, view: view.delete(col("v") == 2), "Another writer"),
    ],
)
def test_rebuild_of_an_unchanged_function_fails_and_writes_nothing(lake, function, cause, reason):
    source, view = lake.create(SOURCE.name, ROWS), strict(function)
    source.append(ROWS)
    lake.refresh(view)
    cause(source, lake.table(view))
    version = lake.table(view).version
    assert lake.plan(view)[view.name].mode == "failed"
    with pytest.raises(lh.RefreshError, match=f'gold.view: .*"strict".*{reason}.*strategy="auto"'):
        lake.refresh(view)
    assert lake.table(view).version == version
    assert lake.refresh(view, strategy="auto")[view.name].mode == "rebuild"
    assert lake.refresh(view)[view.name].mode == "skip"


def test_change_that_cannot_be_applied_fails_too(lake):
    offset = [0]
    noisy = col("v").map_elements(lambda v: v + offset[0], pl.Int64)
    view = lh.gold(SOURCE, name="view", version="1")(lambda rows: rows.select(noisy))
    source = lake.create(SOURCE.name, ROWS)
    lake.refresh(view, strategy="strict")
    offset[0] = 10
    source.delete(col("v") == 1)
    with pytest.raises(lh.RefreshError, match=r"strict.*not in the table"):
        lake.refresh(view, strategy="strict")
    assert rows_of(lake, view) == [(1,), (2,), (3,)]


def test_an_inputs_new_column_is_no_change_of_a_query(lake):
    def view(text):
        return lh.gold(lh.external("s.t"), name="v", strategy="strict")(
            lambda t: lh.query(f"{text} WHERE day < current_date", t=t)
        )

    lake.sql("CREATE TABLE s.t AS SELECT DATE '2020-01-01' AS day")
    lake.refresh(view("SELECT * FROM t"))
    lake.sql("ALTER TABLE s.t ADD COLUMN n INT")
    with pytest.raises(lh.LakehouseError, match='"strict"'):
        lake.refresh(view("SELECT * FROM t"))
    assert lake.refresh(view("SELECT n FROM t"))["gold.v"].mode == "rebuild"
