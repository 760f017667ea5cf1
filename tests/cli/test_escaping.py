import csv
import io
import json
from decimal import Decimal

import polars as pl
import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.main import main
from tests.tables import land

FORMULAS = [
    blank + sign + "1+1" for sign in "=+-@\uff1d" for blank in ("", "\t", "\r", "  ", " \n")
]
TEXTS = ["a=1", "'quoted", "x\r=1+1", 'say "=1"', "1-1"]
CODES = "\x1b]0;title\x07\x9b2J[bold]"


@pytest.fixture
def printed(tmp_path):
    def invoke(*arguments):
        places = ["--root", str(tmp_path / "lake"), "--landing", str(tmp_path / "landing")]
        result = CliRunner().invoke(main, [*arguments, *places], color=True)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes.decode()

    return invoke


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_text_and_headers_do_not_run_in_a_spreadsheet_and_json_has_them_exactly(lake, printed):
    lake.create("s.t", pl.DataFrame({"text": FORMULAS + TEXTS}).with_row_index("n"))
    query = ["sql", "SELECT text AS `=sum` FROM s.t ORDER BY n", "--format"]
    expected = ["'=sum", *(f"'{it}" for it in FORMULAS), *TEXTS]
    assert cells(printed(*query, "csv")) == [[it] for it in expected]
    assert json.loads(printed(*query, "json")) == [{"=sum": it} for it in FORMULAS + TEXTS]


def test_numbers_stay_numbers_and_text_that_looks_like_one_stays_text(lake, printed):
    row = {
        "i": -5,
        "f": -1e-9,
        "d": Decimal("-1.50"),
        "inf": float("-inf"),
        "s": "-5",
        "b": b"\xf8",
    }
    lake.create("s.t", pl.DataFrame([row]))
    found = cells(printed("sql", "SELECT *, INTERVAL '-1' DAY AS span FROM s.t", "--format", "csv"))
    assert found[1] == ["-5", "-1e-09", "-1.50", "-Infinity", "'-5", "'+A==", "-1 day, 0:00:00"]


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_cell_sends_no_codes_to_the_terminal(lake, printed, output):
    lake.create("s.t", pl.DataFrame({"text": [CODES]}))
    text = printed("sql", "TABLE s.t", "--format", output)
    assert text.replace("\n", "").isprintable()
    assert "[bold]" in text if output == "table" else json.loads(text) == [{"text": CODES}]


def test_nor_does_the_name_of_a_landed_file_run(printed, tmp_path):
    (pipeline := tmp_path / "named_files.py").write_text(
        'import lakehouse_assets as lh\nraw = lh.bronze("raw", lh.Files("*.csv"))\n'
    )
    land(tmp_path, f"=1+1{CODES}.csv", "id\na\n")
    erase = ["erase", "id = 'a'", "--dry-run"]
    for command in (["run"], erase):
        assert r"=1+1\x1b]0;title\x07\x9b2J[bold].csv" in printed(*command, "-f", str(pipeline))
    listed = cells(printed(*erase, "-f", str(pipeline), "--format", "csv"))
    assert listed[-1] == ["file", f"'=1+1{CODES}.csv", ""]
