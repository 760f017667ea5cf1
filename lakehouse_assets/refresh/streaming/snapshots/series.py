"""Which snapshots count and in what order, now and as of the table's last refresh."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.removals import retractions
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.streaming.files.delivery_order import DeliveryOrder
from lakehouse_assets.refresh.streaming.files.file_input import FileInput
from lakehouse_assets.refresh.streaming.snapshots.grouping import FullSnapshot, by_file, by_folder
from lakehouse_assets.state.inputs import TakenSnapshots
from lakehouse_assets.state.streaming import StreamingState


@dataclass(frozen=True)
class Series:
    counted: Sequence[FullSnapshot]
    """Oldest first."""
    waiting: Sequence[FullSnapshot]
    """They lack the `_SUCCESS` file that an earlier folder has."""
    too_late: Sequence[FullSnapshot]
    """With `by_arrival`, those that were loaded after a newer one."""
    order: DeliveryOrder
    by_arrival: bool
    """It is for a history whose sequence is the order in which bronze loaded the snapshots."""

    @property
    def digest(self) -> str:
        return digest_of([(it.stamp, it.parts) for it in self.counted])


class Snapshots:
    """The snapshots that a table has taken, beside those that its input has now.

    Both follow from bronze's log of deliveries, so the table's rows do not depend on when it was
    refreshed.
    """

    def __init__(self, dataset: Dataset, source: Snapshot, stored: StreamingState | None) -> None:
        if (files := FileInput.of(dataset, source, stored)) is None:
            raise DeclarationError(
                f"{dataset.name}: with snapshot= a file or a folder is the full set, so its first "
                f"input must be a bronze table of files, and {source.name} is not. To follow a "
                "table that is overwritten, leave out write= to make a view."
            )
        self.files, self._own = files, stored.snapshots if stored else None
        self.last = max(files.last, self._own.last if self._own else 0)
        self._by_arrival = bool(self._own and self._own.by_arrival)
        self.is_stepwise = bool(self._own and self._own.stepwise)
        """Whether each snapshot so far had one sequence value, above that of the one before."""

    @cached_property
    def markers(self) -> set[str]:
        return self.files.log.markers

    def current(self, *, by_arrival: bool) -> Series:
        return self._series(self.files.deliveries, None, by_arrival=by_arrival)

    def without(self, retracted: Collection[int]) -> Series:
        """The series now, less these deliveries."""
        left = [it for it in self.files.deliveries if it.delivery not in retracted]
        return self._series(left, None, by_arrival=self._by_arrival)

    def taken(self) -> Series | None:
        """The series as of the last refresh. None if it has changed, as under another `order=`."""
        known = [it for it in self._with_those_retracted_since() if it.delivery <= self.last]
        own = self._own
        series = self._series(known, own.waiting if own else (), by_arrival=self._by_arrival)
        if own or not self.files.cursor:
            return None if own and known and series.digest != own.digest else series
        # With no record of its own, it has taken each file as it arrived.
        numbers = [it.parts for it in series.counted]
        is_plain = numbers == [(it.delivery,) for it in known]
        return series if is_plain and not self.files.write.keeps_history else None

    @property
    def has_new(self) -> bool:
        """Whether the snapshots have changed, which takes no new row: a marker will do."""
        if self._own and self._own.last < self.files.last:
            return False  # A restore holds until the next snapshot.
        files = self.files
        is_idle = files.cursor and files.cursor.version == files.source.version
        if is_idle and self._own and self._own.by == files.write.snapshot:
            return False
        taken = self.taken()
        now = self.current(by_arrival=self._by_arrival)
        return taken is None or taken.digest != now.digest

    def state(self, series: Series, *, is_stepwise: bool) -> TakenSnapshots:
        return TakenSnapshots(
            by=self.files.write.snapshot,
            last=max([self.last, *(it.delivery for it in self.files.deliveries[-1:])]),
            waiting=tuple(it.head.delivery for it in series.waiting),
            digest=series.digest,
            by_arrival=series.by_arrival,
            stepwise=is_stepwise,
        )

    def warnings(self, series: Series) -> Iterator[str]:
        table = self.files.dataset.name
        newest = series.counted[-1].head.delivery if series.counted else 0
        for each in series.waiting:
            if each.head.delivery > newest:
                yield (
                    f"{table}: the snapshot in {each.head.name}/ waits for a _SUCCESS file, as "
                    "earlier folders have one."
                )
        for each in series.too_late:
            if each.head.delivery > self.last:
                yield (
                    f"{table}: {each.head.name} came after a newer snapshot, and is passed over. "
                    "A history can place it only by a sequence_by that its rows carry."
                )

    def _with_those_retracted_since(self) -> Sequence[Delivery]:
        files = self.files
        if not files.cursor or (seen := files.cursor.retractions) == retractions(files.source):
            return files.deliveries
        loads = RetractedLoads.of(files.source).all
        return files.log.with_retracted({it.delivery for it in loads if it.retraction > seen})

    @cached_property
    def _current_names(self) -> dict[int, str]:
        return self.files.log.current_names()

    def _series(
        self, deliveries: Sequence[Delivery], waiting: Sequence[int] | None, *, by_arrival: bool
    ) -> Series:
        files = self.files
        if files.write.snapshot == "folder":
            found = by_folder(deliveries, self.markers, self._current_names)
        else:
            found = by_file(deliveries)
        by_head = {it.head.delivery: it for it in found}
        heads = [it.head for it in found]
        order = DeliveryOrder(heads, files.log.order, files.format, trusts_dates=True)
        ranked = [by_head[it.delivery] for it in order.ranked()]
        held = {*(_unmarked(ranked) if waiting is None else waiting)}
        complete = [it for it in ranked if it.head.delivery not in held]
        late = {*_overtaken(complete)} if by_arrival else set()
        counted = [it for it in complete if it.head.delivery not in late]
        stamps = sorted(it.head.delivery for it in counted)
        return Series(
            [it._replace(stamp=stamp) for it, stamp in zip(counted, stamps, strict=True)],
            [it for it in ranked if it.head.delivery in held],
            [it for it in ranked if it.head.delivery in late],
            order,
            by_arrival,
        )


def _unmarked(ranked: Sequence[FullSnapshot]) -> Iterator[int]:
    """Those that lack a marker, though one that is older or came earlier has one."""
    first = min((it.head.delivery for it in ranked if it.is_marked), default=None)
    is_expected = False
    for each in ranked:
        is_expected |= each.is_marked
        if not each.is_marked and first is not None and (is_expected or each.head.delivery > first):
            yield each.head.delivery


def _overtaken(ranked: Sequence[FullSnapshot]) -> Iterator[int]:
    """Those that bronze found only after a newer one."""
    earliest = None
    for each in reversed(ranked):
        found = each.head.found or 0
        if earliest is not None and found > earliest:
            yield each.head.delivery
        else:
            earliest = found
