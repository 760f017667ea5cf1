"""Holding back the landed files that are still being written, for those who poll a disk.

An object in a bucket appears whole, so it never waits.
"""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from time import monotonic, time
from typing import NamedTuple

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.formats.compression import ENDINGS
from lakehouse_assets.ingest.formats.detection import ending_of
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.refresh.bronze.files.growth import ends_a_line
from lakehouse_assets.refresh.bronze.files.recognition import Arrival

_CLOSED_SECONDS, _UNKNOWN_SECONDS, _CUT_SECONDS = 0.1, 1.0, 5.0
"""How long a file must stay the same: once closed, if that is unknown, and if it looks cut."""
_PATIENCE_SECONDS = 10.0
"""After this, a log gives its whole lines, and later files pass one that is still written."""
_TOGETHER_SECONDS = 3.0
"""How long whole files wait for others that are landing, since a batch is ordered by name."""
_OLD_SECONDS = 60
_LINE_FORMATS = ("csv", "tsv", "psv", "tab", "txt", "dms", "jsonl", "ndjson", "log", "debezium")
_NETWORK_DISKS = ("nfs", "cifs", "smb")

_in_force: ContextVar["Settling | None"] = ContextVar("settling", default=None)


class _Sighting(NamedTuple):
    stamp: str
    first: float
    changed: float


class Wait(NamedTuple):
    """A file that is held back."""

    name: str
    since: float
    """When it was first seen, on the monotonic clock."""

    @property
    def is_overdue(self) -> bool:
        return monotonic() - self.since >= _PATIENCE_SECONDS


class Settling:
    """Remembers how the new files of some tables looked at the earlier polls.

    Unless it `is_strict`, it holds back only a file that is open for writing, and not for long.
    """

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._seen: dict[str, dict[tuple[str, int | None], _Sighting]] = {}
        self.waits: dict[str, list[Wait]] = {}
        """By table, as of its last poll."""

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, steps pass over the files that have not settled."""
        token = _in_force.set(self)
        try:
            yield
        finally:
            _in_force.reset(token)

    def ready(self, table: str, source: FileOptions, arrivals: Sequence[Arrival]) -> list[Arrival]:
        now, earlier = monotonic(), self._seen.get(table, {})
        seen, ready, waits, keeps_order = {}, [], [], False
        for arrival in arrivals:
            file = arrival.file
            # Each growth of a file waits anew.
            key = file.name, arrival.base.size if arrival.base else None
            sighting = earlier.get(key, _Sighting(file.stamp, now, now))
            if sighting.stamp != file.stamp:
                sighting = _Sighting(file.stamp, sighting.first, now)
            seen[key], wait = sighting, Wait(file.name, sighting.first)
            if not self._has_settled(source, arrival, now - sighting.changed, wait):
                waits.append(wait)
                keeps_order |= not wait.is_overdue
            elif not keeps_order or wait.is_overdue:  # Earlier names may never stop landing.
                ready.append(arrival)
        self._seen[table], self.waits[table] = seen, waits
        waited = now - min((it.first for it in seen.values()), default=now)
        return [] if keeps_order and self._is_strict and waited < _TOGETHER_SECONDS else ready

    def _has_settled(self, source: FileOptions, arrival: Arrival, quiet: float, wait: Wait) -> bool:
        file = arrival.file
        if file.bucket:
            return True
        is_open = _is_open_for_writing(file.path)
        if not self._is_strict:
            return not is_open or wait.is_overdue
        _, modified, changed = map(int, file.stamp.split(":"))
        if not is_open and time() - max(modified, changed) / 1e9 > _OLD_SECONDS:
            return True
        # A rename, or a copy that keeps times, comes after the last write.
        if not is_open and changed > modified:
            return quiet >= _CLOSED_SECONDS
        is_packed = PurePosixPath(file.name.lower()).suffix in ENDINGS
        has_lines = not is_packed and (source.format or ending_of(file.name)[1:]) in _LINE_FORMATS
        try:
            looks_cut = not file.size or (has_lines and not ends_a_line(file))
        except StorageError:
            return True  # The load says why.
        if has_lines and not looks_cut and wait.is_overdue:
            return True
        needed = _UNKNOWN_SECONDS if is_open is None else _CLOSED_SECONDS
        return not is_open and quiet >= (_CUT_SECONDS if looks_cut else needed)


def settled(table: str, source: FileOptions, arrivals: list[Arrival]) -> list[Arrival]:
    """Those that may be loaded now. Outside `Settling.applied`, that is all."""
    settling = _in_force.get()
    return settling.ready(table, source, arrivals) if settling else arrivals


def _is_open_for_writing(path: str) -> bool | None:
    """Linux refuses a read lease on such a file. None where only its owner may ask, or nobody."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            # A writer that comes before the file is closed signals us, and SIGIO would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return None if _is_on_network(os.fstat(file.fileno()).st_dev) else True
    except OSError:
        return None
    return False


def _is_on_network(device: int) -> bool:
    """Such a disk also refuses a lease that its server has not granted."""
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    kinds = (it.partition(" - ")[2] for it in mounts if it.split()[2] == number)
    return any(kind.startswith(_NETWORK_DISKS) for kind in kinds)
