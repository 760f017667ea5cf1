import pytest

from tests.refresh.deliveries.zones import Disk


@pytest.fixture
def zone(tmp_path):
    return Disk(tmp_path)
