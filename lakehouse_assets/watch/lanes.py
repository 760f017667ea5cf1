"""Dividing a pipeline into lanes, whose tables take turns in one thread. No I/O."""

from collections.abc import Sequence
from itertools import chain

from lakehouse_assets.model.dataset import Dataset


class Graph:
    """Who reads whom, by name. `datasets` has each table after its inputs."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = datasets
        self.roots = {it.name for it in datasets if not it.upstream}
        """The bronze and the external tables."""
        self.parents = {it.name: {each.name for each in it.upstream} for it in datasets}
        self.above: dict[str, set[str]] = {}
        for name, parents in self.parents.items():
            self.above[name] = parents.union(*(self.above[it] for it in parents))
        self.looked_up = {
            it.name: {name for each in looked_up for name in self._with_above(each.name)}
            for it in datasets
            if (looked_up := (*it.lookups, *it.referenced))
        }
        """For each table with lookups or referenced tables, those and all upstream of them."""

    def lanes(self) -> list[list[str]]:
        """A source has a lane of its own, and tables that are computed from each other share one.

        A table with one input and no reader cannot be out of step with another, so it is alone too.
        A row is joined with its lookups only once. So a table that has lookups shares a lane with
        all that is upstream of it, and no row overtakes a lookup's file that landed before it.
        """
        groups = [*map(self._with_above, self.looked_up)]
        taken, read = set(chain(*groups)), set(chain(*self.parents.values()))
        ends = {name for name, it in self.parents.items() if len(it) == 1 and name not in read}
        groups += (
            {name} if name in ends else {name, *(parents - self.roots - taken)}
            for name, parents in self.parents.items()
            if name not in taken
        )
        merged: list[set[str]] = []
        for group in groups:
            apart = [it for it in merged if it.isdisjoint(group)]
            merged = [*apart, group.union(*(it for it in merged if it & group))]
        return [[it.name for it in self._datasets if it.name in lane] for lane in merged]

    def _with_above(self, name: str) -> set[str]:
        return {name, *self.above[name]}
