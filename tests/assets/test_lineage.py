"""Which columns a column is said to be made from."""

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.algebra.lineage import column_origins
from lakehouse_assets.ivm.query import read_query
from tests.assets.deployment import deploy, materialised
from tests.assets.test_display import lineage

A, B = (pl.Schema(dict.fromkeys(names, pl.Int64)) for names in (["id", "x"], ["id", "x", "z"]))


def structs(a):
    return a.select(s=pl.struct("id"), t=pl.struct("x"))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: a.join(b, on=["id", "x"], how="left"), "id=a.id x=a.x z=b.z"),
        (lambda a, b: a.join(b, on=["id", "x"], how="right"), "id=b.id x=b.x z=b.z"),
        (
            lambda a, b: a.join(b.drop("x"), on="id", how="full", suffix="2"),
            "id=a.id x=a.x id2=b.id z=b.z",
        ),
        (
            lambda a, b: a.join(b, on=["id", "x"], how="full", coalesce=True),
            "id=a.id,b.id x=a.x,b.x z=b.z",
        ),
        (lambda a, b: a.sort("x").join_asof(b.sort("x"), on="x", by="id"), "id=a.id x=a.x z=b.z"),
        (
            lambda a, b: a.join_where(b.select("z"), pl.col("x") > pl.col("z")),
            "id=a.id x=a.x z=b.z",
        ),
        (lambda a, b: a.join(b, on=["id", "x"], how="anti"), "id=a.id x=a.x"),
        (lambda _, b: b.group_by("id", "x").agg(pl.col("z").sum()), "id=b.id x=b.x z=b.z"),
        (lambda a, _: structs(a).unnest("s", "t"), "id=a.id x=a.x"),
        (lambda a, _: structs(a).unnest("s", "t", separator="_"), "s_id=a.id t_x=a.x"),
        (lambda a, b: pl.concat([a, b.select("id", x="z")]), "id=a.id,b.id x=a.x,b.z"),
    ],
)
def test_a_column_is_traced_to_its_own_sources_and_not_its_neighbours(function, expected):
    traced = column_origins(read_query(function, [A, B]).root)
    found = (
        f"{name}={','.join(sorted('ab'[n] + '.' + own for n, own in origins))}"
        for name, origins in traced.items()
    )
    assert " ".join(found) == expected


def test_a_function_that_no_view_may_have_is_traced_to_its_first_input(lake, tmp_path):
    lake.create("crm.visits", pl.DataFrame({"id": [1], "on": ["2026-01-02"]}))
    lake.create("crm.people", pl.DataFrame({"id": [1], "city": ["Oslo"]}))

    @lh.silver(lh.external("crm.visits"), lh.external("crm.people"), write=lh.Append())
    def t(visits, people):
        return visits.join(people, on="id").select("id", "city", day=pl.col("on").str.to_date())

    traced = lineage(materialised(deploy(tmp_path, t).run())["silver.t"])
    assert traced == {"id": {"visits.id"}, "day": {"visits.on"}}
