import time
from datetime import timedelta

import pytest

from lakehouse_assets.delta import clock


@pytest.fixture
def wait():
    """Moves the clock on, as in `wait(days=8)`."""
    ahead = [0.0]

    def wait(**duration):
        ahead[0] += timedelta(**duration).total_seconds()

    with clock.using(lambda: time.time() + ahead[0]):
        yield wait
