"""Runs the scratch lakehouse in a process of its own, which is ended if a statement runs away.

A thread would not do, since neither Polars nor the SQL parser can be interrupted.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.explorer.play.scratch import Scratch
from lakehouse_assets.storage.store import LocalStore

_OUT_OF_MEMORY = 77


@dataclass(frozen=True)
class Bounds:
    """What one run may take."""

    seconds: float = 15
    memory_mb: int = 1_000
    disk_mb: int = 100


class Worker:
    """Takes one call at a time. `folder` holds `root`, and the process's temporary files."""

    def __init__(self, folder: str, root: str, bounds: Bounds) -> None:
        self._folder, self._root, self._bounds = LocalStore(folder), root, bounds
        self._is_closed = False
        self._start()

    def call(self, method: str, *arguments: Any) -> Json:
        """Call a method of `Scratch`. If it goes beyond the bounds, a new process takes over."""
        if not (self._process.is_alive() or self._is_closed):
            self._start()
        try:
            if (cause := self._awaited(method, arguments)) is None:
                return dict(self._pipe.recv())
        except (EOFError, OSError):
            self._process.join()
            is_full = self._process.exitcode == _OUT_OF_MEMORY
            cause = f"needed over {self._bounds.memory_mb:,} MB of memory" if is_full else "crashed"
        self._stop()
        raise LakehouseError(
            f"The SQL {cause}, and was stopped. Try it on fewer rows. What it had committed stays, "
            "and VACUUM removes its other files. Settings and temporary views are forgotten."
        )

    def close(self) -> None:
        """End the process for good, also during a call."""
        self._is_closed = True
        self._stop()

    def _start(self) -> None:
        spawning = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawning.Pipe()
        arguments = theirs, self._folder.uri, self._root, self._bounds.memory_mb
        self._process = spawning.Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        with suppress(EOFError):
            self._pipe.recv()  # Its start does not count against a statement's time.

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _awaited(self, method: str, arguments: tuple[Any, ...]) -> str | None:
        """Send a call, and wait for its answer. Returns the bound that it broke, if any."""
        bounds = self._bounds
        full = self._size() + bounds.disk_mb * 10**6
        end = time.monotonic() + bounds.seconds
        self._pipe.send((method, arguments))
        while not self._pipe.poll(0.1):
            if time.monotonic() > end:
                return f"ran for over {bounds.seconds:g} seconds"
            if self._size() > full:
                return f"wrote over {bounds.disk_mb:,} MB"
        return None

    def _size(self) -> int:
        return sum(file.size for file in self._folder.walk())


def _work(pipe: Connection, folder: str, root: str, memory_mb: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends this.
    tempfile.tempdir = folder
    threading.Thread(target=_watch, args=[_peak_mb() + memory_mb], daemon=True).start()
    scratch = Scratch(root)
    pipe.send(None)
    with suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                answer = getattr(scratch, method)(*arguments)
            except Exception as error:  # The reader is told, and can go on.
                answer = {"fault": f"{type(error).__name__}: {summary(error)}"}
            pipe.send(answer)


def _watch(most_mb: float) -> None:
    """End this process when it has grown too large, or its server was killed."""
    server = multiprocessing.parent_process()
    while server and server.is_alive() and _peak_mb() < most_mb:
        time.sleep(0.05)
    os._exit(_OUT_OF_MEMORY)


def _peak_mb() -> float:
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 10**6
