from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from tests.fuzz.fuzzing import mutated, randoms
from tests.ingest.formats.samples import PACKERS, avro, ods, record, tarred, unzipped, xls, zipped
from tests.ingest.formats.test_xlsx import workbook

BYTES = [bytes([it]) for it in (0, 1, 2, 8, 0x2E, 0x7F, 0x80, 0xFF)]
BYTES += [b"\xff\xff\xff\x7f", b"\xfe" * 9 + b"\1", b"PK\1\2", b"PK\5\6", bytes(4)]
MARKUP = [it.encode() for it in [*'<>"/-09e. ', "99999999", "1e999", "nan", "&#0;", "<row/>"]]
MARKUP += [b' t="d"', b' t="s"', b' t="e"', b' s="9"', b"<f/>", b"<c/>"]
CSV = b"id,v\n1,a\n2,b\n"
MEMBERS = {"1.csv": CSV, "2.csv": CSV}
TABLE = [["id", "sum", "day"], [1, 2.5, date(2026, 3, 25)], [2, True, "soon"]]
SCHEMA = {"id": pl.Int8, "sum": pl.Decimal(5, 2), "day": pl.Date}
EVENT = record(
    id=["null", "long", "string"],
    sum={"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
    day={"type": "int", "logicalType": "date"},
    at={"type": "long", "logicalType": "timestamp-millis"},
    clock={"type": "int", "logicalType": "time-millis"},
    tags={"type": "map", "values": {"type": "array", "items": ["int", record("box", w="float")]}},
)
EVENTS = [
    {"id": 1, "sum": Decimal("2.5"), "day": 20537, "at": 5, "clock": 6, "tags": {"a": [{"w": 1}]}}
] * 3
CHECKSUMMED = {
    "a.csv.gz": lambda: PACKERS["gz"](CSV * 2),
    "a.csv.bz2": lambda: PACKERS["bz2"](CSV * 2),
    "a.csv.xz": lambda: PACKERS["xz"](CSV * 2),
    "a.zip": lambda: zipped(MEMBERS),
    "a.tgz": lambda: PACKERS["gz"](tarred(MEMBERS)),
}
OTHERS = {
    "a.csv.zst": lambda: PACKERS["zst"](b"id,v\n" + b"1,a\n" * 20),
    "a.tar": lambda: tarred(MEMBERS)[:3072],
    "a.avro": lambda: avro(EVENT, EVENTS),
    "deflate.avro": lambda: avro(EVENT, EVENTS, codec="deflate", sync_interval=1),
    "a.xls": lambda: xls(Data=TABLE),
}
WORKBOOKS = {"a.xlsx": lambda: workbook(Data=TABLE), "a.ods": lambda: ods(Data=TABLE)}


def tries(name):
    """These formats take a process each."""
    return randoms(1 if name.endswith((".xls", ".ods")) else 4)


@pytest.mark.parametrize("name", CHECKSUMMED)
def test_damaged_archive_gives_all_its_rows_or_is_refused(read, name):
    sample = CHECKSUMMED[name]()
    whole = read(sample, name)
    assert whole.height >= 4
    for rng in tries(name):
        content = sample[:10] + mutated(rng, sample[10:], BYTES)
        found = read(content, name, block=rng.choice([16, 1 << 20]))
        assert found is None or found.equals(whole), content


@pytest.mark.parametrize("name", OTHERS)
def test_damaged_file_gives_rows_of_the_declared_types_or_is_refused(read, name):
    sample = OTHERS[name]()
    assert read(sample, name, schema=SCHEMA)["id"][0] == 1
    for rng in tries(name):
        # Most damage keeps the length, or nothing past it would be reached.
        content = bytearray(mutated(rng, sample, BYTES) if rng.random() < 0.3 else sample)
        for at in rng.choices(range(len(content)), k=2) if content else ():
            content[at] = rng.choice([*b"\0\1\xff19", content[at] ^ 1])
        found = read(bytes(content), name, schema=SCHEMA)
        if found is not None and found.height:
            assert found.select(*SCHEMA).schema == SCHEMA, content


@pytest.mark.parametrize("name", WORKBOOKS)
def test_workbook_with_damaged_xml_gives_rows_of_the_declared_types_or_is_refused(read, name):
    parts = unzipped(sample := WORKBOOKS[name]())
    assert read(sample, name, schema=SCHEMA)["day"][0] == date(2026, 3, 25)
    read_parts = [it for it in parts if not it.startswith(("docProps", "xl/theme", "[", "M", "m"))]
    for rng in tries(name):
        # Damage to a value leaves the XML well formed, and so reaches further.
        part = rng.choice(read_parts)
        mark = rng.choice([b'"', b"<v>", b"<"])
        pieces = parts[part].split(mark)
        at = rng.randrange(len(pieces))
        pieces[at] = mutated(rng, pieces[at][:6], MARKUP) + pieces[at][6:]
        found = read(zipped(parts | {part: mark.join(pieces)}), name, schema=SCHEMA)
        if found is not None and found.height:
            assert found.select(*SCHEMA).schema == SCHEMA, pieces
