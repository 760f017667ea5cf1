import io
import sys
import uuid
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakehouse_assets.errors import BadFileError, LakehouseError
from lakehouse_assets.ingest.schema import limits
from tests.ingest.formats.samples import avro, avro_block, encoded, record

IDS = record(id="long")
ROWS = [{"id": n} for n in range(100)]
MOMENT = datetime(9999, 12, 31, 23, 59, 59, 999000)
KEY = uuid.UUID(int=7)


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def fixed(name, size, **more):
    return {"type": "fixed", "name": f"f{size}", "size": size, "logicalType": name, **more}


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "zstandard"])
def test_blocks_of_each_codec_are_read(read, codec):
    chunks = read(avro(IDS, ROWS, codec=codec, sync_interval=60), "x.avro")
    assert pl.concat(chunks)["id"].to_list() == list(range(100))


def test_snappy_is_read_and_its_checksum_checked(read):
    data = b"".join(encoded(IDS, row) for row in ROWS)
    packed = pa.compress(data, "snappy", asbytes=True)
    content = avro_block(IDS, 100, packed + zlib.crc32(data).to_bytes(4), "snappy")
    assert read(content, "x.avro")[0]["id"].to_list() == list(range(100))
    with pytest.raises(BadFileError, match="checksum"):
        read(avro_block(IDS, 100, packed + bytes(4), "snappy"), "x.avro")


def test_values_reach_the_table_exactly(load):
    long = Decimal("1234567890123456789012345678901234.5678")
    huge = Decimal("1" * 45 + ".5")
    point = record("point", x="int", at=logical("int", "date"))
    columns = {
        "long": ("long", 2**63 - 1, 2**63 - 1),
        "float": ("float", 0.5, 0.5),
        "bytes": ("bytes", b"\0\xff", b"\0\xff"),
        "enum": ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", "B"),
        "decimal": (logical("bytes", "decimal", precision=38, scale=4), long, long),
        "cents": (fixed("decimal", 4, precision=5, scale=2), Decimal("-1.5"), Decimal("-1.50")),
        "huge": (logical("bytes", "decimal", precision=50, scale=1), huge, str(huge)),
        "big": (logical("bytes", "big-decimal"), b"\2\x7b\4", "1.23"),
        "day": (logical("int", "date"), -1, date(1969, 12, 31)),
        "clock": (logical("int", "time-millis"), time(5, 6, 7), "05:06:07"),
        "utc": (logical("long", "timestamp-millis"), *[MOMENT.replace(tzinfo=UTC)] * 2),
        "local": (logical("long", "local-timestamp-micros"), 1, datetime(1970, 1, 1, 0, 0, 0, 1)),
        "nanos": (logical("long", "timestamp-nanos"), 10**9, datetime(1970, 1, 1, 0, 0, 1, 0, UTC)),
        "key": (logical("string", "uuid"), KEY, str(KEY)),
        "packed_key": (fixed("uuid", 16), KEY.bytes, str(KEY)),
        "span": (
            fixed("duration", 12),
            b"\1\0\0\0\2\0\0\0\3\0\0\0",
            {"months": 1, "days": 2, "milliseconds": 3},
        ),
        "unknown": (logical("long", "furlongs"), 5, 5),
        "point": (point, {"x": 1, "at": 0}, {"x": 1, "at": date(1970, 1, 1)}),
        "path": (
            {"type": "array", "items": ["null", "point"]},
            [None, {"x": 2, "at": 1}],
            [None, {"x": 2, "at": date(1970, 1, 2)}],
        ),
    }
    schema = record(**{name: it[0] for name, it in columns.items()}) | {"namespace": "shop"}
    rows = load(avro(schema, [{name: it[1] for name, it in columns.items()}]), name="x.avro")
    assert rows.to_dicts() == [{name: it[2] for name, it in columns.items()}]


def test_map_loads_as_it_does_from_parquet(load):
    maps = [{"a": 1, "b": None}, {}]
    table = pa.table({"m": pa.array(maps, pa.map_(pa.string(), pa.int64()))})
    pq.write_table(table, out := io.BytesIO())
    schema = record(m={"type": "map", "values": ["null", "long"]})
    found = load(avro(schema, [{"m": it} for it in maps]), name="x.avro")
    assert found.equals(load(out.getvalue(), name="x.parquet"))


