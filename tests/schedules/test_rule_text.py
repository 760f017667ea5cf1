"""How a check describes its rule."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.one_view import view

IS_KNOWN = pl.col("note").is_in(["é", "`"])
LIMIT = 7
# fmt: off
SEVERAL_LINES = lh.warn(
    "a",
    (pl.col("n") > 0)
    & (pl.col("n") < 9),
)
# fmt: on


def description(rule):
    defs = lh.build_definitions(view(lambda raw: raw, expect=rule))
    specs = (spec for it in defs.assets for spec in getattr(it, "check_specs", ()))
    return next(it.description for it in specs if it.name == "a").rpartition("\n\n")[0]


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (lh.drop("a", pl.col("n").is_between(1, 5)), '` pl.col("n").is_between(1, 5) `'),
        ([lh.warn("b", pl.lit(True)), lh.fail(expr=pl.col.n > 0, name="a")], "` pl.col.n > 0 `"),
        (lh.quarantine("a", IS_KNOWN), '`` pl.col("note").is_in(["é", "`"]) ``'),
        (SEVERAL_LINES, '```python\n(pl.col("n") > 0)\n& (pl.col("n") < 9)\n```'),
    ],
)
def test_a_rule_is_shown_as_it_was_written(rule, text):
    assert description(rule) == text


def test_a_rule_with_a_variable_also_shows_its_value():
    written, values = description(lh.warn("a", pl.col("n") < LIMIT)).split("\n\n")
    assert (written, "7" in values) == ('` pl.col("n") < LIMIT `', True)


def test_a_rule_with_no_source_is_shown_as_polars_has_it():
    rule = eval('lh.warn("a", pl.col("n") < 3)')
    assert description(rule) == f"` {rule.expr} `"
