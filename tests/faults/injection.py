"""Faults at Python's calls into the operating system. Nothing here knows how the product stores."""

import builtins
import errno
import io
import os
import re
import signal
import stat
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from deltalake import DeltaTable

# Each call, what it does, and which argument is the path that it does that to.
_CALLS = {
    "link": ("link", 1),
    "rename": ("rename", 1),
    "replace": ("rename", 1),
    "unlink": ("delete", 0),
    "remove": ("delete", 0),
    "mkdir": ("mkdir", 0),
    "rmdir": ("rmdir", 0),
    "fsync": ("sync", 0),
    "fdatasync": ("sync", 0),
    "listdir": ("list", 0),
    "scandir": ("list", 0),
    "stat": ("stat", 0),
}
TAKES_SPACE = ("write", "checkpoint", "link", "mkdir")
CHANGES = (*TAKES_SPACE, "rename", "delete", "rmdir")
_RANDOM = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?<!\d)[1-9]\d{9,}")


class Step(NamedTuple):
    """Named by what it does, so that it is the same step however threads interleave."""

    action: str
    path: str
    """With `*` for each random part."""
    repeat: int

    def __str__(self):
        return f"{self.action} {self.path} #{self.repeat}"


class Fault(NamedTuple):
    kind: str
    """`kill`, `error`, `full disk`, `size limit`, or `timed kill`, which comes from outside."""
    when: str = "before"
    """Or `half` way through the step, or `after` it took effect."""
    at: Step | int = 0
    """A number counts the changes, where the steps cannot be known. Bytes, for a size limit."""

    def __str__(self):
        return f"{self.kind} {self.when} {self.at}"


def without_random_parts(path):
    return _RANDOM.sub("*", path)


def _can_go(path, listdir=os.listdir):
    """By calls that are not wrapped."""
    try:
        return not (stat.S_ISDIR(os.lstat(path).st_mode) and listdir(path))
    except OSError:
        return False


class Injector:
    """Records the steps under `folders`, and calls `announce` as the fault strikes."""

    def __init__(self, folders, fault=None, announce=lambda: None):
        self._folders = [f"{folder}/" for folder in folders]
        self._fault, self._announce = fault, announce
        self._lock, self._repeats, self._changes = threading.Lock(), Counter(), 0
        self.steps, self.has_fired = [], False

    @contextmanager
    def active(self):
        opener = self._opener(io.open)
        wrappers = [
            *((os, name, self._call(getattr(os, name), *how)) for name, how in _CALLS.items()),
            (io, "open", opener),
            (builtins, "open", opener),
            (DeltaTable, "create_checkpoint", self._checkpointer(DeltaTable.create_checkpoint)),
        ]
        with ExitStack() as stack:
            for wrapper in wrappers:
                stack.enter_context(patch.object(*wrapper))
            yield self

    def _meet(self, action, path):
        """Gives when the fault is to strike in this step, if it is."""
        path = os.fsdecode(
            Path(f"/proc/self/fd/{path}").readlink() if isinstance(path, int) else path
        )
        folder = next((it for it in self._folders if f"{path}/".startswith(it)), None)
        if folder is None:
            return None
        if action in ("delete", "rmdir") and not _can_go(path):
            action = f"try to {action}"
        name, fault = (action, without_random_parts(path[len(folder) :])), self._fault
        with self._lock:
            self.steps.append(step := Step(*name, self._repeats[name]))
            self._repeats[name] += 1
            number = self._changes if action in CHANGES else None
            self._changes += action in CHANGES
            if self.has_fired:
                return "before" if fault.kind == "full disk" and action in TAKES_SPACE else None
            self.has_fired = fault is not None and fault.at in (step, number)
            return fault.when if self.has_fired else None

    def _strike(self):
        self._announce()
        if self._fault.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self._fault.kind != "timed kill":
            number = errno.ENOSPC if self._fault.kind == "full disk" else errno.EIO
            raise OSError(number, os.strerror(number))

    def _call(self, real, action, place):
        def call(*arguments, **options):
            when = self._meet(action, arguments[place]) if len(arguments) > place else None
            if when in ("before", "half"):
                self._strike()
            try:
                return real(*arguments, **options)
            finally:
                if when == "after":
                    self._strike()

        return call

    def _opener(self, real):
        def opener(file, mode="r", *arguments, **options):
            writes = bool(set(mode) & set("wxa+"))
            when = self._meet("write" if writes else "read", file)
            if when == "before":
                self._strike()
            opened = real(file, mode, *arguments, **options)
            return _Doomed(opened, when, self._strike) if when in ("half", "after") else opened

        return opener

    def _checkpointer(self, real):
        """delta-rs writes `<name>#1` and renames that, out of Python's sight."""

        def create_checkpoint(table):
            log = Path(table.table_uri.removeprefix("file://"), "_delta_log")
            path = log / f"{table.version():020}.checkpoint.parquet"
            when = self._meet("checkpoint", path)
            if when == "before":
                self._strike()
            if when == "half":
                self._tear(real, table, path)
            else:
                real(table)
            if when in ("half", "after"):
                self._strike()

        return create_checkpoint

    def _tear(self, real, table, path):
        folders, self._folders = self._folders, []
        pointer, was_there = path.with_name("_last_checkpoint"), path.exists()
        earlier = pointer.read_bytes() if pointer.exists() else None
        real(table)
        content = path.read_bytes()
        path.with_name(f"{path.name}#1").write_bytes(content[: len(content) // 2])
        if not was_there:
            path.unlink()
        pointer.unlink()
        if earlier is not None:
            pointer.write_bytes(earlier)
        self._folders = folders


class _Doomed:
    """A file that fails half way through its first write, or as it is closed."""

    def __init__(self, file, when, strike):
        self._file, self._when, self._strike = file, when, strike

    def __getattr__(self, name):
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def write(self, data):
        if self._when == "half":
            self._file.write(data[: len(data) // 2])
            self.close()
        return self._file.write(data)

    def close(self):
        if not self._file.closed:
            self._file.close()
            self._strike()
