import threading
import time

import pytest


class Watch:
    """`lake.watch` in a thread, and all that it has said."""

    def __init__(self, lake, datasets):
        self.stop, self.news = threading.Event(), []
        self._thread = threading.Thread(
            target=lambda: [self.news.append(it) for it in lake.watch(*datasets, stop=self.stop)]
        )
        self._thread.start()

    def end(self):
        self.stop.set()
        self._thread.join()

    def modes(self, table):
        return [it.mode for name, it in self.news if name == table and hasattr(it, "mode")]

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.news
            time.sleep(0.02)

    def reports(self, table, count):
        """Wait for so many reports of the table, and give the last of them."""
        self.until(lambda: len(self.modes(table)) >= count)
        return [it for name, it in self.news if name == table and hasattr(it, "mode")][count - 1]


@pytest.fixture
def watch(lake):
    started = []

    def start(*datasets):
        started.append(Watch(lake, datasets))
        return started[-1]

    yield start
    for each in started:
        each.end()
