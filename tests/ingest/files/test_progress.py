import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.main import main
from tests.tables import land

PIPELINE = 'import lakehouse_assets as lh\nraw = lh.bronze("raw", lh.Files("*.csv"))\n'


@pytest.fixture
def arguments(tmp_path):
    for number in range(3):
        land(tmp_path, f"{number}.csv", "id\n1\n2\n")
    (pipeline := tmp_path / "backlog_pipeline.py").write_text(PIPELINE)
    places = ["--root", tmp_path / "lake", "--landing", tmp_path / "landing"]
    return list(map(str, ["run", "-f", pipeline, *places]))


def test_backlog_gives_progress_lines_on_standard_error(arguments, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.step._FILES_A_COMMIT", 2)
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0
    assert "bronze.raw: 2 of 3 files, 4 rows" in result.stderr.splitlines()
    assert "of 3 files" not in result.stdout


def test_terminal_gets_a_bar(arguments):
    ours, theirs = pty.openpty()
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "lakehouse_assets.cli", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=terminal) as process:
        os.close(theirs)
        drawn = b""
        with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):
            while part := screen.read(4096):
                drawn += part
        assert "━" not in process.stdout.read().decode()
    assert process.returncode == 0
    assert "3 of 3 files, 6 rows" in drawn.decode()
    assert "━" in drawn.decode()
