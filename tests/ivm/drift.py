"""A Polars whose plans have another format. It writes and reads them as a later release might."""

import io
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import msgpack
import polars as pl

HEADER = 79
_META = type(pl.col("a").meta)


def _mapped(raw, change):
    if isinstance(raw, dict):
        return change({key: _mapped(value, change) for key, value in raw.items()})
    return [_mapped(item, change) for item in raw] if isinstance(raw, list) else raw


def _editing(there, back):
    def way(change):
        def edit(data, header):
            raw = msgpack.unpackb(data[header:], strict_map_key=False)
            return data[:header] + msgpack.packb(_mapped(raw, change))

        return edit

    return way(there), way(back)


def _renaming(*names):
    new = {name: name + "2" for name in names}
    old = {name + "2": name for name in names}
    return _editing(
        *(lambda it, to=to: {to.get(k, k): v for k, v in it.items()} for to in (new, old))
    )


_FORMATS = {
    "a longer header": (lambda data, at: bytes(at and 8) + data, lambda data, at: data[at and 8 :]),
    "another encoding": (lambda data, _: data[::-1], lambda data, _: data[::-1]),
    "renamed steps": _renaming("Select", "HStack", "Filter", "GroupBy", "Join"),
    "renamed scans": _renaming("Scan"),
    "renamed expressions": _renaming("Column", "Selector", "BinaryExpr"),
    "renamed fields": _renaming("input", "input_left", "expr"),
    "a new option": _editing(
        lambda it: it | {"new": True} if {"predicate", "options", "aggs"} & set(it) else it,
        lambda it: {key: value for key, value in it.items() if key != "new"},
    ),
}
KINDS = tuple(_FORMATS)


def flipped(option):
    """A format that reads as before, but in which one flag has the opposite meaning."""

    def flip(it):
        if isinstance(value := it.get(option), bool | list):
            return it | {option: [not v for v in value] if isinstance(value, list) else not value}
        return it

    return _editing(flip, flip)


@contextmanager
def drifted(kind):
    """`kind` is one of `KINDS`, or what `flipped` gives."""
    write, read = _FORMATS.get(kind, kind)

    def writing(owner, header):
        plain = owner.serialize
        return patch.object(owner, "serialize", lambda self: write(plain(self), header))

    def reading(owner, header):
        plain = owner.deserialize
        return patch.object(
            owner, "deserialize", lambda source: plain(io.BytesIO(read(source.read(), header)))
        )

    with ExitStack() as stack:
        stack.enter_context(patch.object(pl, "__version__", "2.99.0"))
        for each in (writing(pl.LazyFrame, HEADER), reading(pl.LazyFrame, HEADER)):
            stack.enter_context(each)
        for each in (writing(_META, 0), reading(pl.Expr, 0)):
            stack.enter_context(each)
        yield
