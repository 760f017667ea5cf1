import subprocess
import sys
import webbrowser
from pathlib import Path
from urllib.parse import urlparse

import polars as pl
import pytest

from tests.explorer.pages import MARKUP, commit_file, data_of, orders, write_commit

ROW = pl.DataFrame({"id": [1]})


def test_table_is_found_by_name_path_or_url(lake, explore):
    table = lake.create("shop.orders", ROW)
    for name in ("shop.orders", "orders", "lake/shop/orders", Path(table.uri).as_uri()):
        assert explore(name, "--out", "page.html").stdout == "page.html\n"
        assert [it["location"] for it in data_of("page.html")["tables"]] == [table.uri]


def test_unreadable_tables_say_why_and_spoil_no_other(lake, explore):
    names = ["bronze.torn", "silver.future", "silver.odd", "gold.fine"]
    torn, future, odd, _ = (lake.create(name, ROW) for name in names)
    commit_file(torn, 0).write_text("")
    write_commit(future, 1, {"protocol": {"minReaderVersion": 9, "minWriterVersion": 9}})
    write_commit(odd, 1, {"add": {"size": 1}})
    Path("lake/gold/notes").mkdir()
    assert explore("--out", "page.html").stderr.count("Warning") == 3
    tables = data_of("page.html")["tables"]
    assert [it["name"] for it in tables] == names
    causes = ("not valid JSON", "reader version 9", "no valid path")
    for table, cause in zip(tables, causes, strict=False):
        assert cause in table["fault"]
    assert tables[3]["versions"][0]["sample"]["rows"] == [["1"]]
    assert "not valid JSON" in explore("bronze.torn", "--out", "other.html", status=1).stderr


def test_exploring_changes_nothing_in_the_lakehouse(lake, explore):
    orders(lake)

    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path("lake").rglob("*")}

    before = stamps()
    explore("--out", "page.html")
    assert data_of("page.html")["tables"][0]["vacuums"][1]["count"] > 0
    assert stamps() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop.order"], "Did you mean shop.orders?"),
        (["lake/shop"], "there is no Delta table at"),
        (["a.b.c"], "is not a table name"),
        (["--root", "nowhere"], "There are no tables under nowhere"),
        (["--out", "missing/page.html"], "There is no folder missing"),
        (["--out", "lake/shop/orders/page.html"], "never writes to a table"),
    ],
)
def test_mistake_is_explained_and_writes_no_page(lake, explore, tmp_path, arguments, message):
    lake.create("shop.orders", ROW)
    assert message in explore("--out", "page.html", *arguments, status=1).stderr
    assert not list(tmp_path.rglob("*.html"))


def test_without_out_the_page_is_opened_from_a_private_folder(lake, explore, monkeypatch, tmp_path):
    lake.create("shop.orders", ROW)
    opened = []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", opened.append)
    assert "No browser could be started" in explore().stderr
    page = Path(urlparse(opened[0]).path)
    assert data_of(page)["tables"][0]["name"] == "shop.orders"
    assert page.parent.stat().st_mode & 0o077 == 0


def test_values_cannot_end_the_element_that_holds_them(lake, explore):
    lake.create("t", pl.DataFrame({MARKUP: [MARKUP]}))
    explore("t", "--out", "page.html")
    text = Path("page.html").read_text()
    assert (text.count("</script"), text.count("<!--"), text.count("\u2028")) == (2, 0, 0)
    assert data_of("page.html")["tables"][0]["versions"][0]["sample"]["rows"] == [[MARKUP]]


def test_secrets_that_a_writer_left_in_the_log_stay_off_the_page(lake, explore, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-hush-in-the-environment")
    table = lake.create("t", ROW, properties={"fs.s3a.secret.key": "hush1"})
    parameters = {
        "source": "s3://id:hush2@bucket/t?X-Amz-Signature=hush3&sig=hush4",
        "options": '{"aws_session_token": "hush5"}',
        "clause": "SET TBLPROPERTIES ('fs.azure.account.key.acme' = 'hush6')",
        "cut": "x" * 980 + "made-up-hush-in-the-environment",
    }
    write_commit(table, 1, {"commitInfo": {"operationParameters": parameters}})
    explore("--out", "page.html")
    text = Path("page.html").read_text()
    assert "hush" not in text
    assert "s3://id:***@bucket/t" in text


def test_command_does_not_import_dagster(lake, tmp_path):
    table = lake.create("t", ROW)
    script = (
        "import sys; from lakehouse_assets.cli.main import main; "
        "main(sys.argv[1:], standalone_mode=False); assert 'dagster' not in sys.modules"
    )
    arguments = ["explore", table.uri, "--out", tmp_path / "page.html"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert (tmp_path / "page.html").exists()
