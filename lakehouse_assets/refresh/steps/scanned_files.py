"""Detecting changes to the local files that a function scans itself, as with `pl.scan_csv`."""

import hashlib
import os
from glob import iglob
from pathlib import Path

_HASHED_BYTES = 4 << 20


def stamps(pattern: str) -> list[tuple[str, object]]:
    """Each file of a path, folder or glob, with a value that changes whenever its content does."""
    # Path.glob takes no absolute pattern.
    matches = iglob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
    paths = {Path(each) for each in (pattern, *matches)}
    for top in list(paths):
        for folder, _, names in os.walk(top, followlinks=True):
            paths.update(Path(folder, name) for name in names)
    found = {path: path.stat() for path in sorted(paths) if path.is_file()}
    if sum(each.st_size for each in found.values()) <= _HASHED_BYTES:
        # By content, so that a new checkout or image with the same files rebuilds nothing.
        return [(str(path), hashlib.sha256(path.read_bytes()).digest()) for path in found]
    # A copy can keep the old modification time, but not the time of the last status change.
    return [(str(path), (it.st_size, it.st_mtime_ns, it.st_ctime_ns)) for path, it in found.items()]
