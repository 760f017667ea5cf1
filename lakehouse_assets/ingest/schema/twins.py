"""Twins: columns such as `Id_2`, made for the header `Id` because the table already had `id`.

Delta ignores case in names, and the name alone does not tell such a twin from the column of a
header `Id_2`. So a bronze table's state lists its twins.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.model.sources.source import Source, declared_twins

_NUMBERED = re.compile(r"(.+)_(?:[2-9]|[1-9][0-9]+)", re.DOTALL)


def possible_twins(columns: Collection[str]) -> dict[str, bool]:
    """Guess the twins from the column names, for a table whose state does not list them."""
    plain = {it.lower(): it for it in columns}
    numbered = filter(None, map(_NUMBERED.fullmatch, columns))
    return {it[0]: False for it in numbered if plain.get(it[1].lower(), it[1]) != it[1]}


class Twins:
    def __init__(self, source: Source | None, listed: Mapping[str, bool]) -> None:
        self.declared = frozenset((source and source.schema) or ())
        self.listed = {**listed, **dict.fromkeys(declared_twins(source) if source else (), True)}
        """Each twin's name, and whether it is certain or guessed."""

    def meet(self, headers: Iterable[str]) -> None:
        """Drop each guessed twin that turns out to be a header's own name."""
        for header in headers if self.listed else ():
            if self.listed.get(header) is False:
                del self.listed[header]

    def of(self, header: str, plain: str, place: str, *, is_alone: bool) -> str | None:
        """The header's twin column, if any. `plain` is the column that differs only in case."""
        twin = next((it for it in self.listed if it.rpartition("_")[0] == header), None)
        if twin is None or self.listed[twin]:
            return twin
        if is_alone and twin not in self.declared:
            raise BadFileError(
                f'{place}: "{header}" may belong in the column "{plain}", or in "{twin}", if that '
                f'was made for it. If "{twin}" comes from a header of that name, name it in the '
                "schema. Otherwise name both spellings: "
                f'schema={{"{plain}": ..., "{header}": ...}}.'
            )
        return None
