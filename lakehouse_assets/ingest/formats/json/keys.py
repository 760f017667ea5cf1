"""Keeping each key of a JSON file in one column, from its first row to its last."""

from collections.abc import Sequence

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.columns import Columns, loose
from lakehouse_assets.model.quoting import quoted


class Keys:
    """Maps keys to columns. `id` and `Id` share a column, unless one object has both."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._given: dict[str, tuple[str, str]] = {}
        """Each key's column, and the place where it got it."""

    def look_ahead(self, shapes: Sequence[tuple[tuple[str, ...], str]]) -> None:
        """Assign columns to look-alike keys of one object, before either is met alone."""
        for keys, _ in shapes:
            self._columns.twins.meet(keys)
        for keys, place in shapes:
            if len(set(map(loose, keys))) < len(set(keys)):
                self._columns.names_for(keys, place)

    def names_for(self, keys: Sequence[str], place: str) -> tuple[str, ...]:
        names = self._columns.names_for(keys, place)
        for key, name in zip(keys, names, strict=True):
            before, where = self._given.setdefault(key, (name, place))
            if before != name and keys.count(key) == 1:
                raise BadFileError(
                    f"{place}: the key {quoted(key)} needs a column of its own, but in {where} it "
                    f'was read as a spelling of "{before}". Name both spellings, as in '
                    f'lh.Files(..., schema={{"{before}": pl.String, "{key}": pl.String}}).'
                )
        return names