def test_unions_keep_each_branchs_value(load):
    schema = record(
        n=["int", "null", "long"],
        any=["null", "boolean", "long", "string"],
        either=[logical("int", "date"), "null", record("box", w="int")],
    )
    rows = [
        {"n": 1, "any": True, "either": date(2026, 3, 4)},
        {"n": 2**40, "any": 2**60 + 1, "either": {"w": 3}},
        {"n": None, "any": None, "either": None},
    ]
    assert load(avro(schema, rows), name="x.avro").rows() == [
        (1, "true", {"member0": date(2026, 3, 4), "member1": None}),
        (2**40, str(2**60 + 1), {"member0": None, "member1": {"w": 3}}),
        (None, None, None),
    ]


def test_later_files_may_add_drop_reorder_and_widen_fields(load):
    first = avro(record(id="int", old="string"), [{"id": 1, "old": "a"}])
    second = avro(record(new="boolean", id="long"), [{"id": 2**40, "new": True}])
    rows = load(first, second, name="x.avro")
    assert rows.select("id", "old", "new").rows() == [(1, "a", None), (2**40, None, True)]


def test_schema_retypes_and_rescues(load):
    rows = load(avro(IDS, [{"id": 1}, {"id": 300}]), name="x.avro", schema={"id": pl.Int8})
    assert rows.rows() == [(1, None), (None, '{"id":"300"}')]


def test_file_with_no_rows_gives_its_columns(read):
    assert read(avro(IDS, []), "x.avro")[0].schema["id"] == pl.Int64


def test_file_of_plain_values_has_one_column(read):
    assert read(avro("string", ["a"]), "x.avro")[0]["value"].to_list() == ["a"]


def test_one_large_block_comes_in_bounded_chunks(read, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_CELLS", 270)
    assert [it.height for it in read(avro(IDS, ROWS), "x.avro")] == [30, 30, 30, 10]


def test_cut_inside_a_block_or_the_header_is_an_error(read):
    whole = avro(IDS, ROWS[:70], sync_interval=64)
    for size in range(1, len(whole)):
        if not whole[:size].endswith(b"M" * 16):
            with pytest.raises(BadFileError, match="cut short or corrupt"):
                read(whole[:size], "x.avro")


CENTS = record(d=logical("bytes", "decimal", precision=2, scale=1))
REFUSED = {
    "count too low": (avro_block(IDS, 1, b"\2\4"), "holds more than its records"),
    "count too high": (avro_block(IDS, 2, b"\x80\1"), "cut short or corrupt"),
    "too many digits": (avro_block(CENTS, 1, b"\2\x7b"), "cut short or corrupt"),
    "codec": (avro_block(IDS, 1, b"\2", "lzo"), 'its codec is "lzo"'),
    "recursive": (avro(record(next=["null", "row"]), []), '"row" contains itself'),
    "not Avro": (b"id\n1\n", "does not start as Avro does"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_file_that_cannot_be_read_exactly_is_refused(read, case):
    content, said = REFUSED[case]
    with pytest.raises(BadFileError, match=said):
        read(content, "x.avro")


def test_missing_extra_says_how_to_get_it(read, monkeypatch):
    content = avro(IDS, ROWS)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(LakehouseError, match=r"pip install 'lakehouse-assets\[avro\]'"):
        read(content, "x.avro")


@pytest.mark.parametrize("kind", ["timestamp-millis", "local-timestamp-millis"])
def test_time_out_of_range_is_named_and_then_rescued(load, refusal, kind):
    content = avro(record(t=logical("long", kind)), [{"t": 0}, {"t": 2**63 - 1}])
    assert 'row 2: column "t" holds a time that is out of range' in refusal(content, name="x.avro")
    zone = None if "local" in kind else UTC
    rows = load(content, name="x.avro", schema={"t": pl.Datetime("us", zone)})
    assert rows.rows() == [
        (datetime(1970, 1, 1, tzinfo=zone), None),
        (None, f'{{"t":"{2**63 - 1} ms"}}'),
    ]
