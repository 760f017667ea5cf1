import polars as pl
import pytest

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.refresh.bronze.files.source import Files


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"pattern": ""}, "takes a glob"),
        ({"format": "orc"}, "format is 'orc'"),
        ({"format": "parquet", "separator": ";"}, "separator does not apply to parquet"),
        ({"separator": "||"}, "one ASCII character"),
        ({"encoding": "hex"}, "a text encoding"),
        ({"header_row": 0}, "counted from 1"),
        ({"columns": "id,name"}, "the names in order"),
        ({"columns": ["id", "ID"]}, 'columns has "ID" twice'),
        ({"columns": ["id"], "header_row": 1}, "Leave out header_row"),
        ({"date_order": "DD/MM"}, '"dmy", "mdy", "ymd"'),
        ({"skip_bad_files": "no"}, "True or False"),
        ({"schema": ["a"]}, "names and types"),
        ({"schema": {"a": "int"}}, "cannot hold"),
        ({"schema": {"a": pl.List(pl.Time)}}, "cannot hold"),
        ({"schema": {"a": pl.Decimal}}, "a precision and a scale"),
        ({"schema": {"_row": pl.Int8}}, "cannot name a column"),
    ],
)
def test_wrong_declaration_is_refused(options, said):
    with pytest.raises(DeclarationError, match=said):
        Files(**{"pattern": "*.csv"} | options)


def test_schema_is_copied_and_completed():
    schema = {"a": int, "b": pl.Datetime}
    source = Files("*.csv", schema=schema)
    schema.clear()
    assert source.schema == {"a": pl.Int64(), "b": pl.Datetime("us")}
