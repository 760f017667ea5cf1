"""Our temporary folders. They hold rows, so an erasure must find them."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

Purpose = Literal["sql", "log", "play"]


@contextmanager
def scratch_folder(purpose: Purpose) -> Iterator[str]:
    """A temporary folder. It is locked while in use, unlike one that a killed process left."""
    prefix = f"lakehouse-{purpose}-"
    made = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
    with made as folder, locked(Path(folder)):
        yield folder


def remove_abandoned() -> None:
    """Delete the scratch folders that killed processes left."""
    for folder in (it for purpose in get_args(Purpose) for it in own_folders(purpose)):
        # An empty one may be about to be locked.
        with suppress(BlockingIOError, FileNotFoundError), locked(folder, wait=False):
            if any(folder.iterdir()):
                shutil.rmtree(folder)


def own_folders(purpose: str) -> list[Path]:
    """The scratch folders for a purpose, without symbolic links and other users' folders."""
    found = Path(tempfile.gettempdir()).glob(f"lakehouse-{purpose}-*")
    return [it for it in found if it.is_dir() and not it.is_symlink() and os.access(it, os.W_OK)]


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Lock a folder against other processes. Without `wait`, raises `BlockingIOError` if taken."""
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
