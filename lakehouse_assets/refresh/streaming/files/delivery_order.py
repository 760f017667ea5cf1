"""Which of two deliveries came last, and whether that is certain.

Bronze numbers deliveries as they arrive. Their names and modification times may say otherwise, and
`order=` may be declared after they were loaded, so each table that reads them ranks them itself.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import cast

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.names.dms_names import dms_order
from lakehouse_assets.ingest.names.file_order import clues, name_key, orders_by_name
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery

_Place = tuple[int | str, ...]
_ORDERS: Mapping[str, Callable[[Delivery], _Place]] = {
    "name": lambda it: (name_key(it.name),),
    "modified": lambda it: (it.modified or 0, name_key(it.name)),
}


class DeliveryOrder:
    """Ranks `deliveries`, given by ascending number, under the `order=` that the source declares.

    With `trusts_dates`, a date in a name settles the order even of a file that comes late.
    """

    def __init__(
        self,
        deliveries: Sequence[Delivery],
        order: str | None,
        file_format: str | None = None,
        *,
        trusts_dates: bool = False,
    ) -> None:
        if order is None and file_format == "dms" and all(dms_order(it.name) for it in deliveries):
            order = "name"
        self.declared, self._format, self._trusts_dates = order, file_format, trusts_dates
        self._deliveries = deliveries
        first_of = {it.name: it.first for it in reversed(deliveries)}
        self._again = {it.delivery for it in deliveries if it.first != first_of[it.name]}
        if file_format == "dms":  # The new parts of a reload follow the changes so far, too.
            parts = [it for it in deliveries if (at := dms_order(it.name)) and not at[0]]
            begun: set[str] = set()
            for part in parts:
                folder = part.name.rpartition("/")[0]
                if part.delivery in self._again or folder in begun:
                    begun.add(folder)
                    self._again.add(part.delivery)

    def ranked(self) -> list[Delivery]:
        """Oldest first. A later delivery never changes the order among the earlier ones."""
        if self.declared == "modified":
            return self._by_time()
        series: dict[object, list[tuple[_Place, int]]] = defaultdict(list)
        for each in self._deliveries:
            if each.delivery not in self._again and (found := self._in_series(each.name)):
                series[found[0]].append((found[1], each.delivery))
        # A file goes just before the first to arrive of those whose names come after its own.
        places: dict[int, tuple[int, int]] = {}
        unrecorded = {it.delivery for it in self._deliveries if it.found is None}
        for members in series.values():
            members.sort(reverse=True)
            earliest = members[0][1]
            for behind, (_, number) in enumerate(members):
                earliest = min(earliest, number)
                places[number] = (number if number in unrecorded else earliest), -behind
        return sorted(self._deliveries, key=lambda it: places.get(it.delivery, (it.delivery, 0)))

    def is_in_doubt(self, earlier: Delivery, later: Delivery) -> bool:
        """Whether names, times or arrival contradict this order, and no `order=` settles it."""
        if self.declared or later.found is None or earlier.name == later.name:
            return False
        arrival = later.found - (earlier.found or 0)
        time = later.modified - earlier.modified if later.modified and earlier.modified else 0
        if later.delivery in self._again and arrival > 0:
            return False
        by_name = orders_by_name(earlier.name, later.name)
        if by_name == {False}:
            return True
        if arrival < 0:
            is_dated = by_name == {True} and clues(earlier.name).date != clues(later.name).date
            return time <= 0 and not (is_dated and self._trusts_dates)
        if by_name == {True}:
            return time < 0 and earlier.delivery in self._again
        return time < 0 or (time == 0 and arrival == 0 and bool(by_name))

    def maybe_newer(self, taken: Sequence[Delivery], new: Sequence[Delivery]) -> list[Delivery]:
        """Those of `taken` that rank lower than `new`, and yet may be newer than one of them."""
        if self.declared or not taken:
            return []
        oldest: dict[object, tuple[_Place, Delivery]] = {}
        for each in new:
            for measure, value in _measures(each):
                if measure not in oldest or value < oldest[measure][0]:
                    oldest[measure] = value, each
        suspects = {each for _, each in oldest.values()}
        return [old for old in taken if any(self.is_in_doubt(old, it) for it in suspects)]

    def is_one_series(self, ranked: Sequence[Delivery]) -> bool:
        """Whether the names have one pattern, and no two neighbours are in doubt."""
        if self.declared or len(ranked) < 2:
            return True
        found = [clues(it.name) for it in ranked]
        if len({it.shape for it in found}) > 1 or any(it.readings or it.ids for it in found):
            return False
        return not any(map(self.is_in_doubt, ranked, ranked[1:]))

    def _in_series(self, name: str) -> tuple[object, _Place] | None:
        """The series within which the name gives the order, and its place there."""
        if self.declared == "name":
            return None, (name_key(name, self._format), name)
        found = clues(name)
        if found.date:
            return found.before_date, found.date
        if len(found.numbers) == 1 and not (found.ids or found.readings):
            return (found.shape,), found.numbers
        return None

    def _by_time(self) -> list[Delivery]:
        places: dict[int, tuple[int, str]] = {}
        of_path: dict[str, int] = {}
        newest = 0
        for each in self._deliveries:
            place = each.modified or 0, name_key(each.name, self._format) if each.modified else ""
            # A path that comes again with an older time, as from a backup, is new all the same.
            if place[0] < of_path.get(each.name, 0):
                place = newest + 1, ""
            places[each.delivery], of_path[each.name] = place, place[0]
            newest = max(newest, place[0])
        return sorted(self._deliveries, key=lambda it: places[it.delivery])


def all_precede(old: pl.DataFrame, new: Sequence[Delivery], order: str | None) -> bool:
    """A quick proof that each of the log's rows `old` is older than each of `new`, beyond doubt."""
    names, found = old["name"], [clues(it.name) for it in new]
    if old.is_empty() or names.is_in([it.name for it in new]).any():
        return False
    latest = cast("int | None", old["modified"].max()) or 0
    if order != "name" and any((it.modified or 0) <= latest for it in new):
        return False
    if order is None and any(it.readings for it in found):
        return False
    if order == "modified" or (order is None and all(it.ids and not it.date for it in found)):
        return True
    # Names that differ only in their digits sort as text, so the last stands for them all.
    name, digit = pl.col("name"), "[0-9a-f]" if order is None and found[0].ids else "[0-9]"
    forms = old.group_by(form=name.str.replace_all(digit, "0"))
    ends = [row[1:] for row in forms.agg(low=name.min(), high=name.max()).rows()]
    if len(ends) * len(new) > len(names):
        return False
    if order == "name":
        return max(name_key(high) for _, high in ends) < min(name_key(it.name) for it in new)
    return all(
        low.startswith(clues(high).before_date) and orders_by_name(high, it.name) != {False}
        for low, high in ends
        for it in new
    )


