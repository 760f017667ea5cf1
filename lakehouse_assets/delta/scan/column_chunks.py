"""Fetching the column chunks that a lookup needs from an object store, in few requests.

Polars would fetch each file's footer again, and make a request for each row group even where
they lie side by side. So it is handed a copy of the file that has zeros for all it does not read.
"""

import io
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import pyarrow.parquet as pq

from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.reading import Reader
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.storage.store import fetch_each

Span = tuple[int, int]

# A larger file is left to Polars, which does not hold all that it fetches.
_LARGEST_FILE_BYTES = 160 << 20
_REQUEST_BYTES = 8 << 20
# So small a gap is sooner read than passed over.
_TRIFLING_GAP = 32 << 10
# Where a file needs more than one round of requests, these bound what is read to save some.
_FEW_REQUESTS, _WIDEST_GAP, _MOST_WASTED_BYTES = 16, 1 << 20, 6 << 20


def sparse_copies(
    source: Reader, groups: Mapping[DataFile, Sequence[int]]
) -> dict[DataFile, bytes]:
    """Of files on an object store, copies that have `source`'s columns in these row groups."""
    store = source.log.store
    if not is_url(store.uri):
        return {}
    copies: dict[DataFile, io.BytesIO] = {}
    requests: list[tuple[DataFile, Span]] = []
    for file, numbers in groups.items():
        footer, names = read_footer(source.log, file).parquet, source.native_names(file)
        if names is None or file.size > _LARGEST_FILE_BYTES:
            continue
        spans = _chunks(footer, numbers, names)
        if spans and all(0 < start <= end <= file.size for start, end in spans):
            copies[file] = _blank(footer, file.size)
            requests += ((file, span) for span in coalesced(spans))

    def fetch(request: tuple[DataFile, Span]) -> bytes:
        file, (start, end) = request
        with store.open(file.path, file.size) as stream:
            stream.seek(start)
            return bytes(stream.read(end - start))

    for (file, span), data in zip(requests, fetch_each(store, fetch, requests), strict=True):
        if len(data) != span[1] - span[0]:
            raise OSError(f"{file.path} is shorter than the log says")
        copies[file].seek(span[0])
        copies[file].write(data)
    return {file: copy.getvalue() for file, copy in copies.items()}


def coalesced(spans: Sequence[Span]) -> list[Span]:
    """The ranges to request for these. The narrowest gaps are read along with them."""
    spans = sorted(spans)
    gaps = sorted((after[0] - before[1], at) for at, (before, after) in enumerate(pairwise(spans)))
    closed, wasted = set[int](), 0
    for gap, at in gaps:
        if gap > _TRIFLING_GAP:
            wasted += gap
            is_few = len(spans) - len(closed) <= _FEW_REQUESTS
            if is_few or gap > _WIDEST_GAP or wasted > _MOST_WASTED_BYTES:
                break
        closed.add(at)
    joined: list[Span] = []
    for at, (start, end) in enumerate(spans):
        if at - 1 in closed:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return [
        (at, min(at + _REQUEST_BYTES, end))
        for start, end in joined
        for at in range(start, end, _REQUEST_BYTES)
    ]


def _chunks(footer: pq.FileMetaData, groups: Sequence[int], names: Collection[str]) -> list[Span]:
    """Empty if a chunk has a Bloom filter, which Polars might look for."""
    inner = tuple(f"{name}." for name in names)
    paths = (footer.schema.column(at).path for at in range(footer.num_columns))
    leaves = [at for at, path in enumerate(paths) if path in names or path.startswith(inner)]
    spans = []
    for group in map(footer.row_group, groups):
        for chunk in map(group.column, leaves):
            if getattr(chunk, "bloom_filter_offset", None):
                return []
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            spans.append((start, start + chunk.total_compressed_size))
    return spans


def _blank(footer: pq.FileMetaData, size: int) -> io.BytesIO:
    """Zeros, which take no memory until they are written over, and then the footer."""
    footer.write_metadata_file(ending := io.BytesIO())
    copy = io.BytesIO(bytes(size + ending.tell()))
    copy.write(b"PAR1")
    copy.seek(size)
    copy.write(ending.getvalue())
    return copy
