"""The guide to branches and retractions, as it is printed."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.demo import demo
from tests.cli.conftest import lakehouse  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs/start/branches.md"


@pytest.mark.slow
def test_the_guide_runs_as_printed(lakehouse):  # noqa: F811
    printed, rebuilt = "", []
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            Path("pipeline.py").write_text(text)
            sys.modules.pop("pipeline", None)
        elif language == "text":
            assert printed == text
        for line in text.splitlines() if language == "sh" else ():
            match shlex.split(line):
                case ["python", "-m", "lakehouse_assets.cli.demo", *arguments]:
                    assert CliRunner().invoke(demo, arguments).exit_code == 0
                case ["lakehouse", *arguments]:
                    printed = lakehouse(*arguments).stdout
                    if arguments[:2] == ["run", "--branch"]:
                        rebuilt = re.findall(r"(\w+\.\w+) +(?:rebuild|incremental)", printed)
                case _:
                    raise AssertionError(line)
    assert rebuilt == ["gold.regions"]
