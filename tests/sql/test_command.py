import json
import os
import pty
import select
import subprocess
import sys
from decimal import Decimal

import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.main import main

ODD = r"SELECT 12345678901234567.89 AS d, NULL AS n, double('NaN') AS f, 'a,\n\u001b' AS s, array(DATE '2026-01-22') AS a"  # noqa: E501


@pytest.fixture
def sql(tmp_path):
    def invoke(*arguments, status=0, stdin=None):
        command = ["sql", "--root", str(tmp_path / "lake"), *map(str, arguments)]
        result = CliRunner().invoke(main, command, stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def test_statements_come_as_an_argument_a_file_or_standard_input(sql, tmp_path):
    sql("CREATE TABLE t AS SELECT 'é' AS s")
    (script := tmp_path / "script.sql").write_text("\ufeff-- Twice.\nINSERT INTO t TABLE t;\n")
    sql("--file", script)
    assert sql(stdin="SELECT count(*) AS n, min(s) AS s FROM t;").stdout == "n  s\n-  -\n2  é\n"
    sql("SELECT 1", "--file", script, status=2)
    assert "missing.sql" in sql("--file", tmp_path / "missing.sql", status=1).stderr
    assert "not UTF-8" in sql(stdin=b"SELECT '\xff'", status=1).stderr
    assert "no statement" in sql(stdin="", status=1).stderr


def test_each_format_keeps_values_exact(sql):
    records = json.loads(sql(f"SELECT 1; {ODD}", "--format", "json").stdout, parse_float=Decimal)
    exact = Decimal("12345678901234567.89")
    assert records == [{"d": exact, "n": None, "f": "NaN", "s": "a,\n\x1b", "a": ["2026-01-22"]}]
    as_csv = sql(ODD, "--format", "csv").stdout
    assert as_csv == f'd,n,f,s,a\n{exact},,NaN,"a,\n\x1b","[""2026-01-22""]"\n'
    assert sql(ODD).stdout.splitlines()[2] == rf'{exact}  NULL  NaN  a,\n\x1b  ["2026-01-22"]'
    assert sql("SELECT 1 AS a WHERE false", "--format", "csv").stdout == "a\n"


def test_failing_script_prints_what_ran_and_exits_with_1(sql):
    result = sql("SELECT 7 AS a;\nSELECT nothing;\nSELECT 8 AS b", status=1)
    assert result.stdout == "a\n-\n7\n"
    assert "line 2, column 8" in result.stderr
    assert "Statement 1 ran" in result.stderr


def test_upgrade_is_announced_in_any_format(sql):
    script = "CREATE TABLE t (a INT); ALTER TABLE t CLUSTER BY (a); SELECT 1"
    assert "one-way" in sql(script, "--format", "json").stderr


@pytest.mark.slow
def test_shell_completes_remembers_and_does_not_import_dagster(sql, tmp_path):
    sql("CREATE TABLE sales.orders AS SELECT 40 + 2 AS n")
    history = tmp_path / "lakehouse/sql_history"
    history.parent.mkdir()
    history.write_text("SELECT 1000 + 1 AS earlier;\n")
    program = (
        "import sys; from lakehouse_assets.cli.main import main; main(standalone_mode=False); "
        "print('Dagster:', 'dagster' in sys.modules)"
    )
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        [sys.executable, "-c", program, "sql", "--root", tmp_path / "lake"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "XDG_STATE_HOME": str(tmp_path), "TERM": "dumb", "INPUTRC": os.devnull},
    )

    def answer(keys, until="\nsql> "):
        os.write(ours, keys.encode())
        seen = ""
        while until not in seen:
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096).decode()
        return seen

    try:
        answer("")
        assert "1001" in answer("\x10\n")
        answer("SELECT n, ';' FROM\n", "...> ")
        assert "42" in answer("sales.o\t;\n")
        assert "not supported" in answer("SET my.password = hunter2;\n")
        answer("exit\n", "Dagster: False")
        assert shell.wait(120) == 0
    finally:
        shell.kill()
        os.close(ours)
        os.close(theirs)
    assert "sales.orders" in history.read_text()
    assert "hunter2" not in history.read_text()
