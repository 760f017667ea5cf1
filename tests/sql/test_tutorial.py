import re
from pathlib import Path

import lakehouse_assets as lh
from lakehouse_assets.cli.results import run_script
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.expressions.analyzer.calls import KNOWN
from lakehouse_assets.sql.session import Session
from tests.tables import bag, by_delta_rs

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"```(sql|python)\n(.*?)```\n(?:```text\n(.*?)```)?", re.DOTALL)


def printed(page, capsys):
    """Each example with what the page shows for it, and what it prints in one shell."""
    session, names = Session(Catalog(str(Path("lake").resolve()))), {}
    for language, code, shown in BLOCK.findall((DOCS / page).read_text()):
        try:
            run_script(session, code, "table") if language == "sql" else exec(code, names)
        except lh.LakehouseError as error:
            print(f"Error: {error}")
        yield code, shown, capsys.readouterr().out


def is_shown_as(shown, output):
    """An ellipsis stands for a path or a size, so neither columns' widths nor wrapping count."""

    def plain(text):
        return re.sub(r"-{2,}", "--", " ".join(text.split()))

    return re.fullmatch(re.escape(plain(shown)).replace("…", r"\S*"), plain(output))


def test_tutorial_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for code, shown, output in printed("start/tutorial.md", capsys):
        assert is_shown_as(shown, output), f"{code}\n{output}"
    orders = lh.Lakehouse("lake").table("orders")
    assert orders.history().sort("version")["operation"].to_list() == [
        *("CREATE TABLE AS SELECT", "WRITE", "UPDATE", "DELETE", "RESTORE", "WRITE", "MERGE"),
        *("OPTIMIZE", "SET TBLPROPERTIES", "UPDATE", "WRITE"),
    ]
    assert bag(by_delta_rs(orders).select("order_id")) == bag((n,) for n in {*range(1, 12)} - {8})


def test_examples_of_the_reference_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    outputs = [output for _, _, output in printed("reference/sql.md", capsys)]
    assert outputs
    assert "Error" not in "".join(outputs)


def test_reference_lists_exactly_the_functions_that_there_are():
    table = (DOCS / "reference/sql.md").read_text().split("| Functions of |")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == KNOWN | {"percentile_cont"}  # Only WITHIN GROUP.
