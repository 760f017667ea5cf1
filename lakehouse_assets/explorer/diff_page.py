"""The page of a branch's differences from its original. It has no script, and escapes all text."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from lakehouse_assets.delta.diffing.rows import ADDED, DIFFERENCE, REMOVED, Difference
from lakehouse_assets.explorer.document import plain_document
from lakehouse_assets.explorer.text import clipped
from lakehouse_assets.model.cells import LONGEST_CELL, page_texts

_MOST_COLUMNS = 200


class _Html(str):
    """Markup. Any other text is escaped where it goes into an element."""

    __slots__ = ()


def diff_page(differences: Iterable[Difference]) -> str:
    cards, same = [], []
    for found in differences:
        if found.is_none:
            same.append(found.name)
        else:
            cards.append(_tag("section.card", *_card(found)))
    summary = f"{len(cards):,} of {len(cards) + len(same):,} table(s) differ from the original's."
    meaning = " An added row is only in the branch, and a removed one only in the original."
    heading = _tag("div", _tag("h1", "What the branch changes"), _tag("p.hint", summary, meaning))
    rest = [_tag("p.hint", f"The same in both: {', '.join(same)}.")] if same else []
    return plain_document(_tag("main", heading, *cards, *rest))


def _card(found: Difference) -> Iterator[_Html]:
    chips = [
        _tag("span.chip.added", f"{found.added:,} added"),
        _tag("span.chip.removed", f"{found.removed:,} removed"),
        *([_tag("span.chip.meta", f"only in the {found.only_in}")] if found.only_in else []),
    ]
    yield _tag("div.heading", _tag("h2", found.name), _tag("span", *chips))
    if columns := found.columns:
        pairs = (_tag("div", _tag("dt", name), _tag("dd", how)) for name, how in columns.items())
        yield _tag("h3", "Columns that differ")
        yield _tag("dl.pairs", *pairs)
    if total := found.added + found.removed:
        yield _tag("h3", f"{found.sample.height:,} of {total:,} row(s)")
        yield _tag("div.scroller", _sample(found), tabindex="0")


def _sample(found: Difference) -> _Html:
    """Keys come first, and then the columns that differ, so that a phone shows those."""
    known = [it for it in found.sample.columns if it != DIFFERENCE]
    names = list(dict.fromkeys([*found.keys, *found.columns, *known]))[:_MOST_COLUMNS]
    rows = list(zip(*(page_texts(found.sample[it]) for it in names), strict=True))
    sides, keys = found.sample[DIFFERENCE].to_list(), len(found.keys)

    def line(number: int) -> _Html:
        side, row = sides[number], rows[number]
        at = number + (1 if side == REMOVED else -1)
        is_pair = (
            keys and 0 <= at < len(rows) and sides[at] != side and rows[at][:keys] == row[:keys]
        )
        cells = _cells(row, rows[at] if is_pair else row)
        kind = "tr.fresh" if side == ADDED else "tr.removed"
        return _tag(kind, _tag("td", _tag(f"span.chip.{side}", side)), *cells)

    head = _tag("tr", *(_tag("th", it, scope="col") for it in ("row", *names)))
    return _tag("table", _tag("thead", head), _tag("tbody", *map(line, range(len(rows)))))


def _cells(row: Sequence[str | None], other: Sequence[str | None]) -> Iterator[_Html]:
    for text, theirs in zip(row, other, strict=True):
        kind = "td.value" + ".null" * (text is None) + ".differs" * (text != theirs)
        shown = "null" if text is None else clipped(text, LONGEST_CELL)
        yield _tag(kind, shown, title=shown)


def _tag(kind: str, *content: str, **attributes: str) -> _Html:
    """`kind` is the element's name and then its classes, with dots between."""
    name, *classes = kind.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    stated = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(it if isinstance(it, _Html) else escape(it) for it in content)
    return _Html(f"<{name}{stated}>{inner}</{name}>")
