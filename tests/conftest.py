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


@pytest.fixture
def deployed(tmp_path):
    """As `deploy`, on an instance that another process can open."""
    import dagster as dg

    from tests.assets.deployment import Deployment, deploy
    from tests.assets.staleness import write_location

    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(home)) as instance:

        def deployment(*datasets, assets=()):
            write_location(home, datasets, assets)
            return Deployment(deploy(tmp_path, *datasets).defs, instance)

        yield deployment
