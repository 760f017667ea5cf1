import sys

import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.main import main


@pytest.fixture
def lakehouse(tmp_path, monkeypatch):
    """Run the command in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for variable in ("LAKEHOUSE_ROOT", "LAKEHOUSE_LANDING"):
        monkeypatch.delenv(variable, raising=False)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield invoke
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def project(lakehouse, tmp_path):
    """The folder, after `lakehouse init`."""
    lakehouse("init", ".")
    return tmp_path
