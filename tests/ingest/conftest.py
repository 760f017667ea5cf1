import itertools

import polars as pl
import pytest

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest import limits
from lakehouse_assets.ingest.files import read_file
from lakehouse_assets.ingest.landing import find_files
from lakehouse_assets.model.sources import Files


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
        source = Files(land([content], name), **options)
        [file] = find_files(source, str(tmp_path / "landing"), None)
        return list(read_file(source, file, {}))

    return read


@pytest.fixture
def load(land, tmp_path):
    def load(*contents, name="data.csv", **options):
        source = Files(land(contents, name), **options)
        frames, known = [], {}
        for file in find_files(source, str(tmp_path / "landing"), None):
            for frame in read_file(source, file, known):
                frames.append(frame)
                known = known | dict(frame.drop("_row", "_rescued").schema)
        frame = pl.concat(frames, how="diagonal").drop("_row")
        return frame if frame["_rescued"].count() else frame.drop("_rescued")

    return load


@pytest.fixture
def refusal(load):
    def refusal(*contents, **options):
        with pytest.raises(BadFileError) as caught:
            load(*contents, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def small_blocks(monkeypatch):
    """Put block boundaries all through small files."""
    monkeypatch.setattr(limits, "BLOCK_BYTES", 64)
    monkeypatch.setattr("lakehouse_assets.ingest.csv_file._SAMPLE_BYTES", 64)
    monkeypatch.setattr("lakehouse_assets.ingest.json_file._WORTH_A_PATTERN", 1)
