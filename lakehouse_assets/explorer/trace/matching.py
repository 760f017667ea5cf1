"""Which of a refresh's changes a few rows of its input can have made, going by shared values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.explorer.trace.feed import MOST_ROWS_COMPARED, Feed
from lakehouse_assets.explorer.trace.keys import is_searchable
from lakehouse_assets.ivm.algebra.multisets import Change, has_repeats


@dataclass(frozen=True)
class Match:
    change: Change | None
    """None if too many rows changed to tell."""
    columns: Sequence[str]
    """By which it was matched. With none, it is the whole of the refresh's change."""
    other_rows: int
    """Of the input's other changed rows, at least so many have the same values in those."""


@dataclass(frozen=True)
class Matching:
    given: Feed
    """What the refresh took in from one input."""
    made: Feed
    declared: Sequence[str]
    """The key of the table that it refreshed."""
    is_view: bool
    has_other_causes: bool
    """Other inputs or the day changed too, or the table was computed anew."""
    is_first: bool
    """It had not read the input before, so `given` is all of it."""

    def of(self, keys: pl.DataFrame, own: Change) -> Match:
        """`own` is the part of `given` that has these keys."""
        if self._keeps(keys.columns):
            match = Match(self.made.net(keys), keys.columns, 0)
        elif columns := self._carried():
            shared = own.both.select(columns).unique()
            match = Match(self.made.net(shared), columns, self.given.others(keys, shared))
        else:
            return Match(self._whole, (), self.given.others(keys))
        # A lone cause also made the changes that share nothing with it, as when ranks shift.
        whole = None if self.has_other_causes or match.other_rows else self._whole
        if whole and match.change and whole.both.height > match.change.both.height:
            is_lone = self.given.size <= MOST_ROWS_COMPARED and not self.given.others(keys)
            return Match(whole, (), 0) if is_lone else match
        return match

    @cached_property
    def _whole(self) -> Change | None:
        return self.made.net() if self.made.size <= MOST_ROWS_COMPARED else None

    @property
    def _is_unchecked(self) -> bool:
        """Whether changed rows may well have values that `given` lacks, so names are trusted."""
        return self.has_other_causes and (self.is_view or not self.is_first)

    def _keeps(self, columns: Sequence[str]) -> bool:
        """Whether the table has these columns, and not just others of their names."""
        schema = self.made.schema
        if not all(name in schema and is_searchable(schema[name]) for name in columns):
            return False
        if self._whole is None or self._is_unchecked:
            return True
        if not self.is_view:
            return self.given.explains(self._whole, columns)
        return self.given.has_all(self._whole.both.select(columns))

    def _carried(self) -> list[str]:
        """The columns that go from the input to the table unchanged, as a grouping's do.

        A name is not enough, since a sum may have its column's. So every changed row must have
        values that some changed row of the input has, unless they are part of the declared key.
        """
        theirs = self.given.schema
        alike = [
            name
            for name, dtype in self.made.schema.items()
            if theirs.get(name) == dtype and is_searchable(dtype)
        ]
        keyed = [name for name in alike if name in self.declared]
        if self._whole is None or (keyed and self._is_unchecked):
            return keyed
        carried: list[str] = []
        for name in keyed or alike:
            if self.given.has_all(self._whole.both.select(*carried, name)):
                carried.append(name)
        return carried


def telling_apart(change: Change, matched: Sequence[str]) -> list[str]:
    """The fewest leading columns that tell each side's rows apart, to pair a table with no key."""
    names = [name for name, dtype in change.added.schema.items() if is_searchable(dtype)]
    if not (sides := [it for it in (change.removed, change.added) if it.height > 1]):
        return names[:1] if matched else []
    prefixes = (names[:count] for count in range(1, len(names)))
    return next((it for it in prefixes if not any(has_repeats(s[it]) for s in sides)), names)