def _measures(delivery: Delivery) -> Iterator[tuple[object, _Place]]:
    """Its place on each scale by which files can be compared: time, numbers and dates."""
    found = clues(delivery.name)
    yield "modified", (delivery.modified or 0,)
    yield (found.shape,), found.numbers
    if found.date:
        yield "date", found.date
    yield from found.readings.items()


def order_error(
    table: str, bronze: str, stake: str, one: Delivery, other: Delivery, cause: str = ""
) -> DataError:
    """The error for two files whose order is in doubt. `stake` is what it decides."""
    by_name, by_time = (max(one, other, key=key) for key in _ORDERS.values())
    return DataError(
        f"{table}: it is not certain which came last, {_described(one)} or {_described(other)}, "
        f"and that decides {stake}.{cause} Nothing was committed. Say it in the lh.Files of "
        f'{bronze}, which need not be loaded again: order="name" takes {by_name.name} for the '
        f'newer, and order="modified" takes {by_time.name}.'
    )


def load_order_error(
    table: str, bronze: str, stake: str, one: Delivery, other: Delivery
) -> DataError:
    """The same, for a table that gets its rows in the order in which bronze loaded them."""
    first, last = sorted((one, other), key=lambda it: it.delivery)
    orders = " or ".join(f'order="{it}"' for it, key in _ORDERS.items() if key(first) < key(last))
    way_out = f"If it is the newer, give the lh.Files {orders}. If not, let" if orders else "Let"
    return DataError(
        f"{table}: {_described(last)} was loaded after {_described(first)} but may be the older, "
        f"and that decides {stake}. Behind another table or lh.changes, rows come as they were "
        f"loaded. Nothing was committed. {way_out} the table read {bronze} itself, where order= "
        "says which file came last, or give it a sequence_by of its rows' own, and reset it."
    )


def _described(delivery: Delivery) -> str:
    if delivery.modified is None:
        return delivery.name
    time = datetime.fromtimestamp(delivery.modified // 10**9, UTC)
    return f"{delivery.name} (modified {time:%Y-%m-%d %H:%M:%S} UTC)"
