"""The threads of a watch: one for each lane of tables, and one for maintenance."""

from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Semaphore, Thread
from time import monotonic

from lakehouse_assets.delta.scan.handover import handing_over
from lakehouse_assets.maintenance.report import Maintenance
from lakehouse_assets.model.dataset import Dataset, Strategy
from lakehouse_assets.model.report import Report
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.storage.store import caching_writes
from lakehouse_assets.watch.lanes import Graph
from lakehouse_assets.watch.tables import ExternalTable, RefreshedTable, Watched
from lakehouse_assets.watch.upkeep import Upkeep

News = tuple[str, Report | Maintenance]

THREAD_NAME = "lakehouse-watch"
_REFRESHES_AT_ONCE = 4
_GATHER_SECONDS = 0.5
"""How long a lane waits for busy tables upstream, to take their changes in one round."""
_UPKEEP_SECONDS = 10.0
_STOP_SECONDS = 3.0


class Watcher:
    def __init__(
        self, runner: Runner, datasets: Sequence[Dataset], strategy: Strategy | None, upkeep: Upkeep
    ) -> None:
        self._runner, self._upkeep, self._graph = runner, upkeep, Graph(datasets)
        self._news: SimpleQueue[News | BaseException] = SimpleQueue()
        self._stopping, slots = Event(), Semaphore(_REFRESHES_AT_ONCE)
        self._tables: dict[str, Watched] = {
            it.name: ExternalTable(runner, it)
            if it.kind == "external"
            else RefreshedTable(runner, it, strategy, slots, self._tell)
            for it in datasets
        }
        self._lanes = [(lane, Event()) for lane in self._graph.lanes()]
        self._alarms = {name: alarm for lane, alarm in self._lanes for name in lane}
        self._blocked: set[str] = set()

    def news(self, stop: Event) -> Generator[News]:
        """Work until `stop` is set or this is closed, and yield what happens."""
        works = [*(partial(self._drive, *lane) for lane in self._lanes), self._maintain]
        threads = [
            Thread(target=copy_context().run, args=(self._work, it), name=THREAD_NAME, daemon=True)
            for it in works
        ]
        for thread in threads:
            thread.start()
        try:
            while not stop.is_set():
                with suppress(Empty):
                    yield _raised(self._news.get(timeout=0.2))
        finally:
            self._stopping.set()
            for _, alarm in self._lanes:
                alarm.set()
            # A refresh gives up at its next batch. One that is stuck commits all or nothing.
            deadline = monotonic() + _STOP_SECONDS
            for thread in threads:
                thread.join(max(deadline - monotonic(), 0))
        while not self._news.empty():
            yield _raised(self._news.get())

    def _work(self, work: Callable[[], None]) -> None:
        GIVE_UP.set(self._stopping)
        try:
            work()
        except BaseException as error:
            if not self._stopping.is_set():
                self._news.put(error)

    def _tell(self, name: str, report: Report) -> None:
        if not (report.mode == "failed" and self._stopping.is_set()):
            self._news.put((name, report))

    def _maintain(self) -> None:
        while not self._stopping.wait(_UPKEEP_SECONDS):
            for news in self._upkeep.turn(self._stopping):
                self._news.put(news)

    def _drive(self, lane: Sequence[str], alarm: Event) -> None:
        graph, tables = self._graph, self._tables
        roots = [it for it in lane if it in graph.roots]
        computed = [it for it in lane if it not in graph.roots]
        lookups = [it for it in roots if any(it in each for each in graph.looked_up.values())]
        upstream = [
            tables[it] for it in {each for it in lane for each in graph.above[it]} - {*lane}
        ]
        # Keeping Spark waits while it starts, which must not hold up the other lanes.
        uses_spark = any(tables[it].dataset.engine == "spark" for it in lane)
        kept = self._runner.cluster.kept if uses_spark else nullcontext
        while not self._stopping.is_set():
            alarm.clear()
            self._gather(upstream)
            with kept(), caching_writes(), handing_over():
                if [name for name in roots if self._turn(name)]:
                    # Their files may have landed after their turn, but before those just loaded.
                    for name in lookups:
                        tables[name].nudged = not tables[name].failure
                        self._turn(name)
                free = [*roots]
                for name in computed:
                    if not self._is_held(name):
                        self._turn(name)
                        free.append(name)
            dues = (0 if tables[it].nudged else tables[it].due for it in free)
            alarm.wait(None if not free else max(min(dues) - monotonic(), 0))

    def _gather(self, upstream: Sequence[Watched]) -> None:
        began = monotonic()
        while not self._stopping.is_set():
            busy = max((it.busy_since or 0 for it in upstream), default=0)
            if not busy or monotonic() >= min(began, busy) + _GATHER_SECONDS:
                return
            self._stopping.wait(0.01)

    def _turn(self, name: str) -> bool:
        table = self._tables[name]
        if self._stopping.is_set() or not (table.nudged or monotonic() >= table.due):
            return False
        had_failed, has_changed = bool(table.failure), table.turn()
        if has_changed:
            self._upkeep.changed.add(name)
        if has_changed or had_failed != bool(table.failure):
            below = self._graph.parents if not (had_failed or table.failure) else self._graph.above
            for other in (it for it, inputs in below.items() if name in inputs):
                self._tables[other].nudged |= not table.failure
                self._alarms[other].set()
        return has_changed

    def _is_held(self, name: str) -> bool:
        """Whether it waits for a table upstream.

        A source that fails is only behind, which harms nothing but a lookup. A computed table that
        fails is out of step with its inputs, and would be joined with tables that are not.
        """
        graph, tables = self._graph, self._tables
        lookups = graph.looked_up.get(name, set())
        needed = (graph.above[name] - graph.roots) | lookups
        if failed := sorted(it for it in needed if tables[it].failure):
            if name not in self._blocked:
                reason = f"It depends on {', '.join(failed)}, which could not be refreshed."
                self._tell(name, Report(mode="blocked", reason=reason))
            self._blocked.add(name)
            return True
        self._blocked.discard(name)
        return any(tables[it].is_settling for it in lookups)


def _raised(news: News | BaseException) -> News:
    if isinstance(news, BaseException):
        raise news
    return news
