import pytest

from tests.refresh.bronze.files.zones import Disk


@pytest.fixture
def zone(tmp_path):
    return Disk(tmp_path)
