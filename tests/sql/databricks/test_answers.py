"""SQL that Databricks users type gives the rows, names and types that Spark gave."""

import re

import pytest

import lakehouse_assets as lh
from tests.sql.databricks.cases import EXPRESSIONS, SETUP, STATEMENTS, answer_of, recorded

pytestmark = pytest.mark.slow

ANSWERS = recorded()
OF_ROWS = [it for it in STATEMENTS if "current_catalog" not in it and "spark_catalog" not in it]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    lake.sql(";".join(SETUP))
    return lake


@pytest.mark.parametrize("sql", [*STATEMENTS, *EXPRESSIONS])
def test_statement_has_sparks_answer(shop, sql):
    if "error" in ANSWERS[sql]:
        with pytest.raises(lh.LakehouseError, match=r"^(?!Syntax error|The function)"):
            shop.sql(sql)
    else:
        assert answer_of(shop.sql(sql)) == ANSWERS[sql]


@pytest.mark.parametrize("sql", OF_ROWS)
def test_query_of_frames_has_the_same_answer(shop, sql):
    frames = {name: shop.table(f"shop.{name}").scan() for name in ("events", "orders")}
    rows = lh.query(re.sub(r"\bshop\.(?=events|orders)", "", sql), **frames).collect()
    assert answer_of(rows) == ANSWERS[sql]
