"""The sheets of an xls or ods workbook, read in a process of their own.

Their libraries hold a workbook whole. On a damaged one they can loop, panic or abort, so
`sheet_worker.py` runs them under caps on memory and time.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.archives import open_zip
from lakehouse_assets.ingest.formats.libraries import corrupt, parsing, require
from lakehouse_assets.ingest.formats.workbooks.sheets import Rows, Sheet
from lakehouse_assets.ingest.schema import limits

_LIBRARIES = {"xls": "xlrd", "ods": "python_calamine"}
_WORKER = Path(__file__).with_name("sheet_worker.py")


@contextmanager
def isolated_sheets(
    kind: str, stream: IO[bytes], expansion: limits.Expansion
) -> Iterator[list[Sheet]]:
    require(_LIBRARIES[kind], kind)
    if kind == "ods":
        with parsing(kind, "the workbook"):
            open_zip(stream, expansion)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"workbook.{kind}")
        stream.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        found = _run_worker(kind, path, expansion)
        yield [
            Sheet(title, is_visible, partial(_rows, Path(folder, str(number))))
            for number, (title, is_visible) in enumerate(found)
        ]


def _run_worker(kind: str, path: Path, expansion: limits.Expansion) -> list[tuple[str, bool]]:
    size = path.stat().st_size
    memory, seconds = limits.WORKBOOK_BYTES + limits.EXPANSION * size, 30 + size // 20_000
    worker = subprocess.run(
        [sys.executable, "-P", _WORKER, path, *map(str, (expansion.limit, memory, seconds))],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    match ("stopped", None) if worker.returncode else pickle.loads(worker.stdout):
        case "sheets", sheets:
            return list(sheets)
        case "expands", expanded:
            expansion.add(expanded)
        case "password", _:
            raise BadFileError("the workbook has a password. Deliver it without one.")
        case "corrupt", cause:
            raise corrupt(kind, cause, "the workbook")
    raise BadFileError(
        f"the {kind} reader stopped: the workbook is corrupt, or needs more than the limit of "
        f"{memory >> 20:,} MiB of memory or {seconds:,} seconds. Deliver it again, or as xlsx."
    )


def _rows(path: Path) -> Rows:
    with path.open("rb") as rows:
        while rows.peek(1):
            yield pickle.load(rows)
