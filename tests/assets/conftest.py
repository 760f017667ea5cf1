import polars as pl
import pytest

from tests.assets.one_view import CITIES
from tests.tables import land


@pytest.fixture
def filled(lake, tmp_path):
    land(tmp_path, "1.csv", "id,at,n,note\n1,1,5,**<b>x</b>|\n2,1,6,y\n")
    lake.create(CITIES.name, pl.DataFrame({"id": [1, 2], "city": ["Oslo", "Rome"]}))
    return tmp_path
