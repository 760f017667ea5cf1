import gzip
import io
import json
import zipfile

import pytest

from lakehouse_assets.ingest.schema import limits

WIDE = [f"c{n}" for n in range(limits.COLUMNS + 1)]
LONG = "x" * 300_000


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("x.csv", f"a,b\n1,{LONG}", "line 2: the record is longer than the limit"),
        ("x.csv", 'a,b\n1,"' + "x\n" * 200_000, "line 2: the record is longer than the limit"),
        ("x.json", f'{{}}\n{{"a": "{LONG}"}}', "line 2: the record is longer than the limit"),
        ("x.csv", ",".join(WIDE), "line 1: there are more columns than the limit"),
        ("x.json", json.dumps(dict.fromkeys(WIDE, 1)), "more columns than the limit"),
        ("x.json", '{"a":' * 102 + "1" + "}" * 102, "nested deeper than the limit"),
        ("x.json", '{"a":' * 9999 + "1" + "}" * 9999, "nested deeper than the limit"),
        ("x.csv.gz", gzip.compress(b"a\n" + b"\n" * 2_000_000, mtime=0), "expands past the limit"),
    ],
    ids=lambda it: str(it)[:20],
)
def test_file_past_a_limit_is_refused(refusal, monkeypatch, name, content, said):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr(limits, "RECORD_BYTES", 1 << 18)
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 1 << 20)
    assert said in refusal(content, name=name)


def test_workbook_is_refused_before_it_is_expanded(refusal, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 1 << 20)
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    assert "expands past the limit" in refusal(out.getvalue(), name="x.xlsx")


def test_repetitive_gzip_within_the_limit_is_read_whole(read, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 4 << 20)
    row = b"x" * 999 + b"\n"
    chunks = read(gzip.compress(b"a\n" + row * 20_000), "x.csv.gz")
    assert sum(chunk.height for chunk in chunks) == 20_000


def test_long_field_is_read(read):
    assert read(f'a,b\n1,"{LONG}\n{LONG}"\n')[0]["b"].to_list() == [f"{LONG}\n{LONG}"]


def test_chunks_are_bounded(read):
    chunks = read("a\n" + "1\n" * 2_500_000)
    assert max(chunk.height for chunk in chunks) <= 1_000_000
    assert chunks[-1]["_row"][-1] == 2_500_000
