"""What people type reads the same in every format that can hold text."""

import csv
import io
import json
from datetime import date
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter

SCHEMA = {"order_id": pl.Int64, "amount": pl.Decimal(9, 2), "day": pl.Date, "paid": pl.Boolean}
HEADER = ["Paid", " DAY", "Order ID", "amount "]
ENDINGS = ["csv", "json", "xlsx"]


def saved(ending, rows):
    if ending == "json":
        return json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows])
    if ending == "csv":
        csv.writer(text := io.StringIO()).writerows([HEADER, *rows])
        return text.getvalue()
    with xlsxwriter.Workbook(out := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([HEADER, *rows]):
            sheet.write_row(at, 0, row)
    return out.getvalue()


@pytest.mark.parametrize("ending", ENDINGS)
def test_usual_spellings_under_other_headers_give_the_clean_rows(load, ending):
    rows = [
        ["Yes", "25.03.2026", "1 001", "1.234,50"],
        ["N", "March 4, 2026", "1002", "0,3"],
        ["NA", "n/a", "1003", "about 5"],
    ]
    assert load(saved(ending, rows), name=f"x.{ending}", schema=SCHEMA).select(
        *SCHEMA, "_rescued"
    ).rows() == [
        (1001, Decimal("1234.50"), date(2026, 3, 25), True, None),
        (1002, Decimal("0.30"), date(2026, 3, 4), False, None),
        (1003, None, None, None, '{"amount":"about 5"}'),
    ]


@pytest.mark.parametrize("ending", ENDINGS)
def test_ambiguous_day_is_never_guessed(load, refusal, ending):
    content = saved(ending, [["yes", "03/04/2026", "1", "2"]])
    options = {"name": f"x.{ending}", "schema": SCHEMA}
    assert 'date_order="dmy"' in refusal(content, **options)
    assert load(content, date_order="mdy", **options)["day"].to_list() == [date(2026, 3, 4)]
