"""Finding the deliveries that the names of files stand for."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery, DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Ledger
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState

FileNames = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_NAMES_SHOWN = 5


def file_names(given: FileNames, landing: str) -> dict[str, tuple[str, ...]]:
    """Each name, with the values of `_file` that it may stand for."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    names = [*listed] if isinstance(listed, Iterable) else []
    if not names or not all(isinstance(it, str | os.PathLike) for it in names):
        raise DeclarationError(
            f'files is {given!r}. Name the files as _file does, as in files=["orders/day-2.csv"].'
        )
    found = {}
    for name in (it if isinstance(it, str) else PurePath(it).as_posix() for it in names):
        path = PurePath(name)
        under = [path.relative_to(landing).as_posix()] if path.is_relative_to(landing) else []
        found[name] = (name, *under)
    return found


@dataclass(frozen=True, eq=False)
class Loaded:
    """What a bronze table of files has loaded."""

    target: Target
    table: Snapshot

    @cached_property
    def log(self) -> DeliveryLog:
        return DeliveryLog.of(self.table)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.table.log, self.log.cursor.ledger)

    def named(self, names: Collection[str]) -> list[Delivery]:
        """All deliveries of the files that were loaded under one of the names, or else have it."""
        rows, is_named = self.log.frame(), pl.col("name").is_in(list(names))
        firsts = rows.filter(is_named)["first"]
        if firsts.is_empty() and not self.was_retracted(names):
            firsts = pl.Series([it.first for it in self.ledger.read(is_named)], dtype=pl.Int64)
        found = [
            Delivery(*it) for it in rows.filter(pl.col("first").is_in(firsts.implode())).rows()
        ]
        return sorted([*self._unrecorded(names), *found], key=lambda it: it.delivery)

    def was_retracted(self, names: Collection[str]) -> list[int]:
        numbers = {it.delivery for it in RetractedLoads.of(self.table).all}
        listed = self.log.with_retracted(numbers) if numbers else ()
        return [it.delivery for it in listed if it.delivery in numbers and it.name in names]

    def _unrecorded(self, names: Collection[str]) -> list[Delivery]:
        """A table that is older than its log of deliveries has some only in its rows."""
        state = BronzeState.of(self.target.standing.content) or BronzeState()
        if self.log.frame()["found"].count() + self.log.void_count >= state.last_delivery:
            return []
        rows = scan(self.table, ["_delivery", "_file"]).filter(pl.col("_file").is_in(list(names)))
        known = {None, *self.log.frame()["delivery"]}
        held = rows.unique().collect().rows()
        return [
            Delivery(number, name, None, number, None)
            for number, name in held
            if number not in known
        ]


def choose(
    tables: Sequence[Loaded], names: dict[str, tuple[str, ...]], only: Collection[int] | None
) -> dict[Loaded, list[Delivery]]:
    """The deliveries to retract from each table concerned. None, if that was done before."""
    chosen: dict[Loaded, dict[int, Delivery]] = {}
    numbers: set[int] = set()
    for name, spellings in names.items():
        is_known = False
        for table in tables:
            found = table.named(spellings)
            earlier = table.was_retracted(spellings) if only or not found else []
            if found or earlier:
                is_known = True
                numbers.update(earlier, (it.delivery for it in found))
                chosen.setdefault(table, {}).update({it.delivery: it for it in _among(found, only)})
        if not is_known:
            raise _unknown(name, tables)
    for number in sorted({*(only or ())} - numbers):
        raise DeclarationError(
            f"Delivery {number} is not of {', '.join(names)}, whose deliveries are "
            f"{', '.join(map(str, sorted(numbers)))}. Nothing was retracted."
        )
    return {table: [found[at] for at in sorted(found)] for table, found in chosen.items()}


def _among(found: Sequence[Delivery], only: Collection[int] | None) -> Sequence[Delivery]:
    if only is None:
        return found
    firsts = {it.first for it in found if it.delivery in only}
    whole = [it for it in found if it.first in firsts]
    if left := [it for it in whole if it.delivery not in only]:
        parts = ", ".join(str(it.delivery) for it in whole if it.first == left[0].first)
        raise DeclarationError(
            f"{left[0].name} grew, and its deliveries {parts} are one file, so they are retracted "
            "together. Name them all, then put the file right: it is loaded whole. Nothing was "
            "retracted."
        )
    return whole


def _unknown(name: str, tables: Sequence[Loaded]) -> DeclarationError:
    if not tables:
        return DeclarationError(
            f"{name} cannot be retracted: the pipeline has no bronze table that has loaded files."
        )
    known = list(dict.fromkeys(each for it in tables for each in it.log.frame()["name"][::-1]))
    ending = [it for it in known if PurePath(it).name.lower() == PurePath(name).name.lower()]
    near = ending or difflib.get_close_matches(name, known[:10_000], _NAMES_SHOWN, 0.5)
    if near:
        hint = f"Did you mean {', '.join(near[:_NAMES_SHOWN])}?"
    else:
        hint = f"The latest are {', '.join(known[:_NAMES_SHOWN])}." if known else "It holds none."
    return DeclarationError(
        f"No file {name} was loaded into {' or '.join(it.table.name for it in tables)}, so nothing "
        f"was retracted. {hint} A file that has not been loaded yet only needs deleting."
    )
