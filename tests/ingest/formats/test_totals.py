"""Totals and repeated headers are left out of CSV files and sheets alike, and reported."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.formats.test_xlsx import workbook

HEADER, ROWS = ["firm", "n"], [["BP", 1], ["Eni", 2.5]]


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def firms(chunks):
    return pl.concat(chunks)["firm"].to_list()


@pytest.mark.parametrize("name", ["x.csv", "x.xlsx"])
@pytest.mark.parametrize(
    ("below", "kept"),
    [
        ([["Total", 3.5]], []),
        ([["Total", 4]], ["Total"]),
        ([["Total", 3.5], ["Shell", 1]], ["Total", "Shell"]),
        ([["Total", 3.5], HEADER, ["Shell", 7], ["Grand total:", 7]], ["Shell"]),
        ([HEADER, ["Shell", 7], ["Total", 10.5]], ["Shell"]),
    ],
)
def test_only_a_last_row_of_sums_is_left_out(read, name, below, kept):
    rows = [HEADER, *ROWS, *below]
    content = as_csv(rows) if name == "x.csv" else workbook(Firms=rows)
    assert firms(read(content, name)) == ["BP", "Eni", *kept]


@pytest.mark.parametrize("count", range(1, 24))
def test_totals_are_found_wherever_a_block_ends(read, small_blocks, count):
    export = [HEADER, *[["Total", 2]] * count, ["Total", 2 * count]]
    rows = pl.concat(read(as_csv(export * 3), header_row=1))
    assert rows["_row"].to_list() == list(range(1, 3 * count + 1))


@pytest.mark.parametrize(
    "content",
    ["firm;n\nBP;1.000,5\nEni;2\nSum;1.002,5\n", 'firm,n\nBP,$999\nEni,$2\nTOTAL,"$1,001"\n'],
)
def test_sums_may_be_written_as_people_do(read, content):
    assert firms(read(content)) == ["BP", "Eni"]


def test_row_with_other_text_is_data(read):
    assert firms(read("firm,land,n\nBP,UK,1\nEni,IT,2\nTotal,FR,3\n"))[-1] == "Total"


@pytest.mark.parametrize("count", [2, pytest.param(200_000, marks=pytest.mark.slow)])
def test_refresh_says_what_it_left_out_also_of_a_file_that_grew(lake, tmp_path, count):
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"n": pl.Int64}))
    (tmp_path / "landing").mkdir(exist_ok=True)
    file, rows = tmp_path / "landing" / "a.csv", [HEADER, *[["Shell", 1]] * count]
    file.write_bytes(as_csv(rows))
    assert not lake.refresh(raw)["bronze.raw"].warnings
    file.write_bytes(as_csv([*rows, ["Total", count], HEADER, ["BP", 5]]))
    [warning] = lake.refresh(raw)["bronze.raw"].warnings
    assert f"a.csv: line {count + 2} (the sums above it)" in warning
    assert f"a.csv: line {count + 3} (the header again)" in warning
    assert lake.table("bronze.raw").scan().collect()["n"].sum() == count + 5
