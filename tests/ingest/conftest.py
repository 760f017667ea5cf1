import itertools

import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.files.landing import find_files
from lakehouse_assets.ingest.files.read import read_file
from lakehouse_assets.ingest.schema import limits


@pytest.fixture
def land(tmp_path):
    """Deliver files into a new folder, and give its pattern."""
    numbers = itertools.count()

    def land(contents, name):
        folder = tmp_path / "landing" / f"t{next(numbers)}"
        folder.mkdir(parents=True)
        for at, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (folder / f"{at:04}-{name}").write_bytes(data)
        return f"{folder.name}/*"

    return land


@pytest.fixture
def read(land, tmp_path):
    """Give one file's chunks with no table, for tests that read hundreds of files."""

    def read(content, name="data.csv", **options):
        source = lh.Files(land([content], name), **options)
        [file] = find_files(source, str(tmp_path / "landing"), None)
        return list(read_file(source, file, {}))

    return read


@pytest.fixture
def load(land, lake):
    """Load files into a new bronze table. Gives its data, and `_rescued` if that has any."""

    def load(*contents, name="data.csv", **options):
        pattern = land(contents, name)
        table = lh.bronze(pattern.partition("/")[0], lh.Files(pattern, **options))
        lake.refresh(table)
        rows = lake.table(table.name).scan().sort("_delivery", "_row").collect()
        rows = rows.drop("_file", "_delivery", "_row", "_ingested_at")
        return rows if rows["_rescued"].count() else rows.drop("_rescued")

    return load


@pytest.fixture
def refusal(load):
    """Give the message with which a load fails."""

    def refusal(*contents, **options):
        with pytest.raises(lh.RefreshError) as caught:
            load(*contents, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def small_blocks(monkeypatch):
    """Put block boundaries all through small files."""
    monkeypatch.setattr(limits, "BLOCK_BYTES", 64)
    monkeypatch.setattr("lakehouse_assets.ingest.formats.csv.reader._SAMPLE_BYTES", 64)
    monkeypatch.setattr("lakehouse_assets.ingest.formats.json.reader._WORTH_A_PATTERN", 1)
