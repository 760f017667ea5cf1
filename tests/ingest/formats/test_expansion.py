"""Small files that would fill the memory, read in a process that has little of it."""

import gzip
import json
import lzma
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

from tests.ingest.formats.samples import (
    PACKERS,
    avro,
    avro_block,
    encoded,
    ods,
    ods_cell,
    ods_row,
    record,
    unzipped,
    xls,
    zipped,
)
from tests.ingest.formats.test_xlsx import CLEAN, edited

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap."),
]

READ_ALL = """
import json, re, resource, sys
from pathlib import Path
import lakehouse_assets as lh
from lakehouse_assets.ingest.files.read import read_file
from lakehouse_assets.ingest.files.landing import find_files

def outcome(source, file):
    try:
        return f"{sum(rows.height for rows in read_file(source, file, {}))} rows"
    except lh.LakehouseError as error:
        return str(error)

source = lh.Files("*")
files = find_files(source, sys.argv[1], None)
outcome(source, files[0])  # Starts the threads, whose stacks count.
used = int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (640 << 20),) * 2)
print(json.dumps({file.name: outcome(source, file) for file in files}))
"""
LINES = b"1\n" * (8 << 20)
EXPANDS, WINDOW, BLOCK = "expands past the limit", "window is larger", "block is larger"
CORRUPT = "cut short or corrupt"


def deflated(times):
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(LINES) + packer.flush(zlib.Z_FULL_FLUSH)) * times + packer.flush()


def overlapping(times):
    whole = zipped({"a.csv": LINES})
    start, end = whole.index(b"PK\1\2"), whole.index(b"PK\5\6")
    directory = whole[start:end] * times
    last = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, times, times, len(directory), start, 0)
    return whole[:start] + directory + last


def understated(parts, name):
    """The last member claims 100 bytes, and expands to 1 GiB."""
    whole = bytearray(zipped(parts | {name: deflated(64)}, zipfile.ZIP_STORED))
    at = whole.rindex(b"PK\1\2")
    whole[at + 10], whole[at + 24 : at + 28] = zipfile.ZIP_DEFLATED, struct.pack("<I", 100)
    return bytes(whole)


def xz_with_a_4_gib_dictionary():
    whole = bytearray(lzma.compress(b"a\n1\n"))
    whole[16] = 40
    whole[20:24] = struct.pack("<I", zlib.crc32(whole[12:20]))
    return bytes(whole)


def xls_whose_sectors_loop():
    """The workbook is declared a short stream, and the table of those points back to itself."""
    whole = bytearray(xls(Data=[["a"]]))
    root = whole.index("Root Entry".encode("utf-16-le"))
    whole[root + 244 : root + 252] = struct.pack("<ii", 0, 512)
    whole[60:68] = struct.pack("<ii", 7, 1)
    return bytes(whole)


def bombs():
    packed = {ending: pack(LINES) for ending, pack in PACKERS.items()}
    ids, nulls = record(id="long"), record(a={"type": "array", "items": "null"})
    far = b"".join(b'<row r="%d"><c r="NAA%d"><v>1</v></c></row>' % (n, n) for n in range(9, 5_000))
    wide = ods_cell('table:number-columns-repeated="999" office:value-type="string"', "x")
    spaces = ods_cell('office:value-type="string"', '<text:s text:c="4000000000"/>')
    parts = unzipped(CLEAN)
    styleless = {name: it for name, it in parts.items() if name != "xl/styles.xml"}
    stringless = {name: it for name, it in parts.items() if name != "xl/sharedStrings.xml"}
    doubling = "int"
    for n in range(40):
        doubling = record(f"r{n}", a=doubling, b=f"r{n - 1}" if n else "int")
    header = encoded({"type": "map", "values": "string"}, {"avro.schema": json.dumps(doubling)})
    return {f"lines.csv.{ending}": (it * 128, EXPANDS) for ending, it in packed.items()} | {
        "0.csv": (b"a\n1\n", "1 rows"),
        "dictionary.csv.xz": (xz_with_a_4_gib_dictionary(), WINDOW),
        "window.csv.zst": (b"\x28\xb5\x2f\xfd\x00\xa8\x21\0\0a\n1\n", WINDOW),
        "overlapping.zip": (overlapping(1000), EXPANDS),
        "doubled.zip": (overlapping(2), CORRUPT),
        "nested.zip": (zipped({"a.csv.gz": packed["gz"] * 64}), EXPANDS),
        "understated.zip": (understated({}, "a.csv"), CORRUPT),
        "zeros.tar.gz": (gzip.compress(bytes(16 << 20)) * 128, EXPANDS),
        "deflate.avro": (avro_block(ids, 1, deflated(64), "deflate"), BLOCK),
        "zstd.avro": (avro_block(ids, 1, packed["zst"] * 128, "zstandard"), BLOCK),
        "snappy.avro": (avro_block(ids, 1, b"\xff\xff\xff\xff\x0f1234", "snappy"), BLOCK),
        "blocks.avro": (
            (one := avro_block(ids, len(LINES), packed["zst"], "zstandard"))
            + one[one.index(b"M" * 16) + 16 :] * 128,
            EXPANDS,
        ),
        "length.avro": (avro(ids, []) + b"\2" + encoded("long", 1 << 40), BLOCK),
        "string.avro": (avro_block(record(a="string"), 1, encoded("long", 1 << 40)), CORRUPT),
        "nulls.avro": (avro_block(nulls, 1, encoded("long", 1 << 60) + b"\0"), CORRUPT),
        "count.avro": (avro_block(record(a="null"), 1 << 60, b""), CORRUPT),
        "doubling.avro": (b"Obj\1" + header + bytes(16), "more columns than the limit"),
        "styles.xlsx": (understated(styleless, "xl/styles.xml"), CORRUPT),
        "strings.xlsx": (understated(stringless, "xl/sharedStrings.xml"), CORRUPT),
        "sparse.xlsx": (edited(CLEAN, b"</sheetData>", far + b"</sheetData>"), EXPANDS),
        "repeated.ods": (ods(Data=[ods_row([wide], repeats=1_000_000)]), EXPANDS),
        "sparse.ods": (ods(Data=[["a"], ods_row([None], repeats=10**9), ["b"]]), EXPANDS),
        "spaces.ods": (ods(Data=[[spaces]]), EXPANDS),
        "loop.xls": (xls_whose_sectors_loop(), CORRUPT),
    }


def test_each_is_refused_under_a_cap_on_memory(tmp_path):
    cases = bombs()
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    child = subprocess.run(
        [sys.executable, "-c", READ_ALL, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert child.returncode == 0, child.stderr
    said = json.loads(child.stdout)
    assert {name: said[name] for name, (_, it) in cases.items() if it not in said[name]} == {}
