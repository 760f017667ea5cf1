"""Columns such as `Id_2`, which hold the header `Id` because it once stood beside `id`.

Delta ignores case in names, and the name alone does not tell such a twin from the column of a
header `Id_2`. So a bronze table's state lists its twins.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.model.sources.files import Source
from lakehouse_assets.model.sources.options import declared_twins

_NUMBERED = re.compile(r"(.+)_(?:[2-9]|[1-9][0-9]+)", re.DOTALL)


def possible_twins(columns: Collection[str]) -> dict[str, bool]:
    """For a table whose state has no list."""
    plain = {it.lower(): it for it in columns}
    numbered = filter(None, map(_NUMBERED.fullmatch, columns))
    return {it[0]: False for it in numbered if plain.get(it[1].lower(), it[1]) != it[1]}


class Twins:
    def __init__(self, source: Source | None, listed: Mapping[str, bool]) -> None:
        self.declared = frozenset((source and source.schema) or ())
        self.listed = {**listed, **dict.fromkeys(declared_twins(source) if source else (), True)}
        """Each twin, and whether it is one for sure."""

    def meet(self, headers: Iterable[str]) -> None:
        """A header with the very name of a possible twin shows that it is none."""
        for header in headers if self.listed else ():
            if self.listed.get(header) is False:
                del self.listed[header]

    def of(self, header: str, plain: str, *, is_alone: bool) -> str | None:
        """Give the header's own column, if it has one. `plain` has its name in another case."""
        twin = next((it for it in self.listed if it.rpartition("_")[0] == header), None)
        if twin is None or self.listed[twin]:
            return twin
        if is_alone and twin not in self.declared:
            raise BadFileError(
                f'"{header}" may belong in the column "{plain}", or in "{twin}", if that was made '
                f'for it. If "{twin}" comes from a header of that name, name it in the schema. '
                f'Otherwise name both spellings: schema={{"{plain}": ..., "{header}": ...}}.'
            )
        return None
