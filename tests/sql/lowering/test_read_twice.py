"""Rows that the lowering reads twice, although the query names them once, must be the same."""

import polars as pl
import pytest

import lakehouse_assets as lh

FRAMES = {
    "t": pl.LazyFrame({"id": range(300)}),
    "drawn": pl.LazyFrame({"id": range(300)}).select(pl.col("id").sample(50)),
    "one": pl.LazyFrame({"h": [1000]}),
}
RANDOM = "(SELECT random() * 2000 AS id FROM t)"
TIED = "(SELECT id FROM t GROUP BY id QUALIFY row_number() OVER (ORDER BY count(*)) <= 50)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"SELECT count(*) FROM {RANDOM} LEFT JOIN one ON id < h", 300),
        (f"SELECT count(*) FROM one FULL JOIN {RANDOM} ON id < h", 300),
        (f"SELECT sum((SELECT count(*) FROM one WHERE id < h)) FROM {TIED}", 50),
        ("SELECT count(*) FROM drawn LEFT JOIN one ON id < h", 50),
        ("SELECT sum((SELECT count(*) FROM one WHERE id < h)) FROM drawn", 50),
        ("SELECT count(*) FROM t LEFT JOIN one ON random() < 0.5", 300),
        ("SELECT count(h) BETWEEN 50 AND 250 FROM t LEFT JOIN one ON random() < 0.5", True),
        ("SELECT count(*) BETWEEN 50 AND 250 FROM t SEMI JOIN one ON random() < 0.5", True),
        (
            (
                "SELECT sum(if(g IS NULL, -n, n)) FROM "
                "(SELECT id % 2 g, count(*) n FROM t WHERE random() < 0.5 GROUP BY ROLLUP (g))"
            ),
            0,
        ),
        (
            (
                "SELECT count(DISTINCT n) FROM (SELECT count(*) AS n FROM "
                "(SELECT * FROM t, one WHERE random() < 0.5), range(9) r(j) GROUP BY j)"
            ),
            1,
        ),
    ],
)
def test_a_draw_or_a_tie_is_settled_once(text, expected):
    assert lh.query(text, dialect="duckdb", **FRAMES).collect().item() == expected
