"""Folders of ours in the temporary folder. They hold rows, so an erasure must find them."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

Purpose = Literal["sql", "log"]


@contextmanager
def scratch_folder(purpose: Purpose) -> Iterator[str]:
    """It is locked while in use, which tells it from one that a killed process left."""
    prefix = f"lakehouse-{purpose}-"
    made = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
    with made as folder, _locked(Path(folder), wait=True):
        yield folder


def remove_abandoned() -> None:
    for folder in (it for purpose in get_args(Purpose) for it in own_folders(purpose)):
        # An empty one may be about to be locked.
        with suppress(BlockingIOError, FileNotFoundError), _locked(folder, wait=False):
            if any(folder.iterdir()):
                shutil.rmtree(folder)


def own_folders(purpose: str) -> list[Path]:
    """Other users' folders are closed to us, and a link is none of ours."""
    found = Path(tempfile.gettempdir()).glob(f"lakehouse-{purpose}-*")
    return [it for it in found if it.is_dir() and not it.is_symlink() and os.access(it, os.W_OK)]


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":  # It refuses to delete files that are in use.
        with suppress(*([] if wait else [PermissionError])):
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
