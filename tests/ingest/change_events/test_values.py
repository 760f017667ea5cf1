import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.change_events.feeds import Mirror, event, lines

MONEY = pl.Decimal(12, 2)
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
LEFT_OUT = b"__debezium_unavailable_value"


def named(name, **more):
    return {"name": f"io.debezium.{name}", **more}


def enveloped(row, types, before=None):
    columns = [{"field": name, **it} for name, it in types.items()]
    schema = {"fields": [{"field": side, "fields": columns} for side in ("before", "after")]}
    return {"schema": schema, "payload": event("u", row, 0, lsn=1) | {"before": before}}


def changes(*values):
    return lines(event("c", {"v": it}, 0) for it in values)


def test_envelope_gives_undeclared_columns_their_plain_spelling(load):
    clock = {"year": 2026, "month": 3, "day": 1, "hour": 9, "minute": 5, "second": 0}
    cases = [
        (DECIMAL, "+DE=", "-19.99"),
        (DECIMAL, "1234", str(Decimal(0xD76DF8 - 2**24) / 100)),
        (DECIMAL, 1.5, "1.5"),
        (named("data.VariableScaleDecimal"), {"scale": 3, "value": "GQ=="}, "0.025"),
        (named("time.Date"), -1, "1969-12-31"),
        (named("time.Timestamp"), 1500, "1970-01-01T00:00:01.5Z"),
        (named("time.MicroTimestamp"), 1529507596945104, "2018-06-20T15:13:16.945104Z"),
        (named("time.NanoTimestamp"), -1, "1969-12-31T23:59:59.999999999Z"),
        (named("time.MicroTimestamp"), 9223372036825200000, "infinity"),
        (named("time.NanoTimestamp"), -(2**63), "-infinity"),
        (named("time.ZonedTimestamp"), "2026-03-01T09:05:00Z", "2026-03-01T09:05:00Z"),
        (named("time.StructuredZonedTimestamp"), clock | {"nanos": 5000, "offsetSeconds": 3600},
         "2026-03-01T09:05:00.000005+01:00"),
        (named("time.Time"), 3_723_004, "01:02:03.004"),
        (named("time.MicroTime"), -3_020_399_000_000, "-838:59:59"),
        (named("time.MicroDuration"), 90_500_000, "PT90.5S"),
        (named("time.Year"), 2026, "2026"),
        (named("data.Bits", parameters={"length": "10"}), "BQE=", "0100000101"),
        ({"type": "array", "items": DECIMAL}, ["+DE=", None], "[-19.99,null]"),
    ]  # fmt: skip
    row = {f"c{at}": value for at, (_, value, _) in enumerate(cases)}
    types = {f"c{at}": field for at, (field, _, _) in enumerate(cases)}
    rows = load(json.dumps(enveloped(row, types)), format="debezium")
    assert rows.select(*row).row(0) == tuple(text for _, _, text in cases)


def test_declared_type_is_filled_exactly_or_the_value_is_rescued(load):
    micro = named("time.MicroTimestamp")
    cases = {
        "zoned": (micro, 1, pl.Datetime("us", "Asia/Tokyo"), datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        "day": (named("time.Timestamp"), 86_400_000, pl.Date, date(1970, 1, 2)),
        "naive": (micro, 1_500_000, pl.Datetime("us"), datetime(1970, 1, 1, 0, 0, 1, 500_000)),
        "count": (micro, 7, pl.Int64, 7),
        "days": ({"items": named("time.Date")}, [1], pl.List(pl.Date), [date(1970, 1, 2)]),
        "text": ({"type": "string"}, "1234", MONEY, Decimal(1234)),
        "bytes": ({"type": "bytes"}, "00ff", pl.Binary, base64.b64decode("00ff")),
        "blobs": ({"type": "array"}, ["AP8=", None], pl.List(pl.Binary), [b"\0\xff", None]),
        "never": (micro, 9223372036825200000, pl.Datetime("us"), None),
        "clock": (named("time.MicroTime"), 1_774_461_900, pl.Date, None),
        "large": (DECIMAL, base64.b64encode(LEFT_OUT).decode(), pl.Float64, None),
    }
    types, row, schema, want = ({k: it[at] for k, it in cases.items()} for at in range(4))
    rows = load(json.dumps(enveloped(row, types)), format="debezium", schema=schema)
    assert rows.select(*row).row(0, named=True) == want
    rescued = json.loads(rows["_rescued"][0])
    assert (rescued["never"], rescued["large"]) == ("infinity", LEFT_OUT.decode())


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, bytes.hex])
def test_bytes_are_read_in_each_mode_of_the_connector(load, encode):
    values = [b"\x00\xff", b"\xd3\x47\xdf", b"\xfb\xff\xfe", b"", LEFT_OUT]
    texts = [it if isinstance(it := encode(value), str) else it.decode() for value in values]
    rows = load(changes(*texts, None), format="debezium", schema={"v": pl.Binary})
    assert rows["v"].to_list() == [*values, None]


def test_text_that_is_both_hex_and_base64_or_neither_is_rescued(load):
    rows = load(changes("00ff"), changes("no bytes!"), format="debezium", schema={"v": pl.Binary})
    assert rows["_rescued"].to_list() == ['{"v":"00ff"}', '{"v":"no bytes!"}']


def test_base64_that_looks_like_a_number_is_never_taken_for_one(load, refusal):
    options = {"format": "debezium", "schema": {"v": MONEY}}
    assert load(changes("1234", "B88="), **options)["v"].to_list() == [None, None]
    assert load(changes("1234", "5.5"), **options)["v"].to_list() == [1234, Decimal("5.5")]
    assert 'decimal_mark="."' in refusal(changes("1234"), **options)
    assert load(changes("1234"), decimal_mark=".", **options)["v"].to_list() == [1234]


