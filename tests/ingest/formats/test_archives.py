import gzip
import io
import struct
import tarfile
import zipfile
from datetime import date

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema import limits
from tests.ingest.formats.samples import PACKERS, tarred, zipped
from tests.ingest.formats.test_xlsx import workbook

FIRST, SECOND = b"id,v\n1,a\n2,b\n", b"3,c\n4,d\n"
ARCHIVERS = {"zip": zipped, "tar": tarred, "tgz": lambda it: gzip.compress(tarred(it))}


def values(chunks):
    return pl.concat(chunks)["v"].to_list()


@pytest.mark.parametrize("ending", PACKERS)
def test_every_stream_of_a_file_is_read(read, ending):
    pack = PACKERS[ending]
    content = pack(FIRST[:3]) + pack(b"") + pack(FIRST[3:]) + bytes(4) + pack(SECOND)
    assert values(read(content, f"x.csv.{ending}")) == [*"abcd"]


@pytest.mark.parametrize("ending", PACKERS)
def test_cut_inside_any_stream_is_an_error(read, ending):
    first, second = map(PACKERS[ending], (FIRST, SECOND))
    whole = first + second
    for size in {*range(5, len(whole), 3), len(first) + 1, len(whole) - 1} - {len(first)}:
        with pytest.raises(BadFileError, match="cut short or corrupt"):
            read(whole[:size], f"x.csv.{ending}")


@pytest.mark.parametrize("ending", PACKERS)
def test_damaged_later_stream_is_not_the_end_of_the_file(read, ending):
    first, second = map(PACKERS[ending], (FIRST, SECOND))
    with pytest.raises(BadFileError, match="cut short or corrupt"):
        read(first + b"?" + second[1:], f"x.csv.{ending}")


def test_member_with_the_name_of_its_archive_loads_as_pandas_writes_it(read):
    content = gzip.compress(tarred({"x.csv.tar.gz": FIRST}))
    assert values(read(content, "x.csv.tar.gz")) == ["a", "b"]


def test_skippable_zstd_frames_are_passed_over(read):
    skipped = struct.pack("<II", 0x184D2A50, 3) + b"abc"
    content = skipped + PACKERS["zst"](FIRST) + skipped + PACKERS["zst"](SECOND)
    assert values(read(content, "x.csv.zst")) == [*"abcd"]


def test_parquet_may_be_compressed_or_zipped(read):
    pl.DataFrame({"v": [7]}).write_parquet(out := io.BytesIO())
    assert values(read(PACKERS["xz"](out.getvalue()), "x.parquet.xz")) == [7]
    assert values(read(zipped({"day=1/x.parquet": out.getvalue()}), "x.zip")) == [7]


@pytest.mark.parametrize("ending", ARCHIVERS)
def test_members_load_in_natural_order_as_one_file(land, lake, ending):
    members = {
        "out/part_10.csv": b"ID;V\n3;c\n",
        "__MACOSX/out/._part_9.csv": b"\0\5\26\7",
        "out/.DS_Store": b"\0",
        "out/_SUCCESS": b"",
        "README.txt": b"Made on Monday",
        "out/part_9.csv.gz": gzip.compress(FIRST),
        "out/part_11.csv": b"",
    }
    raw = lh.bronze("raw", lh.Files(land([ARCHIVERS[ending](members)], f"x.{ending}")))
    lake.refresh(raw)
    rows = lake.table("bronze.raw").scan().sort("_row").collect()
    assert rows.select("_row", "id", "v").rows() == [(1, "1", "a"), (2, "2", "b"), (3, "3", "c")]
    assert set(rows["_file"]) == {f"t0/0000-x.{ending}"}


def test_member_with_no_ending_takes_the_archives(read):
    assert values(read(zipped({"-": FIRST}), "x.csv.zip")) == [*"ab"]


def test_zipped_workbook_is_read(read):
    content = zipped({"x.xlsx": workbook(Data=[["id", "v"], [1, "a"]])})
    assert values(read(content, "x.zip")) == values(read(content, "x.zip", format="xlsx")) == ["a"]


