import polars as pl

import lakehouse_assets as lh
from tests.tables import land, rows_of


def test_a_reset_on_spark_revives_no_row_that_an_erased_event_replaced(spread, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv"))
    people = lh.silver(raw, name="people", write=lh.Upsert("id"), engine="spark")(
        lambda raw: raw.select("id", "email")
    )
    land(tmp_path, "0.csv", "id,email\n1,old\n2,gone\n1,gone\n2,new\n")
    spread.refresh(people)
    spread.erase(people, where=pl.col("email") == "gone")
    assert "Spark" in spread.refresh(people, reset=people)["silver.people"].reason
    assert rows_of(spread, people) == [("2", "new")]
