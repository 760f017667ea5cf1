"""Running several sinks, so that one which hangs holds up no other."""

from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from threading import Event, Thread

_SECONDS_ALONE = 3.0


def run_together(works: Sequence[Callable[[], None]]) -> None:
    """In this thread, as a connection may demand. Those that wait too long get one of their own."""
    left, is_over = deque(works), Event()
    helpers: list[Thread] = []
    errors: list[BaseException] = []

    def work() -> None:
        while not is_over.is_set():
            try:
                taken = left.popleft()
            except IndexError:
                return
            taken()

    def assist() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    def watch() -> None:
        waiting = max(len(works) - 1, 0)
        while left and not is_over.wait(_SECONDS_ALONE):
            if len(left) == waiting:
                helpers.append(Thread(target=copy_context().run, args=(assist,), daemon=True))
                helpers[-1].start()
            waiting = len(left)

    watcher = Thread(target=copy_context().run, args=(watch,), daemon=True)
    watcher.start()
    try:
        work()
    finally:
        is_over.set()
        watcher.join()
    for helper in helpers:
        helper.join()
    for error in errors:
        raise error
