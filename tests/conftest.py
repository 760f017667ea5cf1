import gc
import os
from pathlib import Path

import pytest

import lakehouse_assets as lh

# Their tests go to one process, which then starts their servers once.
SHARING_SERVERS = ("database", "kafka", "stores")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Group the tests by file, with the longest kinds first so that the processes end together."""
    if not config.getoption("loadgroup", False):
        return
    for item in items:
        room = item.nodeid.split("/")[1]
        group = room if room in SHARING_SERVERS else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: not {"browser", "server"} & {it.name for it in item.iter_markers()})


def pytest_collection_finish():
    # Or the collector takes a tenth of the time, walking every module and test again and again.
    gc.freeze()
    gc.set_threshold(20_000)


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
