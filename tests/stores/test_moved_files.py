import time

import pytest

import lakehouse_assets as lh
from tests.refresh.bronze.files.anywhere import MovedFiles
from tests.refresh.bronze.files.zones import RAW, TYPES, InBucket, csv

pytestmark = pytest.mark.server


@pytest.fixture
def zone(s3, tmp_path):
    return InBucket(tmp_path, s3)


class TestInABucket(MovedFiles):
    UNCLEAR = "apples.csv", "pears.csv"


def test_objects_are_numbered_by_modification_time_if_that_is_declared(zone):
    zone.put("b.csv", csv(1))
    time.sleep(1.1)  # The store's times are in whole seconds.
    zone.put("a.csv", csv(2))
    zone.ids(lh.bronze("raw", lh.Files("*.csv", schema=TYPES, order="modified")))
    assert zone.rows(RAW, "_delivery", "_file") == [(1, "b.csv"), (2, "a.csv")]
