"""Windows: the few ranges of a large bucket's keys in which new objects are likely to show.

A listing costs a request for each thousand keys, and a window costs one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from typing import NamedTuple

import xxhash

from lakehouse_assets.ingest.files.bucket import Bucket, StoredObject

PAGE_KEYS = 1000
_MOST_WINDOWS = 4
_RECENT_OBJECTS = 200


class Window(NamedTuple):
    after: str
    until: str | None
    """None for the window at the end."""
    digest: str
    """Of the objects in it that matter."""


def choose_windows(objects: Sequence[StoredObject], matters: Callable[[str], bool]) -> list[Window]:
    """Windows around the last key that matters, and around the objects that were put last.

    None where they would save no request, or where the store does not list keys in order.
    """
    if len(objects) <= _MOST_WINDOWS * PAGE_KEYS:
        return []
    if not all(a.key < b.key for a, b in pairwise(objects)):
        return []
    reach, spans = PAGE_KEYS * 2 // 5, list[range]()
    for at in _likely_places(objects, matters):
        if len(spans) < _MOST_WINDOWS and not any(at in span for span in spans):
            spans.append(range(max(at - reach, 0), at + reach + 1))
    return [
        Window(
            objects[span.start - 1].key if span.start else "",
            objects[span.stop - 1].key if span.stop < len(objects) else None,
            _digest(objects[span.start : span.stop], matters),
        )
        for span in spans
    ]


def look_through(
    bucket: Bucket, prefix: str, windows: Sequence[Window], matters: Callable[[str], bool]
) -> list[Window]:
    def look(window: Window) -> Window:
        listed = bucket.listing(prefix, window.after, window.until)
        # The client drops the slash of a folder's marker, which is then listed after itself.
        objects = (it for it in listed if it.key > window.after)
        return window._replace(digest=_digest(objects, matters))

    with ThreadPoolExecutor(_MOST_WINDOWS) as pool:
        return list(pool.map(look, windows))


def _likely_places(
    objects: Sequence[StoredObject], matters: Callable[[str], bool]
) -> Iterator[int]:
    places = range(len(objects) - 1, -1, -1)
    yield next((at for at in places if matters(objects[at].key)), places[0])
    newest = sorted(places, key=lambda at: -objects[at].modified)
    yield from islice((at for at in newest if matters(objects[at].key)), _RECENT_OBJECTS)


def _digest(objects: Iterable[StoredObject], matters: Callable[[str], bool]) -> str:
    listed = [tuple(it) for it in objects if matters(it.key)]
    return xxhash.xxh3_128_hexdigest(ascii(listed).encode())
