"""Asking all sources that may hang at once, so that silent servers are waited for only once."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from threading import Event

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.refresh.runner import Runner

Probes = dict[str, Future[str | None]]
"""The pending work of the tables whose sources may hang, by name."""


@contextmanager
def probing(runner: Runner, datasets: Iterable[Dataset]) -> Iterator[Probes]:
    """Those that still wait for a server when the block ends give up."""
    fed, has_ended = [it for it in datasets if it.source and it.source.may_hang], Event()

    def probe(dataset: Dataset) -> str | None:
        GIVE_UP.set(has_ended)
        return runner.pending_work(dataset)

    pool = ThreadPoolExecutor(max(len(fed), 1), "lakehouse-probe")
    try:
        yield {it.name: pool.submit(copy_context().run, probe, it) for it in fed}
    finally:
        has_ended.set()
        pool.shutdown(wait=False)
