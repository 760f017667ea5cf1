import signal

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.files.landing import find_files
from lakehouse_assets.ingest.files.read import read_file
from lakehouse_assets.ingest.formats.csv import reader as csv_reader
from lakehouse_assets.ingest.formats.json import reader as json_reader
from lakehouse_assets.ingest.schema import limits
from tests.fuzz.fuzzing import ROUNDS


@pytest.fixture(autouse=True)
def no_hang():
    """A hundred times what a test needs, so that a hang fails and shows where it is."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It hangs."))
    signal.alarm(20 * ROUNDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Give a file's rows, or None if it is refused.

    This goes below `refresh`, which would turn any exception into one of ours.
    """

    def read(content, name="data.csv", block=1 << 20, **options):
        monkeypatch.setattr(limits, "BLOCK_BYTES", block)
        monkeypatch.setattr(json_reader, "_WORTH_A_PATTERN", 1 if block < 1000 else block)
        monkeypatch.setattr(csv_reader, "_SAMPLE_BYTES", max(block, 64))
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = lh.Files(name, **options)
        [file] = find_files(source, str(tmp_path), None)
        try:
            chunks = list(read_file(source, file, {}))
        except BadFileError as error:
            refusal = str(error)
        else:
            return pl.concat(chunks, how="diagonal") if chunks else pl.DataFrame()
        assert refusal.startswith(f"{name}: ")
        return None

    return read
