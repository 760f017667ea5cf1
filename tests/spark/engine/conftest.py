import pytest

import lakehouse_assets as lh
from tests.spark.engine.scheduler import SCATTERED, Scheduler


@pytest.fixture
def scheduler(monkeypatch):
    return Scheduler(monkeypatch)


@pytest.fixture
def spread(tmp_path, scheduler):
    """The tables of `lake`, with Spark's work cut into many tasks that run in this process."""
    return lh.Lakehouse(tmp_path / "lake", tmp_path / "landing", spark=SCATTERED)
