import os
from pathlib import Path

import pytest

import lakehouse_assets as lh


@pytest.fixture
def lake(tmp_path):
    return lh.Lakehouse(tmp_path / "lake", tmp_path / "landing")


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("LAKEHOUSE_TEST_CORPUS")
    if not folder:
        pytest.skip("LAKEHOUSE_TEST_CORPUS is not set")
    return Path(folder).resolve()
