"""Ending a wait for a server that has fallen silent. A slow query alone is no reason to."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from time import monotonic

from lakehouse_assets.model.sources.source import GIVE_UP

PATIENCE_SECONDS = 10
"""For a connection, for a lock, and between two tries whether the server still answers."""


@contextmanager
def cut_on_silence(descriptor: int, is_silent: Callable[[], bool]) -> Iterator[None]:
    """Shut the socket, which fails the driver's call, once `is_silent` or `GIVE_UP` says so."""
    has_ended, give_up = Event(), GIVE_UP.get() or Event()
    line = socket.socket(fileno=os.dup(descriptor))

    def watch() -> None:
        with line, suppress(OSError):
            asked = monotonic()
            while not give_up.is_set():
                if has_ended.wait(0.1):
                    return
                if monotonic() - asked > PATIENCE_SECONDS:
                    if is_silent():
                        break
                    asked = monotonic()
            line.shutdown(socket.SHUT_RDWR)

    Thread(target=watch, name="lakehouse-silence", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
