"""A file's headers into the table's column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count, takewhile

from lakehouse_assets.ingest import limits
from lakehouse_assets.model.source_schema import RESERVED_START, is_reserved

_PADDING = re.compile(r"\A[\s\ufeff\u200b]+|(?<![\s\ufeff\u200b])[\s\ufeff\u200b]+\Z")
# Gaps at either end or between digits carry meaning: _id is not id, and q1_11 is not q11_1.
_GAP = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_NUMBERED = re.compile(r"(.+)(_(?:[2-9]|[1-9][0-9]+))", re.DOTALL)


def loose(header: str) -> str:
    """Give what "Order ID", "order_id" and "OrderId" have in common."""
    folded = unicodedata.normalize("NFC", _PADDING.sub("", header)).casefold()
    return re.sub(r"[\s_]+", "_", _GAP.sub("", folded))


class Columns:
    """The columns that the table has or declares, and those that one file adds.

    Delta ignores case in names, so `Id` beside `id` gets the column `Id_2`. That spelling, which
    differs from `id`, is all that tells a later file where its lone `Id` belongs. No other column
    is named so: a header `Id_2` of its own becomes `id_2`.
    """

    def __init__(self, names: Iterable[str], reserved: Sequence[str] = ()) -> None:
        self._reserved = reserved
        self._by_case: dict[str, str] = {}
        self._by_loose: dict[str, list[str]] = {}
        self._met: set[str] = set()
        for name in names:
            if not self._is_reserved(name):
                self._add(name)
        self.expected = frozenset(self._by_loose)

    def names_for(self, headers: Sequence[str | None], place: str) -> tuple[str, ...]:
        """Give each header a column of its own. The closest spelling has the first choice."""
        if len(headers) > limits.COLUMNS:
            raise limits.too_many_columns(place)
        wanted = [
            _PADDING.sub("", header or "") or f"column_{at}" for at, header in enumerate(headers, 1)
        ]
        chosen: dict[int, str] = {}
        taken: set[str] = set()
        self._met.update(filter(_NUMBERED.fullmatch, wanted))
        repeated = {header for header, times in Counter(wanted).items() if times > 1}

        def as_twin(header: str) -> str | None:
            return None if header in repeated else self._as_twin(header)

        for find in (self._exactly, as_twin, self._but_for_case, self._loosely):
            for at, header in enumerate(wanted):
                if at not in chosen and (name := find(header)) and name not in taken:
                    chosen[at] = name
                    taken.add(name)
        if len(self._by_case) + len(wanted) - len(chosen) > limits.COLUMNS:
            raise limits.too_many_columns(place)
        for at, header in enumerate(wanted):
            if at not in chosen:
                chosen[at] = self._free(header, taken, is_repeated=header in repeated)
                taken.add(chosen[at])
        return tuple(chosen[at] for at in range(len(wanted)))

    def _exactly(self, header: str) -> str | None:
        return header if self._but_for_case(header) == header else None

    def _as_twin(self, header: str) -> str | None:
        """Give the column that it got when it stood beside the same name in another case."""
        if self._but_for_case(header) not in (None, header):
            names = takewhile(self._but_for_case, (f"{header}_{number}" for number in count(2)))
            return next((it for it in names if self._exactly(it) and it not in self._met), None)
        return None

    def _but_for_case(self, header: str) -> str | None:
        return self._by_case.get(header.lower())

    def _loosely(self, header: str) -> str | None:
        alike = self._by_loose.get(loose(header), ())
        return alike[0] if len(alike) == 1 else None

    def _free(self, header: str, taken: set[str], *, is_repeated: bool) -> str:
        if header.startswith(RESERVED_START):  # No ending would free it.
            header = f"column{header}"
        held = self._but_for_case(header)
        if held and is_repeated:
            header = held
        elif not held and (numbered := _NUMBERED.fullmatch(header)):
            header = (self._but_for_case(numbered[1]) or numbered[1]) + numbered[2]
        name, numbers = header, count(2)
        while self._is_reserved(name) or self._but_for_case(name) in taken or self._is_twin(name):
            name = f"{header}_{next(numbers)}"
        self._add(name)
        return self._by_case[name.lower()]

    def _is_twin(self, name: str) -> bool:
        """Whether the column of that name belongs to a header in another case."""
        numbered = _NUMBERED.fullmatch(self._but_for_case(name) or "")
        return bool(numbered and self._as_twin(numbered[1]) == numbered[0])

    def _is_reserved(self, name: str) -> bool:
        return is_reserved(name) or name.lower() in self._reserved

    def _add(self, name: str) -> None:
        if name.lower() not in self._by_case:
            self._by_case[name.lower()] = name
            self._by_loose.setdefault(loose(name), []).append(name)
