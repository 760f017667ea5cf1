"""-0.0 equals 0.0, yet each row keeps its own in what is computed from it."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import rows_of

Z = pl.DataFrame(
    {"i": [1, 2], "f": [0.0, -0.0], "s": [{"x": 0.0}, {"x": -0.0}], "l": [[0.0], [-0.0]]}
)
T = pl.DataFrame({"k": [1], "g": [0.0], "w": ["-0.0"]})
OWN, SECOND = [(1, "0.0"), (2, "-0.0")], [(1, None), (2, "-0.0")]
CASES = {
    "SELECT i, w FROM z LEFT JOIN t ON f::string >= w AND f::string <= w": SECOND,
    "SELECT i, w FROM z FULL JOIN t ON s.x::string >= w AND l[0]::string <= w": SECOND,
    "SELECT i, 1 AS n FROM z ANTI JOIN t ON atan2(f, -k) < g": [(1, 1)],
    "SELECT i, (SELECT f::string FROM t WHERE g = f) AS v FROM z": OWN,
    "SELECT i, (SELECT f * k FROM t WHERE g <= f)::string AS v FROM z": OWN,
    "SELECT i, (SELECT max(w) FROM t WHERE w = s.x::string) AS v FROM z": SECOND,
    "SELECT i, (SELECT l[k - 1]::string FROM t) AS v FROM z": OWN,
    "SELECT i, (SELECT (SELECT f::string FROM t) FROM t) AS v FROM z": OWN,
    "SELECT i, (SELECT right(f::string, 1) FROM t) AS v FROM z GROUP BY i, f": [(1, "0"), (2, "0")],
    "SELECT i, v::string AS v FROM z, LATERAL (SELECT f * k AS v FROM t)": OWN,
    "SELECT i, 1 AS n FROM z WHERE EXISTS (SELECT 1 FROM t WHERE w = f::string)": [(2, 1)],
    "SELECT i, w FROM z LEFT JOIN t ON w = (SELECT f::string FROM t)": SECOND,
    "SELECT i, (SELECT count(*) FROM t WHERE g = f) AS n FROM z": [(1, 1), (2, 1)],
}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    lake.create("z", Z)
    lake.create("t", T)
    return lake


@pytest.mark.parametrize("text", CASES)
def test_each_row_keeps_its_own_zero(filled, text):
    assert sorted(filled.sql(text).rows()) == CASES[text]
    assert sorted(lh.query(text, z=Z, t=T).collect().rows()) == CASES[text]


SET_OWN = "UPDATE SET v = (SELECT {}::string FROM t WHERE g = 0)"
EDITS = {
    "UPDATE e SET v = (SELECT f::string FROM t WHERE g = f)": OWN,
    "UPDATE e SET v = (SELECT s.x::string FROM t WHERE k > 0)": OWN,
    "UPDATE e SET v = (SELECT (SELECT l[k - 1]::string FROM t) FROM t)": OWN,
    "DELETE FROM e WHERE EXISTS (SELECT 1 FROM t WHERE w = f::string)": [(1, None)],
    f"MERGE INTO e USING z ON e.i = z.i WHEN MATCHED THEN {SET_OWN.format('e.f')}": OWN,
    f"MERGE INTO e USING z ON e.i = z.i WHEN MATCHED THEN {SET_OWN.format('z.f')}": OWN,
    "MERGE INTO e USING z ON (SELECT z.f::string FROM t) = (SELECT e.s.x::string FROM t) "
    "AND z.i = 2 WHEN MATCHED THEN UPDATE SET v = '-0.0'": SECOND,
}


@pytest.mark.parametrize("text", EDITS)
def test_each_edited_row_keeps_its_own_zero(lake, text):
    edited = lake.create("e", Z.with_columns(v=pl.lit(None, pl.String)))
    lake.create("z", Z)
    lake.create("t", T)
    lake.sql(text)
    assert sorted(edited.scan().select("i", "v").collect().rows()) == EDITS[text]


@pytest.mark.slow
@pytest.mark.parametrize("text", [*CASES][:4:3])
def test_view_follows_a_row_that_brings_the_other_zero(lake, text):
    table = lake.create("z", Z[:1])
    lake.create("t", T)
    lake.sql(f"CREATE MATERIALIZED VIEW v REFRESH POLICY INCREMENTAL STRICT AS {text}")
    table.append(Z[1:])
    lake.sql("REFRESH MATERIALIZED VIEW v")
    assert rows_of(lake, "default.v") == CASES[text]
