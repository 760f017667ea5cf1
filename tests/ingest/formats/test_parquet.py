import gzip
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.testing import assert_frame_equal

FRAME = pl.DataFrame(
    {
        "id": pl.Series([1, None], dtype=pl.Int32),
        "price": pl.Series([Decimal("1.10"), None], dtype=pl.Decimal(9, 2)),
        "day": [date(2026, 3, 4), None],
        "items": [[{"a": 1}], []],
    }
)


def parquet(table, **options):
    pq.write_table(pa.table(table), out := io.BytesIO(), **options)
    return out.getvalue()


def test_types_are_kept(load):
    content = parquet(FRAME.to_arrow())
    assert_frame_equal(load(content, name="x.parquet"), FRAME)
    assert_frame_equal(load(gzip.compress(content), name="x.parquet.gz"), FRAME)


def test_schema_converts_exactly_or_rescues(load):
    columns = {
        "N": [1.0, 1.234],
        "text": ["2,5", "NA"],
        "at": pa.array([1000, 1001], pa.timestamp("ns", "Asia/Tokyo")),
        "list": [[1], [300]],
    }
    schema = {
        "n": pl.Int64,
        "text": pl.Float64,
        "at": pl.Datetime("us", "UTC"),
        "list": pl.List(pl.Int8),
    }
    rows = load(parquet(columns), name="x.parquet", schema=schema)
    assert rows.row(0) == (1, 2.5, datetime(1970, 1, 1, 0, 0, 0, 1, UTC), [1], None)
    assert rows.row(1)[:4] == (None,) * 4
    assert rows["_rescued"][1] == (
        '{"n":"1.234","at":"1970-01-01T00:00:00.000001001+00:00","list":"[300]"}'
    )


def test_types_that_delta_lacks_become_text(load):
    columns = {"kind": pa.array(["a"]).dictionary_encode(), "at": [time(1, 2)]}
    assert load(parquet(columns), name="x.parquet").rows() == [("a", "01:02:00")]


def test_column_of_nulls_neither_sets_a_type_nor_clashes_with_one(load):
    columns = ([None], [5], [None], pa.array([None], pa.string()))
    rows = load(*(parquet({"id": [1], "n": it}) for it in columns), name="x.parquet")
    assert rows["n"].to_list() == [None, 5, None, None]


def test_value_that_delta_cannot_hold_points_to_the_schema(load, refusal):
    content = parquet({"at": pa.array([1], pa.timestamp("ns")), "n": pa.array([2**63], "uint64")})
    said = refusal(content, name="x.parquet")
    assert "exactly. Give the column a type in schema" in said
    rows = load(content, name="x.parquet", schema={"at": pl.Datetime("ns"), "n": pl.UInt64})
    assert rows.row(0)[:2] == (None, None)


def test_arrow_types_that_polars_lacks_are_read_exactly(load):
    columns = {
        "wide": pa.array([Decimal(10**45)], pa.decimal256(50, 0)),
        "json": pa.array(["{}"], pa.json_()),
        "pair": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "at": pa.array([0], pa.timestamp("ms", "+05:30")),
    }
    rows = load(parquet(columns), name="x.parquet").rows()
    assert rows == [(str(10**45), "{}", [1, 2], datetime(1970, 1, 1, tzinfo=UTC))]


def test_sparks_year_9999_does_not_overflow(load):
    content = parquet(
        {"at": [datetime(9999, 12, 31)]}, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert load(content, name="x.parquet")["at"][0] == datetime(9999, 12, 31)


def test_cut_or_corrupt_file_is_refused(refusal):
    content = parquet({"text": ["some words"]}, compression=None, write_page_checksum=True)
    for broken in (content[:-10], content.replace(b"some words", b"same words", 1), b"a,b\n"):
        assert "cut short or corrupt" in refusal(broken, name="x.parquet")


def test_rows_are_numbered_across_row_groups(read):
    chunks = read(parquet({"n": list(range(1, 11))}, row_group_size=3), "x.parquet")
    assert pl.concat(chunks).select("n", "_row").rows() == [(n, n) for n in range(1, 11)]
