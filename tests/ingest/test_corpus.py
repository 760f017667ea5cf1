"""Other projects' files, from the landing folder through bronze into an upsert."""

import json

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag

SHORT_FEEDS = [
    "mysql",
    "mysql_with_schema",
    "new_columns",
    "postgres",
    "postgres_no_before",
    "postgres_with_schema",
]
LONG_FEED = "postgres_orders"
TYPES = {
    **dict.fromkeys(("id", "age", "quantity", "order_date"), pl.Int64),
    **dict.fromkeys(("weight", "price"), pl.Float64),
}


def test_csv_cases_give_their_expected_rows(lake, corpus):
    cases = sorted((corpus / "csv").glob("*.csv"))
    assert len(cases) == 12
    for case in cases:
        expected = json.loads(case.with_suffix(".json").read_bytes())
        if case.stem == "location_coordinates":  # Its published answer has another number.
            expected = [expected | {"Contact Phone Number": "2095257564"}]
        raw = lh.bronze(case.stem, lh.Files(case))

        @lh.silver(raw, name=case.stem, write=lh.Upsert("_row"))
        def table(rows):
            return rows.drop("_file", "_delivery", "_ingested_at", "_rescued")

        lake.refresh(table)
        rows = lake.table(table).scan().sort("_row").drop("_row").collect()
        assert rows.to_dicts() == expected, case.name


def test_no_debezium_feed_is_left_out(corpus):
    found = {path.name.removeprefix("debezium_") for path in corpus.glob("cdc/debezium_*")}
    assert found == {*SHORT_FEEDS, LONG_FEED}


@pytest.mark.parametrize(
    ("feed", "way"),
    [
        *((feed, "at once") for feed in [*SHORT_FEEDS, LONG_FEED]),
        *((feed, "a file each") for feed in SHORT_FEEDS),
        pytest.param(LONG_FEED, "a file each", marks=pytest.mark.slow),
        *(
            pytest.param(feed, "a refresh each", marks=pytest.mark.slow)
            for feed in [*SHORT_FEEDS, LONG_FEED]
        ),
    ],
)
def test_debezium_feed_gives_its_expected_rows(lake, tmp_path, corpus, feed, way):
    folder = corpus / "cdc" / f"debezium_{feed}"
    expected = json.loads((folder / "expected.json").read_bytes())
    files = [(folder / name).read_bytes() for name in expected["files"]]
    if way != "at once":
        files = [line for file in files for line in file.splitlines()]
    schema = {name: TYPES[name] for name in expected["columns"] if name in TYPES}
    raw = lh.bronze("raw", lh.Files("*.jsonl", format="debezium", schema=schema))

    @lh.silver(
        raw,
        write=lh.Upsert(expected["key"], delete_when=pl.col("_op") == "d", exclude="_op"),
        expect=[lh.quarantine("has_key", pl.col("id").is_not_null())],
    )
    def table(events):
        return events.select(pl.exclude("^_.*$"), "_op")

    (tmp_path / "landing").mkdir()
    for number, content in enumerate(files, 1):
        (tmp_path / "landing" / f"{number:04}.jsonl").write_bytes(content)
        # The long feed's 830 refreshes would take minutes, and show nothing more.
        if way == "a refresh each" and (feed != LONG_FEED or number % 20 == 0):
            lake.refresh(table)
    lake.refresh(table)

    events = lake.table(raw).scan().collect()
    assert dict(events["_op"].value_counts().rows()) == expected["events"]
    rows = lake.table(table).scan().collect()
    assert sorted(rows.columns) == sorted(expected["columns"])
    assert bag(rows.select(expected["columns"])) == bag(
        [row[name] for name in expected["columns"]] for row in expected["rows"]
    )
    set_aside = lake.table("silver.table_quarantine").scan().select("id", "_op").collect()
    assert set_aside.rows() == [(None, "d")] * len(expected.get("deletes_without_key_at_lines", ()))
