import random

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.sql.lowering.shapes import rows
from tests.tables import bag

A, B = lh.external("default.a"), lh.external("default.b")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT a.id, x, y FROM a LEFT JOIN b ON a.k = b.k AND x BETWEEN y - 1 AND y",
        *(
            pytest.param(text, marks=pytest.mark.slow)
            for text in (
                "SELECT a.id, y FROM b RIGHT JOIN a ON x < y",
                "SELECT a.id, y FROM a LEFT JOIN b ON a.k + 1 = b.k AND x > 1 WHERE a.id > 2",
                "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND x <> y)",
                "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND x < y)",
                "SELECT id, (SELECT count(*) FROM b WHERE a.id = b.k) AS n FROM a",
                "SELECT id FROM a WHERE x NOT IN (SELECT y FROM b WHERE y > 2)",
            )
        ),
    ],
)
def test_streaming_table_joins_its_lookup_on_any_condition(lake, text):
    @lh.silver(A, B, write=lh.Append())
    def joined(a, b):
        return lh.query(text, a=a, b=b)

    draw = random.Random(1)
    lake.create("b", rows(draw, "b", 12))
    table = lake.create("a", rows(draw, "a", 12))
    lake.refresh(joined)
    table.append(rows(draw, "a", 20))
    lake.refresh(joined)
    assert bag(lake.table(joined).scan()) == bag(lake.sql(text))
    assert "equal" in lake.verify(joined)[joined.name]


@pytest.mark.parametrize(
    "others",
    [
        lambda a: a.filter(pl.col("x") > 1),
        lambda a: a.select(pl.col("k") + 1),
        lambda a: a.select(k=pl.col("x").cast(pl.Int32)),
    ],
)
def test_anti_join_with_other_rows_of_the_stream_is_refused(lake, others):
    @lh.silver(A, write=lh.Append())
    def alone(a):
        return a.join(others(a), on="k", how="anti", nulls_equal=True)

    lake.create("a", rows(random.Random(1), "a", 12))
    with pytest.raises(lh.LakehouseError, match="looks at several rows"):
        lake.refresh(alone)
