import shutil

import pytest

import lakehouse_assets as lh
from tests.branches.pipeline import contents, deliver, pipeline, row


@pytest.fixture(scope="session")
def _built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    lake, declared = lh.Lakehouse(folder / "lake", folder / "landing"), pipeline()
    deliver(folder, "1", [*(row(key, 1) for key in range(40)), row(50, 1, -1)])
    lake.refresh(declared.all)
    deliver(folder, "2", [row(1, 2, 20), row(7, 2, 70), row(41, 2)])
    lake.refresh(declared.all)
    return folder


@pytest.fixture
def built(_built, lake, tmp_path):
    """The pipeline, after two deliveries into `lake`."""
    shutil.copytree(_built, tmp_path, dirs_exist_ok=True)
    return pipeline()


@pytest.fixture
def fresh(tmp_path_factory, tmp_path):
    """What a first build of the landed files gives."""

    def build(declared):
        other = lh.Lakehouse(tmp_path_factory.mktemp("fresh"), tmp_path / "landing")
        other.refresh(declared.all)
        return contents(other, declared)

    return build
