"""Giving a bronze table's columns the types that its source declares now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.retyping import CHANGE_COLUMN, described, rewrite, with_types
from lakehouse_assets.delta.protocol.schema import widens
from lakehouse_assets.delta.protocol.widening import exactly, stored_type
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction.transaction import batches
from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.reparsing import Reparser
from lakehouse_assets.refresh.bronze.event_order import EventOrder
from lakehouse_assets.refresh.bronze.rescued import Tally
from lakehouse_assets.refresh.bronze.staging import retyping_transaction
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState


class DeclaredTypes:
    """A rewrite to the source's declared types. `types` has the columns that must change."""

    def __init__(self, target: Target) -> None:
        assert target.snapshot is not None
        assert target.dataset.source is not None
        self._target, self._snapshot, self._source = target, target.snapshot, target.dataset.source
        self._state = BronzeState.of(target.standing.content) or BronzeState()
        held = self._snapshot.metadata.schema
        self._declared = {
            name: _with_fields_of(held[name], dtype)
            for name, dtype in (self._source.schema or {}).items()
            if name in held and _with_fields_of(held[name], stored_type(dtype)) != held[name]
        }
        self.types = {name: stored_type(dtype) for name, dtype in self._declared.items()}
        if self.types:
            with_types(self._snapshot.metadata, self.types)  # Some cannot partition a table.
        fields = ", ".join(f'"{name}" to {dtype}' for name, dtype in self.types.items())
        change = described(held, self.types) or fields
        self.reason = f"It is rewritten to change {change}." if change else ""
        self.warnings: list[str] = []

    def carry_out(self) -> Snapshot:
        target, held, tally = self._target, self._snapshot.metadata.schema, Tally()
        parser = Reparser(self._source, self._declared, self._state.layouts.kinds, self._delivered)
        kept = [name for name, it in self._declared.items() if _takes_all(held[name], it)]

        def convert(old: pl.DataFrame) -> pl.DataFrame:
            nonlocal tally
            new = parser.rows(old, {it: exactly("", old[it], self.types[it]) for it in kept})
            tally = tally.plus(new)
            return new

        with retyping_transaction(target, self.types) as transaction:
            try:
                stated = rewrite(transaction, convert, telltale="_rescued")
            except BadFileError as error:
                raise BadFileError(
                    f"{target.name}: its columns keep their types for now, because of {error}"
                ) from error
            if state := carried_over(self._snapshot):
                events = EventOrder(target).retyped(self.types) or self._state.events
                content = structs.replace(self._state, events=events, last_load=tally.stored)
                transaction.state = replace(state, content=content)
            snapshot = transaction.commit(CHANGE_COLUMN, stated)
        if parser.rescued:
            self.warnings.append(
                f"{target.name}: {parser.rescued:,} stored row(s) have a value that does not parse "
                "or fit its new type, so it is null, and _rescued has it."
            )
        return snapshot

    def _delivered(self, delivery: int, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        rows = skipping_scan(self._snapshot).filter(pl.col("_delivery") == delivery)
        return batches(rows.select("_delivery", *columns))


def _takes_all(held: pl.DataType, declared: pl.DataType) -> bool:
    """Whether every held value fits. Not so for an unsigned type, which is stored as signed."""
    return declared == stored_type(declared) and widens(held, declared)


def _with_fields_of(held: Any, declared: Any) -> Any:
    """The declared type, with the held struct fields that it no longer names."""
    if isinstance(held, pl.Struct) and isinstance(declared, pl.Struct):
        old = held.to_schema()
        new = {
            it.name: _with_fields_of(old.get(it.name, it.dtype), it.dtype) for it in declared.fields
        }
        return pl.Struct({**old, **new})
    if isinstance(held, pl.List) and isinstance(declared, pl.List):
        return pl.List(_with_fields_of(held.inner, declared.inner))
    return declared
