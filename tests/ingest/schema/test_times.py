"""Times as databases and programming languages write them."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import lakehouse_assets as lh

EVENING = datetime(2026, 3, 25, 18, 5, tzinfo=UTC)
WRITTEN = {
    EVENING.replace(microsecond=123_000): [
        "25-MAR-26 06.05.00.123000 PM",
        "25-MAR-26 07.05.00.123000000 PM +01:00",
        "25-MAR-26 11.05.00.123000 AM -7:00",
        "25-MAR-26 07.05.00.123000 PM EUROPE/PARIS",
        "25.03.2026 14:05:00,123000000 AMERICA/NEW_YORK",
        "2026-03-25-18.05.00.123000",
        "2026-03-25-18.05.00.123000000000",
        "2026-03-25 19:05:00.1230000 +01:00",
        "Mar 25 2026  6:05:00:123PM",
        "25 Mar 2026 18:05:00:123",
        "2026-03-25T18:05:00.123000000Z",
        "2026-03-25 18:05:00.123 +0000 UTC",
        "2026-03-25 19:05:00.123 +0100 CET m=+0.000012345",
        "2026-03-25 21:05:00.123 +0300 +03",
    ],
    EVENING: [
        "Mar 25 2026  6:05PM",
        "Wed, 25 Mar 2026 13:05:00 -0500 (EST)",
        "Wed Mar 25 18:05:00 UTC 2026",
        "Wed Mar 25 18:05:00 2026",
        "2026-03-25T19:05+01:00[Europe/Paris]",
        "Wed Mar 25 2026 19:05:00 GMT+0100 (Central European Standard Time)",
        "[25/Mar/2026:11:05:00 -0700]",
    ],
    None: [
        "Wed Mar 25 18:05:00 CST 2026",
        "25-OCT-26 02.30.00 AM EUROPE/PARIS",
        "25-MAR-26 06.05.00 PM EUROPE/ATLANTIS",
        "1850-01-01 10:00:00 Europe/Paris",
        "25-03-2026 EST",
        "25-MAR-26 13.05.00 PM",
        "2026-03-25 18:05:00.1234567",
    ],
}


def lines(*texts):
    return "".join(json.dumps({"at": text}) + "\n" for text in texts)


def test_time_is_read_exactly_or_rescued_alone_and_among_others(read):
    cases = {text: time for time, texts in WRITTEN.items() for text in texts}
    expected = [(time, time is None) for time in cases.values()]
    options = {"name": "x.jsonl", "schema": {"at": pl.Datetime("us", "UTC")}}
    alone = [read(lines(text), **options)[0] for text in cases]
    for chunks in alone, read(lines(*cases), **options):
        assert pl.concat(chunks).select("at", pl.col("_rescued").is_not_null()).rows() == expected


@pytest.mark.parametrize(
    ("form", "zone"),
    [
        ("2026-03-25 18:05:00.{:.7}", None),
        ("2026-03-25T18:05:00.{}Z", None),
        ("2026-03-25 19:05:00.{:.7} +01:00", "UTC"),
        ("2026-03-25 19:05:00.{} +0100 CET m=+0.5", "Asia/Tokyo"),
        ("25-MAR-26 07.05.00.{} PM", "Europe/Paris"),
    ],
)
def test_warning_about_lost_digits_gives_an_expression_that_truncates(lake, land, form, zone):
    pattern = land([lines(form.format("123456000"), form.format("123456789"))], "x.jsonl")
    raw = lh.bronze("raw", lh.Files(pattern, schema={"at": pl.Datetime("us", zone)}))
    [warning] = lake.refresh(raw)["bronze.raw"].warnings
    expression = eval(warning.partition("To truncate them, use this in silver: ")[2])

    lake.refresh(lh.silver(raw, name="times", write=lh.Append())(lambda it: it.select(expression)))

    time = EVENING.replace(microsecond=123_456, tzinfo=UTC if zone else None)
    assert lake.table("silver.times").scan().collect().rows() == [(time,), (time,)]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d-%b-%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S {}"])
def test_local_time_after_2099_has_its_summer_time(load, zone, form):
    times = [datetime(year, month, 15, 12) for year in (2026, 2100, 9999) for month in (1, 7)]
    lines = "".join(f"{time:{form.format(zone)}}\n" for time in times)

    found = load(f"at\n{lines}", schema={"at": pl.Datetime("us", zone)})

    instants = [time.replace(tzinfo=ZoneInfo(zone)).timestamp() for time in times]
    assert found["at"].dt.epoch("s").to_list() == instants
