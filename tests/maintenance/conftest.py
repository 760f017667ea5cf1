import time
from datetime import timedelta

import pytest

from lakehouse_assets.storage import clock
from tests.tables import files_under, land


@pytest.fixture
def wait():
    """Moves the clock on, as in `wait(days=8)`."""
    ahead = [0.0]

    def wait(**duration):
        ahead[0] += timedelta(**duration).total_seconds()

    with clock.using(lambda: time.time() + ahead[0]):
        yield wait


@pytest.fixture
def deliver(lake, tmp_path):
    """Land a file of (id, n) rows, and refresh the datasets."""

    def deliver(rows, *datasets):
        name = f"{len(files_under(tmp_path / 'landing')):03}.csv"
        land(tmp_path, name, "id,n\n" + "".join(f"{key},{n}\n" for key, n in rows))
        return lake.refresh(*datasets)

    return deliver
