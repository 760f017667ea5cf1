"""DuckDB as the judge of what a table should hold."""

import duckdb
import polars as pl
from polars.testing import assert_frame_equal


def assert_table_is(lake, table, query, columns=None):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        expected = pl.DataFrame(connection.sql(query).to_arrow_table())
    assert expected.height > 0
    actual = lake.table(table).scan().select(columns or pl.all()).collect()
    assert_frame_equal(
        actual, expected, check_dtypes=False, check_row_order=False, rel_tol=1e-12, abs_tol=1e-12
    )
