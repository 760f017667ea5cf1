"""Keeping each key of a JSON file in one column, from its first row to its last."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.columns import Columns, loose
from lakehouse_assets.model.quoting import quoted


class Keys:
    """Maps keys to columns. `id` and `Id` share a column, unless one object has both."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._given: dict[str, tuple[str, str]] = {}
        """Each key's column, and the place where it got it."""
        self._form = cache(loose)
        self._alike: dict[str, list[str]] = defaultdict(list)
        self._settled: dict[str, str] = {}
        """The keys whose column is the same whichever other settled keys stand beside them."""
        self.unsettled: list[str] = []
        """The other keys that have been met. It only grows."""

    def look_ahead(self, shapes: Sequence[tuple[tuple[str, ...], str]]) -> None:
        """Assign columns to look-alike keys of one object, before either is met alone."""
        for keys, _ in shapes:
            self._columns.twins.meet(keys)
        for keys, place in shapes:
            if len(set(map(self._form, keys))) < len(set(keys)):
                self._unsettle([*keys, *self._columns.names_for(keys, place)])

    def is_known(self, key: str) -> bool:
        return key in self._given

    def name_of(self, key: str) -> str:
        return self._given[key][0]

    def names_for(self, keys: Sequence[str], place: str) -> tuple[str, ...]:
        distinct = set(keys)
        if len(distinct) == len(keys) and self._settled.keys() >= distinct:
            return tuple(map(self._settled.__getitem__, keys))
        names = self._columns.names_for(keys, place)
        for key, name in zip(keys, names, strict=True):
            if key not in self._given:
                self._given[key], self._settled[key] = (name, place), name
                self._alike[self._form(key)].append(key)
            before, where = self._given[key]
            if before != name and keys.count(key) == 1:
                raise BadFileError(
                    f"{place}: the key {quoted(key)} needs a column of its own, but in {where} it "
                    f'was read as a spelling of "{before}". Name both spellings, as in '
                    f'lh.Files(..., schema={{"{before}": pl.String, "{key}": pl.String}}).'
                )
        self._unsettle([*keys, *names])
        return names

    def _unsettle(self, texts: Iterable[str]) -> None:
        """A new key or column can put in doubt only the keys that look like it."""
        for form in dict.fromkeys(map(self._form, texts)):
            alike = self._alike.get(form, [])
            for key in filter(self._settled.__contains__, alike):
                if len(alike) > 1 or not self._columns.is_only_fit(key, self._settled[key], form):
                    del self._settled[key]
                    self.unsettled.append(key)
