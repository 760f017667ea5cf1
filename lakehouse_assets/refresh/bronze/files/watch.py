"""What lets a sensor watch a large bucket without listing all of it at each tick.

It only says whether to start a run. A run lists everything, so it sees every file that has
landed, and their order, moves and parts are what they would be with no watch.
"""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from lakehouse_assets.ingest.files.landing import Listing, is_in_bucket, list_windows
from lakehouse_assets.ingest.files.windows import PAGE_KEYS, Window
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.refresh.bronze.files.ledger import Hints
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.storage import clock

_WATCH = "watch"
_MS_FOR_A_PAGE, _LONGEST_MS = 15_000, 300_000
"""The time until the next whole listing: a tick for each of its requests, within a bound."""


class _Watch(msgspec.Struct, frozen=True):
    subject: str
    """The version of the table and the declaration for which a listing left nothing to do."""
    windows: list[Window]
    since: int
    until: int


def keep_watch(
    hints: Hints, target: Target, source: FileOptions, landing: str, listing: Listing, at: int
) -> None:
    """Note that the table needs nothing more of a listing that began at the time `at`."""
    if not (listing.windows and target.snapshot):
        return
    lasts = min(listing.objects // PAGE_KEYS * _MS_FOR_A_PAGE, _LONGEST_MS)
    watch = _Watch(_subject(target, source, landing), [*listing.windows], at, at + lasts)
    earlier = _in_force(hints, watch.subject)
    if earlier and earlier.windows == watch.windows:
        watch = earlier  # So a refresh with nothing new writes nothing.
    hints.keep(_WATCH, msgspec.json.encode(watch).decode())


def glance(
    target: Target, source: FileOptions, landing: str, options: Mapping[str, str] | None
) -> str | None:
    """See `Source.glance`."""
    if not (target.snapshot and is_in_bucket(source, landing)):
        return None
    if (watch := _in_force(Hints(target.log), _subject(target, source, landing))) is None:
        return None
    windows = list_windows(source, landing, options, watch.windows)
    return "" if windows == watch.windows else digest_of([watch.subject, windows])


def _in_force(hints: Hints, subject: str) -> _Watch | None:
    with suppress(msgspec.MsgspecError, TypeError):
        watch = msgspec.json.decode(hints.note(_WATCH) or "", type=_Watch)
        if watch.subject == subject and watch.since <= clock.now_ms() < watch.until:
            return watch
    return None


def _subject(target: Target, source: FileOptions, landing: str) -> str:
    assert target.snapshot is not None
    declared = digests_for(Hints).of_value(vars(source))
    return digest_of([target.snapshot.metadata.id, target.snapshot.version, declared, landing])