def test_zip_written_to_a_pipe_is_read(read):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(out := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "1.csv", "2.csv":
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(FIRST)
    assert values(read(out.getvalue(), "x.zip")) == [*"abab"]


def test_each_member_settles_its_own_dates(read):
    content = zipped({"1.csv": "v\n25/03/2026\n01/02/2026\n", "2.csv": "v\n01/02/2026\n03/25/2026"})
    days = values(read(content, "x.zip", schema={"v": pl.Date}))
    assert days == [date(2026, 3, 25), date(2026, 2, 1), date(2026, 1, 2), date(2026, 3, 25)]


def test_members_whose_names_and_times_disagree_need_an_order(read):
    members = {"jan.csv": "id,v\n1,old\n", "feb.csv": "id,v\n1,new\n"}
    content = zipped(members, years={"jan.csv": 2025})
    with pytest.raises(BadFileError, match='order="name" or order="modified"'):
        read(content, "x.zip")
    assert values(read(content, "x.zip", order="modified")) == ["old", "new"]
    assert values(read(content, "x.zip", order="name")) == ["new", "old"]


def in_directory(content, offset, new):
    at = content.index(b"PK\1\2") + offset
    return content[:at] + new + content[at + len(new) :]


TWO = zipped({"1.csv": FIRST, "2.csv": FIRST}, zipfile.ZIP_STORED)
TAR = tarred({"1.csv": FIRST, "2.csv": FIRST})
LINK = tarfile.TarInfo("1.csv")
LINK.type, LINK.linkname = tarfile.SYMTYPE, "2.csv"
REFUSED = {
    "kinds": ("zip", zipped({"a.csv": FIRST, "b.json": "{}"}), '"a.csv" and "b.json" are of diff'),
    "no format": ("zip", zipped({"a.pdf": "x"}), 'member "a.pdf": its name does not tell'),
    "all hidden": ("zip", zipped({"_a.csv": FIRST}), "only hidden"),
    "nested": ("zip", zipped({"in.zip": TWO}), 'member "in.zip": it is an archive too'),
    "bad member": ("zip", zipped({"a.json": "{"}), 'member "a.json": line 1'),
    "password": ("zip", in_directory(TWO, 8, b"\1"), 'member "1.csv" has a password'),
    "method": ("zip", zipped({"a.csv": FIRST}, zipfile.ZIP_BZIP2), "zip method 12"),
    "same name": ("zip", TWO.replace(b"2.csv", b"1.csv"), 'two members named "1.csv"'),
    "cut": ("zip", TWO[:-30], "cut short or corrupt"),
    "changed": ("zip", TWO.replace(b"2,b", b"2,x"), "cut short or corrupt"),
    "joined": ("zip", TWO + TWO, "cut short or corrupt"),
    "member lost in a comment": ("zip", in_directory(TWO, 32, b"\x33"), "cut short or corrupt"),
    "member hidden by damage": ("zip", in_directory(TWO, 46, b"."), "cut short or corrupt"),
    "tar cut between members": ("tar", TAR[:1024], "cut short or corrupt"),
    "tar with a bad header": ("tar", TAR.replace(b"2.csv", b"3.csv"), "cut short or corrupt"),
    "link": ("tar", LINK.tobuf() + bytes(1024), "it is a link"),
    "twice": ("csv.gz", gzip.compress(gzip.compress(FIRST)), "compressed twice"),
    "7z": ("csv", b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_archive_that_cannot_be_read_whole_is_refused(read, case):
    ending, content, said = REFUSED[case]
    with pytest.raises(BadFileError, match=said):
        read(content, f"x.{ending}")


def test_layers_of_an_archive_share_one_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 1 << 20)
    member = gzip.compress(b"v\n" + b"\n" * 400_000)
    with pytest.raises(BadFileError, match="expands past the limit"):
        read(zipped({f"{n}.csv.gz": member for n in range(3)}), "x.zip")


def test_too_many_members_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MEMBERS", 1)
    for name, content in ("x.zip", TWO), ("x.tar", TAR):
        with pytest.raises(BadFileError, match="more members than the limit"):
            read(content, name)


@pytest.mark.parametrize("name", ["app.csv.1", "app.csv.2.gz", "app.csv-20260301"])
def test_rotated_log_tells_its_format(read, name):
    assert values(read(FIRST, name)) == [*"ab"]