def test_stringified_payload_is_read_and_records_with_no_change_give_no_row(load):
    whole = enveloped({"v": "B88="}, {"v": DECIMAL})
    records = [
        whole | {"payload": json.dumps(whole["payload"])},
        {"schema": {"type": "string"}, "payload": json.dumps(whole)},
        {"ts_ms": 1},
        {"schema": {}, "payload": {"source": {}, "databaseName": "shop", "ddl": "DROP TABLE t"}},
        {"status": "END", "id": "571:53195832", "event_count": 2, "data_collections": []},
    ]
    assert load(lines(records), format="debezium")["v"].to_list() == ["19.99", "19.99"]


def test_tables_in_one_file_may_count_time_in_different_units(load):
    events = [
        event("c", {"v": 1_774_461_900_000}, 0, table="orders"),
        event("c", {"v": 1_774_461_900_000_000}, 0, table="refunds"),
    ]
    rows = load(lines(events), format="debezium", schema={"v": pl.Datetime("us")})
    assert rows["v"].to_list() == [datetime(2026, 3, 25, 18, 5)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "schema", "old", "new", "erased"),
    [
        (named("time.Date"), {}, 3652, 1, "1980-01-01"),
        (DECIMAL, {"v": MONEY}, "B88=", "GQ==", Decimal("19.99")),
        ({"type": "bytes"}, {"v": pl.Binary}, "00ff", "AA==", base64.b64decode("00ff")),
    ],
)
def test_erasure_finds_a_decoded_value_in_the_old_row(tmp_path, field, schema, old, new, erased):
    mirror = Mirror(tmp_path, schema=schema)
    mirror.after(enveloped({"id": 1, "v": new}, {"v": field}, {"id": 1, "v": old}))
    mirror.lake.erase(mirror.table, where=pl.col("v") == erased)
    assert json.loads(mirror.read("bronze")["_event"][0])["before"] is None


def mongo(op, second, order=1, **parts):
    texts = {name: json.dumps(it) for name, it in parts.items()}
    return event(op, None, second, connector="mongodb", ord=order) | texts


def test_mongodb_s_extended_json_becomes_plain_values(load):
    uuid = {"base64": "FA7YEzXgQXSX9OxmzllH2w==", "subType": "04"}
    strict = {
        "_id": {"$oid": "596e275826f08b2730779e1f"},
        "n": {"$numberLong": "9007199254740993"},
        "price": {"$numberDecimal": "1234"},
        "at": {"$date": 1500},
        "data": {"$binary": "00ff", "$type": "00"},
        "uuid": {"$binary": uuid["base64"], "$type": "04"},
        "lines": [{"n": {"$numberInt": "2"}, "scale": {"scale": 1, "value": "GQ=="}}],
    }
    canonical = strict | {"at": {"$date": {"$numberLong": "1500"}}, "uuid": {"$binary": uuid}}
    relaxed = strict | {"at": {"$date": "1970-01-01T00:00:01.500Z"}}
    events = [mongo("c", 0, after=it) for it in (strict, canonical, relaxed)]
    schema = {"n": pl.Int64, "price": MONEY, "data": pl.Binary}
    rows = load(lines(events), format="debezium", schema=schema)
    assert rows.select(*strict).unique().rows() == [
        (
            "596e275826f08b2730779e1f",
            9007199254740993,
            1234,
            "1970-01-01T00:00:01.5Z",
            base64.b64decode("00ff"),
            "140ed813-35e0-4174-97f4-ec66ce5947db",
            '[{"n":2,"scale":{"scale":1,"value":"GQ=="}}]',
        )
    ]


def test_mongodb_s_collection_is_mirrored_through_a_second_snapshot(tmp_path):
    def snapshot(second, value):
        row = mongo("r", second, -1, after={"_id": 1, "v": value})
        return row | {"source": row["source"] | {"ts_ms": -1000}}

    mirror = Mirror(tmp_path, key="_id")
    events = [
        snapshot(0, "a"),
        mongo("u", 1, 10, patch={"_id": 1, "v": "c"}),
        mongo("u", 1, 9, after={"_id": 1, "v": "b"}),
        mongo("d", 2, 2, filter={"_id": {"$numberLong": "2"}}),
        mongo("c", 2, 1, after={"_id": 2, "v": "a"}),
    ]
    assert mirror.after(*events) == {1: "c"}
    assert mirror.after(snapshot(60, "d"), *events) == {1: "d"}


@pytest.mark.parametrize(
    "lacking",
    [
        mongo("u", 0) | {"updateDescription": {"updatedFields": '{"v": "b"}'}},
        mongo("u", 0, patch={"$set": {"v": "b"}}, filter={"_id": 1}),
        mongo("d", 0),
    ],
)
def test_mongodb_event_that_lacks_its_row_names_the_setting(tmp_path, lacking):
    with pytest.raises(lh.RefreshError, match=r"line 1: .* capture.mode to change_streams_update"):
        Mirror(tmp_path, key="_id").after(lacking)


def test_word_among_plain_numbers_does_not_make_them_base64(load):
    rows = load(changes("1234", "free", "7"), format="debezium", schema={"v": MONEY})
    assert rows["v"].to_list() == [1234, None, 7]


def test_earlier_file_shows_that_decimals_are_plain(load):
    files = changes("5.5"), changes("1234"), changes("1234", "B88=")
    rows = load(*files, format="debezium", schema={"v": MONEY})
    assert rows["v"].to_list() == [Decimal("5.5"), 1234, None, None]
