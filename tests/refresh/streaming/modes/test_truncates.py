"""Change events that delete every older row."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.streaming.modes.mirrors import OP, V, mirror, row, slow
from tests.tables import land, rows_of


@pytest.mark.parametrize(
    "options",
    [
        {"expect": lh.drop("has_key", pl.col("id").is_not_null())},
        pytest.param({}, marks=slow),
        pytest.param({"function": lambda it: it.filter(OP != "r", V.is_not_null())}, marks=slow),
        pytest.param(
            {"function": lambda it: it.filter(OP != "r", V != "z"), "truncate_when": OP == "t"},
            marks=slow,
        ),
    ],
)
def test_a_truncate_is_not_lost(lake, send, options):
    send(("c", 1, row("a")), ("t", 2), ("m", 3), ("c", 4, row("b", key=2)))
    with pytest.raises(lh.RefreshError, match=r"silver\.t: .*truncate_when"):
        lake.refresh(mirror(**options))
    table = mirror(expect=options.get("expect", ()), truncate_when=OP == "t")
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(2, "b", "1")]
    lake.verify(table)


def test_a_function_may_pass_over_truncates(lake, send):
    send(("c", 1, row("a")), ("t", 2))
    lake.refresh(mirror(lambda it: it.filter(OP != "t")))
    assert rows_of(lake, "silver.t") == [(1, "a", "1")]


@slow
def test_truncate_when_can_be_added_to_a_table_that_exists(lake, send):
    send(("c", 1, row("a")), ("c", 3, row("b", key=2)))
    lake.refresh(mirror(mode=lh.Scd2))
    send(("t", 2))
    lake.refresh(mirror(mode=lh.Scd2, truncate_when=OP == "t"))
    assert rows_of(lake, "silver.t") == [(1, "a", "1", 1, 2), (2, "b", "1", 3, None)]


@slow
def test_a_late_file_does_not_delete_what_followed_a_truncate(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv", order="name"))
    write = lh.Upsert("id", truncate_when=pl.col("op") == "t", exclude="op")
    table = lh.silver(raw, name="t", write=write)(lambda it: it.select("id", "op"))
    for name, rows in ("2.csv", "1,c\n,t\n2,c\n"), ("1.csv", "3,c\n"):
        land(tmp_path, name, "id,op\n" + rows)
        lake.refresh(table)
        assert rows_of(lake, "silver.t") == [("2",)]
    lake.verify(table)
