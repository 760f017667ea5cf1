"""Choosing the tables that a sensor requests a run for. It uses no storage, Dagster or clock."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.rounds import is_round

FIRST_WAIT_SECONDS = 60
LONGEST_WAIT_SECONDS = 3600
LONGEST_PUT_OFF_SECONDS = 600

_PUT_OFF, _RECOVERY = "put off", "a recovery"


class Attempt(NamedTuple):
    """How often a table's pending work was tried, and when last."""

    work: str
    tries: int
    at: float

    @property
    def retry_at(self) -> float:
        return self.at + min(FIRST_WAIT_SECONDS << min(self.tries - 1, 32), LONGEST_WAIT_SECONDS)


@dataclass(frozen=True)
class Choice:
    tables: tuple[str, ...]
    held: tuple[str, ...]
    """Tables that failed and wait for their retry, and the tables that depend on them."""
    attempts: Mapping[str, Attempt]


def choose(
    datasets: Sequence[Dataset],
    *,
    stale: Mapping[str, str],
    attempts: Mapping[str, Attempt],
    failing: Collection[str],
    running: Collection[str],
    now: float,
) -> Choice:
    """Choose the stale tables and those downstream, except any that run or wait for a retry.

    `stale` has the pending work of this sensor's tables, and `failing` names the other sensor's
    tables that failed. Work that was tried and is pending still did not succeed, whether it
    raised, was cancelled or was killed.
    """
    tried = {name: it for name, it in attempts.items() if stale.get(name) == it.work}
    chosen: dict[str, None] = {}
    held: dict[str, None] = {}
    owners = {it.quarantine: it.name for it in datasets if it.quarantine}
    for dataset in datasets:
        name, inputs = dataset.name, [owners.get(item.name, item.name) for item in dataset.upstream]
        last = tried.get(name)
        if name in running:
            continue
        if any(item in held for item in inputs):
            held[name] = None
        elif any(item in chosen for item in inputs):
            # Its work is about to change, so an earlier failure says nothing.
            chosen[name] = None
        elif last and is_round(last.work):
            continue  # It has had its run, and gets the next in the next round.
        elif name in failing or (last and now < last.retry_at):
            held[name] = None
        elif name in stale:
            chosen[name] = None
            tried[name] = Attempt(stale[name], last.tries + 1 if last else 1, now)
    return Choice(tuple(chosen), tuple(held), tried)


def lookups_needed(
    datasets: Sequence[Dataset], stale: Collection[str], running: Collection[str]
) -> list[Dataset]:
    """The lookups and referenced tables of those that `stale` leads to, and all upstream."""
    reached: set[str] = set()
    for it in datasets:
        if it.name not in running and (it.name in stale or reached & {e.name for e in it.upstream}):
            reached.update(filter(None, (it.name, it.quarantine)))
    needed: set[str] = set()
    for it in reversed(datasets):
        if needed & {it.name, it.quarantine}:
            needed.update((it.name, *(each.name for each in it.upstream)))
        elif it.kind == "streaming" and it.name in reached:
            needed.update(each.name for each in it.lookups)
        if it.name in reached:
            needed.update(each.name for each in it.referenced)
    return [it for it in datasets if it.name in needed]


def in_runs(
    datasets: Sequence[Dataset],
    chosen: Collection[str],
    stale: Collection[str],
    lookups: Collection[str],
) -> list[list[Dataset]]:
    """Share out the chosen tables, so that a blind source which hangs holds up no others.

    Its run has the tables that follow from it alone. One that has other inputs too is left to a
    later tick, unless it needs the source as a lookup: then all that are linked stay together.
    """
    tables = [it for it in datasets if it.name in chosen]
    blind = {it.name for it in tables if it.source and it.source.is_blind}
    owners = {it.quarantine: it.name for it in datasets if it.quarantine}
    own = {name: name for name in blind if name not in lookups}
    linked: dict[str, set[str]] = {}
    for it in (it for it in tables if it.name not in own):
        inputs = {owners.get(each.name, each.name) for each in it.upstream}
        heads, shared = {own.get(name) for name in inputs}, inputs & linked.keys()
        if len(heads) == 1 and (head := heads.pop()):
            own[it.name] = head
        elif shared or it.name in stale or inputs.isdisjoint(chosen):
            group = {it.name}.union(*(linked[name] for name in shared))
            linked |= dict.fromkeys(group, group)
    own |= {name: min(group & blind, default="") for name, group in linked.items()}
    return [[it for it in tables if own.get(it.name) == head] for head in sorted({*own.values()})]


def with_recovered(
    idle: Choice,
    tables: Sequence[str],
    remembered: Mapping[str, Attempt],
    now: float,
    *,
    is_running: bool,
) -> Choice:
    """Give a run to tables that only look failed. If that fails too, it waits as any retry does."""
    work, last = " ".join(tables), remembered.get(_RECOVERY)
    if last and (last.work == work and now < last.retry_at if tables else is_running):
        return Choice((), idle.held, {**idle.attempts, _RECOVERY: last})
    if not tables:
        return idle
    tries = last.tries + 1 if last and last.work == work else 1
    return Choice(tuple(tables), idle.held, {**idle.attempts, _RECOVERY: Attempt(work, tries, now)})


def with_unreachable(
    others: Choice, unreachable: Choice, remembered: Mapping[str, Attempt], now: float
) -> Choice:
    """Give tables whose sources do not answer a separate run, which will wait for them.

    They are put off while others have work, but not for ever: their servers may only be slow.
    """
    held, put_off = others.held + unreachable.held, remembered.get(_PUT_OFF, Attempt("", 1, now))
    if others.tables and unreachable.tables and now < put_off.at + LONGEST_PUT_OFF_SECONDS:
        return Choice(others.tables, held, {**others.attempts, _PUT_OFF: put_off})
    tried = {name: unreachable.attempts[name] for name in unreachable.tables}
    return Choice(others.tables + unreachable.tables, held, {**others.attempts, **tried})
