"""The rows of a CSV file or a sheet that are not data: a header that comes again, and totals."""

import re
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from math import isclose

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.ingest.schema.spellings import is_missing, number_readings

TOTAL = r"(?:grand )?totals?|sum"
_LABEL = re.compile(rf"(?i)\s*(?:{TOTAL}):?\s*")
# A byte-order mark before a quoted name leaves its quotes in the field.
_AROUND = ' \t\ufeff"'
_SIEVED_NAMES = 200
_Sums = dict[tuple[str, str], float]
"""By column and decimal mark."""


def data_rows(
    chunks: Iterable[Chunk], reread: Callable[[], Iterable[Chunk]], typed: Set[str]
) -> Iterator[Chunk]:
    """Leave such rows out, and say so in `left_out`. `typed` are the columns that are not text.

    Only a row with a total's label makes it read the file again, for the sums.
    """
    above, start, count = _Above(reread), 0, 0
    held: Chunk | None = None

    def is_total(row: Chunk, at: int) -> bool:
        return above.are_summed_by(row, at, start)

    def ending(row: Chunk, at: int) -> Chunk:
        if not is_total(row, at):
            return row
        return replace(row.slice(0, 0), left_out=(f"{row.place(0)} (the sums above it)",))

    for chunk in chunks:
        if not (height := chunk.frame.height):
            yield chunk
            continue
        repeats = _repeats(chunk, typed)
        if held:
            yield ending(held, count - 1) if repeats[:1] == [0] else held
        held, notes = None, {}
        for at in repeats:
            if (
                at
                and _is_labelled(chunk, at - 1)
                and is_total(chunk.slice(at - 1, 1), count + at - 1)
            ):
                notes[at - 1] = "the sums above it"
            notes[at], start = "the header again", count + at + 1
        # Only what follows shows whether it is the last of its table.
        if height - 1 not in notes and _is_labelled(chunk, height - 1):
            held, chunk = chunk.slice(height - 1, 1), chunk.slice(0, height - 1)
        count += height
        yield _without(chunk, notes) if notes else chunk
    if held:
        yield ending(held, count - 1)


def _without(chunk: Chunk, notes: dict[int, str]) -> Chunk:
    rows = pl.int_range(chunk.frame.height, eager=True)
    kept = rows.filter(~rows.is_in(list(notes)))
    return replace(
        chunk,
        frame=chunk.frame[kept],
        place=lambda at: chunk.place(kept[at]),
        exact={name: column[kept] for name, column in chunk.exact.items()},
        left_out=tuple(f"{chunk.place(at)} ({why})" for at, why in notes.items()),
    )


def _repeats(chunk: Chunk, typed: Set[str]) -> list[int]:
    headers = {name: it.strip(_AROUND) for name, it in chunk.headers.items()}
    if not headers or _has_only_figures(chunk.frame, headers):
        return []
    names = [loose(headers.get(it, "")) for it in chunk.frame.columns]
    first, repeats = chunk.frame[next(iter(headers))], []
    sieve = _sieve(tuple(headers.values())[:_SIEVED_NAMES])
    suspects = first.str.contains(sieve).arg_true()
    for name in list(headers)[1:3] if len(suspects) > 0 and len(headers) <= _SIEVED_NAMES else ():
        suspects = suspects.filter(chunk.frame[name].gather(suspects).str.contains(sieve))
    for at in suspects:
        row = [loose((it or "").strip(_AROUND)) for it in chunk.frame.row(at)]
        # In a lone column of words, the header's word may be a value too.
        if row == names and (len(headers) > 1 or first.name in typed or first[at][0] == "\ufeff"):
            repeats.append(at)
        elif row != names and sorted(row) == sorted(names):
            raise BadFileError(
                f"{chunk.place(at)}: the header comes again, with its columns in another order. "
                "Deliver each export as a file of its own."
            )
    return repeats


def _has_only_figures(frame: pl.DataFrame, headers: dict[str, str]) -> bool:
    """Whether some column has no name in it, which its least and greatest values show quickly."""
    if any(it.lstrip()[:1].isdigit() for it in headers.values()):
        return False
    column = next((frame[it] for it in headers if (frame[it][0] or "")[:1].isdigit()), None)
    return column is not None and str(column.min()) >= "0" and str(column.max()) < ":"


def _sieve(headers: tuple[str, ...]) -> str:
    """Give a pattern for any of them, in any case and with any gaps. Long ones are cut."""
    names = (re.sub(r"[\s_-]", "", it) for it in headers)
    gap = r'[ \t\r\n\x{feff}"_-]*'
    forms = (gap.join([*map(pl.escape_regex, it[:16]), "$" * (len(it) <= 16)]) for it in names)
    return f"(?i)^{gap}(?:{'|'.join(forms)})"


def _is_labelled(chunk: Chunk, at: int) -> bool:
    label = next((it for it in chunk.frame.row(at) if it and it.strip()), "")
    return bool(_LABEL.fullmatch(label))


def _holds(row: Chunk, sums: _Sums) -> bool:
    """Whether it has figures beside its label, and each is its column's sum by either mark."""
    figures = [it for it in row.frame if it[0] and not is_missing(it)[0]][1:]
    return bool(figures) and all(
        any(
            it[0] is not None and isclose(it[0], sums.get((cell.name, it.name), 0), abs_tol=1e-6)
            for it in _numbers(cell)
        )
        for cell in figures
    )


def _numbers(text: pl.Series) -> pl.DataFrame:
    plain = text.str.replace_all(r"\p{Sc}", "")
    return number_readings(plain, pl.Float64()).cast(pl.Float64, strict=False)


def _add(sums: _Sums, more: _Sums) -> None:
    sums.update({key: sums.get(key, 0) + it for key, it in more.items()})


class _Above:
    """A second pass over the file, which goes only as far as it is asked to."""

    def __init__(self, reread: Callable[[], Iterable[Chunk]]) -> None:
        self._frames = (it.frame for read in [reread] for it in read())
        self._at, self._rest = 0, pl.DataFrame()
        self._in_all: _Sums = {}

    def are_summed_by(self, row: Chunk, at: int, start: int) -> bool:
        """Whether the row at that place sums those from `start`, or all the rows of data."""
        _add(self._in_all, self._sums_up_to(start))
        _add(self._in_all, own := self._sums_up_to(at))
        is_total = start < at and (_holds(row, own) or _holds(row, self._in_all))
        if is_total:
            self._sums_up_to(at + 1)
        return is_total

    def _sums_up_to(self, stop: int) -> _Sums:
        sums: _Sums = {}
        while self._at < stop:
            frame = self._rest if self._rest.height else next(self._frames, None)
            if frame is None:  # It has changed, which the load will notice.
                break
            frame, self._rest = frame.head(stop - self._at), frame.slice(stop - self._at)
            self._at += frame.height
            for column in frame:
                _add(sums, {(column.name, it.name): float(it.sum()) for it in _numbers(column)})
        return sums
