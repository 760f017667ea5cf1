import pytest

from tests.refresh.verify.pipelines import frame
from tests.tables import land


@pytest.fixture
def feed(lake, tmp_path):
    def deliver(dataset, *files):
        for rows in files:
            number = len(list(tmp_path.glob("landing/*")))
            land(tmp_path, f"{number:03}.csv", frame(rows).write_csv())
            lake.refresh(dataset)

    return deliver
