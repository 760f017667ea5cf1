"""What the tests of statements share."""

import pytest

import lakehouse_assets as lh

MAPPING = "SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"


def refused(lake, causes):
    for statement, cause in causes.items():
        with pytest.raises(lh.LakehouseError, match=cause):
            lake.sql(statement)
