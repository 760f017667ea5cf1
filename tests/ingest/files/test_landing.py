import os

import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.files.landing import digest, find_files, is_unchanged
from lakehouse_assets.ingest.names.patterns import split_pattern, takes_path
from lakehouse_assets.refresh.bronze.files.source import Files

DATA = ["a.csv", "in/2026/c.csv", "in/b.csv", "in/b.json"]
IGNORED = [
    *("in/.b.csv", "in/~$b.csv", "in/b.csv.tmp", "in/b.csv.crdownload", "in/b.csv~", "in/_SUCCESS"),
    *("in/.~lock.b.csv#", "in/Thumbs.db", "in/_temporary/0/d.csv", "in/.sync/e.csv"),
]


@pytest.fixture
def landing(tmp_path):
    folder = tmp_path / "land[ing]*"
    for name in DATA + IGNORED:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("a\n1\n")
    return folder


def names(pattern, landing):
    return [file.name for file in find_files(Files(pattern), str(landing), None)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("./in/*", ["in/b.csv", "in/b.json"]),
        ("**/*.csv", DATA[:3]),
        ("**/**/*.csv", DATA[:3]),
        ("in/**", DATA[1:]),
        ("in/", DATA[1:]),
        ("*/20[0-9]?/c.csv", ["in/2026/c.csv"]),
        ("in/*.tmp", ["in/b.csv.tmp"]),
        ("missing/*.csv", []),
    ],
)
def test_pattern_takes_the_same_files_on_disk_and_among_keys(landing, pattern, expected):
    assert names(pattern, landing) == expected
    fixed, wild = split_pattern(pattern)
    keys = sorted(DATA + IGNORED)
    assert [key for key in keys if takes_path(fixed + wild, key.split("/"))] == expected


def test_plain_path_names_a_file_or_a_folder(landing):
    assert names("in/b.csv", landing) == ["in/b.csv"]
    assert names("in", landing) == DATA[1:]
    assert names("none.csv", landing) == names("*", landing / "none") == []


def test_absolute_pattern_gives_full_names(tmp_path):
    (tmp_path / "a.csv").touch()
    for pattern in (tmp_path / "*.csv", tmp_path.as_uri() + "/*.csv"):
        assert names(pattern, "elsewhere") == [(tmp_path / "a.csv").as_posix()]


def test_links_neither_loop_nor_break_the_listing(landing):
    (landing / "in" / "up").symlink_to(landing)
    (landing / "gone.csv").symlink_to(landing / "nowhere")
    assert names("**/*.csv", landing) == DATA[:3]


def test_rewrite_that_keeps_size_and_time_is_noticed(landing):
    [file] = find_files(Files("a.csv"), str(landing), None)
    path, before = landing / "a.csv", digest(file)
    status = path.stat()
    assert is_unchanged(file)
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("a\n2\n")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not is_unchanged(file)
    assert digest(file) != before
    path.unlink()
    assert not is_unchanged(file)


@pytest.mark.parametrize("pattern", ["a.csv", "*.csv"])
def test_file_with_a_time_beyond_64_bits_is_loaded_once(landing, tmp_path, pattern):
    os.utime(landing / "a.csv", (11e9, 11e9))
    lake, raw = lh.Lakehouse(tmp_path / "lake", landing), lh.bronze("raw", lh.Files(pattern))
    reports = [lake.refresh(raw)[raw.name] for _ in range(2)]
    assert [(it.mode, it.rows) for it in reports] == [("incremental", 1), ("skip", 1)]


def test_unknown_ending_asks_for_the_format(load, refusal):
    assert "format=" in refusal("a\n1\n", name="x.dat")
    assert load("a\n1\n", name="x.dat", format="csv").rows() == [("1",)]
