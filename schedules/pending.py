"""A token for each table's pending work, found well within a sensor tick's time limit."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from time import monotonic

from lakehouse_assets.errors import UnreachableError
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.probes import probing
from lakehouse_assets.refresh.runner import Runner

UNREACHABLE = "unknown: its source does not answer"
SECONDS_FOR_SERVERS = 10.0


def pending_work(runner: Runner, dataset: Dataset) -> str | None:
    return _token(dataset, partial(runner.pending_work, dataset))


def pending_works(runner: Runner, datasets: Sequence[Dataset]) -> dict[str, str]:
    """The token of each table that has pending work."""
    deadline = monotonic() + SECONDS_FOR_SERVERS
    with probing(runner, datasets) as probes:
        works = {it.name: pending_work(runner, it) for it in datasets if it.name not in probes}
        answered, _ = wait(probes.values(), max(deadline - monotonic(), 0))
    for dataset in datasets:
        if probe := probes.get(dataset.name):
            works[dataset.name] = (
                _token(dataset, probe.result) if probe in answered else UNREACHABLE
            )
    return {name: work for name, work in works.items() if work}


def _token(dataset: Dataset, find: Callable[[], str | None]) -> str | None:
    """An error counts as work, so that a run shows it. Its message may differ every time."""
    try:
        return find()
    except UnreachableError:
        return UNREACHABLE
    except Exception as error:
        code = dataset.function and digests_for(dataset.function).of_value(dataset.function)
        return f"unknown: {type(error).__name__} {code}"
