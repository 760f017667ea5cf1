from collections import Counter

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.postgres.fixtures import postgres, postgres_server  # noqa: F401
from tests.tables import bag

ADDED = ("insert", "update_postimage")


class Target:
    """Applies each batch once, as a multiset, and checks what a sink promises on the way."""

    def __init__(self):
        self.rows, self.batches, self.applied = Counter(), {}, 0
        self.fails = None
        """"before" or "after" it has applied a batch."""

    def take(self, changes, batch_id):
        assert changes.height
        assert batch_id >= max(self.batches, default=0)
        assert self.batches.setdefault(batch_id, changes).equals(changes)
        is_added = changes["_change_type"].is_in(ADDED)
        assert is_added.cast(pl.Int8).is_sorted()
        if self.fails != "before" and batch_id > self.applied:
            self.applied = batch_id
            for row, adds in zip(values(changes.drop("_change_type")), is_added, strict=True):
                self.rows[row] += 1 if adds else -1
                assert self.rows[row] >= 0
        if self.fails:
            raise ConnectionError("the target is down")

    def sink(self, dataset, name="out", **options):
        return lh.sink(dataset, name=name, **options)(self.take)

    def equals(self, table):
        return +self.rows == Counter(values(table.scan().collect()))

    @property
    def last(self):
        return self.batches[max(self.batches)]


class Keyed:
    """Applies batches as the guide's sink does: by id, and passing over the old rows of updates."""

    def __init__(self):
        self.rows, self.applied, self.fails_at = {}, 0, None

    def take(self, changes, batch_id):
        if batch_id == self.fails_at:
            raise ConnectionError("the target is down")
        if batch_id > self.applied:
            self.applied = batch_id
            for key, value, kind in changes.rows():
                if kind == "delete":
                    self.rows.pop(key, None)
                elif kind in ADDED:
                    self.rows[key] = value


def values(rows):
    """Each row without its nulls, so that a new column changes none."""
    named = ([(k, v) for k, v in it.items() if v is not None] for it in rows.iter_rows(named=True))
    return [next(iter(bag([sorted(it)]))) for it in named]


@pytest.fixture
def target():
    return Target()
