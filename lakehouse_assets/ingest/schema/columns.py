"""Mapping a file's headers to the table's column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, count

from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.twins import Twins, possible_twins
from lakehouse_assets.model.sources.schema import RESERVED_START, is_reserved

_PADDING = re.compile(r"\A[\s\ufeff\u200b]+|(?<![\s\ufeff\u200b])[\s\ufeff\u200b]+\Z")
# Gaps at either end or between digits carry meaning: _id is not id, and q1_11 is not q11_1.
_GAP = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")


def loose(header: str) -> str:
    """A comparison key that is equal for "Order ID", "order_id" and "OrderId"."""
    folded = unicodedata.normalize("NFC", _PADDING.sub("", header)).casefold()
    return re.sub(r"[\s_]+", "_", _GAP.sub("", folded))


class Columns:
    """The columns that the table has or declares, and those that one file adds."""

    def __init__(
        self, names: Iterable[str], reserved: Sequence[str] = (), twins: Twins | None = None
    ) -> None:
        names = list(names)
        self._reserved, self.twins = reserved, twins or Twins(None, possible_twins(names))
        self._by_case: dict[str, str] = {}
        self._by_loose: dict[str, list[str]] = {}
        for name in names:
            if not self._is_reserved(name):
                self._add(name)
        self.expected = frozenset(self._by_loose)

    def names_for(self, headers: Sequence[str | None], place: str) -> tuple[str, ...]:
        """Map each header to a distinct column: by exact name, then case, then `loose`, or new."""
        if len(headers) > limits.COLUMNS:
            raise limits.too_many_columns(place)
        wanted = [
            _PADDING.sub("", header or "") or f"column_{at}" for at, header in enumerate(headers, 1)
        ]
        chosen: dict[int, str] = {}
        self.twins.meet(wanted)
        times = Counter(wanted)
        for at, header in enumerate(wanted):
            plain = self._ignoring_case(header)
            if not plain or plain == header or times[header] > 1:
                continue
            if twin := self.twins.of(header, plain, place, is_alone=plain not in times):
                self._add(twin)
                chosen[at] = twin
        taken = {it for it, is_sure in self.twins.listed.items() if is_sure}
        for find in (self._exactly, self._ignoring_case, self._loosely):
            for at, header in enumerate(wanted):
                if at not in chosen and (name := find(header)) and name not in taken:
                    chosen[at] = name
                    taken.add(name)
        if len(self._by_case) + len(wanted) - len(chosen) > limits.COLUMNS:
            raise limits.too_many_columns(place)
        for at, header in enumerate(wanted):
            if at not in chosen:
                chosen[at] = self._new_name(header, taken, is_repeated=times[header] > 1)
                taken.add(chosen[at])
        return tuple(chosen[at] for at in range(len(wanted)))

    def is_only_fit(self, header: str, name: str, form: str) -> bool:
        """Whether the header gets this column beside any others that do not have its loose form."""
        wanted, twins = _PADDING.sub("", header), self.twins.listed
        return (
            bool(wanted)
            and self._by_loose.get(form) == [name]
            and self._ignoring_case(wanted) in (None, name)
            and not (name in twins or wanted in twins)
            and (wanted == name or not any(it.rpartition("_")[0] == wanted for it in twins))
        )

    def _exactly(self, header: str) -> str | None:
        return header if self._ignoring_case(header) == header else None

    def _ignoring_case(self, header: str) -> str | None:
        return self._by_case.get(header.lower())

    def _loosely(self, header: str) -> str | None:
        alike = self._by_loose.get(loose(header), ())
        return alike[0] if len(alike) == 1 else None

    def _new_name(self, header: str, taken: set[str], *, is_repeated: bool) -> str:
        if header.startswith(RESERVED_START):  # No ending would free it.
            header = f"column{header}"
        plain = self._ignoring_case(header)
        is_twin = plain not in (None, header, *self.twins.listed) and not is_repeated

        def is_free(name: str) -> bool:
            held = self._ignoring_case(name)
            is_anothers = (
                is_twin and held and held not in {*self.twins.listed, *self.twins.declared}
            )
            return not (self._is_reserved(name) or held in taken or is_anothers)

        name = next(filter(is_free, chain([header], (f"{header}_{it}" for it in count(2)))))
        self._add(name)
        name = self._by_case[name.lower()]
        if is_twin and name.rpartition("_")[0] == header:
            self.twins.listed[name] = True
        return name

    def _is_reserved(self, name: str) -> bool:
        return is_reserved(name) or name.lower() in self._reserved

    def _add(self, name: str) -> None:
        if name.lower() not in self._by_case:
            self._by_case[name.lower()] = name
            self._by_loose.setdefault(loose(name), []).append(name)
