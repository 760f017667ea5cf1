"""Counting a load's rows and rescued values, for its warnings and its check."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.ingest.schema.lost_digits import truncation_advice
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.schema import NOTHING_RESCUED
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState, LoadCounts

_SAMPLE_ROWS = 5
_SAMPLE_CHARACTERS = 500


@dataclass(frozen=True)
class Tally:
    """The rows of one refresh, over all of its commits."""

    rows: int = 0
    rescued: int = 0
    deliveries: tuple[int, ...] = ()
    """The first few that have a rescued row."""
    filled: frozenset[str] = frozenset()
    """The columns that have a value."""
    left_out: int = 0
    """The rows of files that were not data."""
    places: tuple[str, ...] = ()
    """Where the first few of those were."""

    def plus(self, rows: pl.DataFrame) -> "Tally":
        rescued, deliveries = rows["_rescued"].count(), self.deliveries
        if rescued:
            found = rows["_delivery"].filter(rows["_rescued"].is_not_null()).drop_nulls().unique()
            deliveries = tuple(dict.fromkeys([*deliveries, *found.sort()]))[:_SAMPLE_ROWS]
        filled = self.filled | {column.name for column in rows if column.count()}
        counts = self.rows + rows.height, self.rescued + rescued
        return Tally(*counts, deliveries, filled, self.left_out, self.places)

    def leaving_out(self, file: str, places: Sequence[str]) -> "Tally":
        shown = (*self.places, *(f"{file}: {it}" for it in places[:_SAMPLE_ROWS]))
        return replace(self, left_out=self.left_out + len(places), places=shown[:_SAMPLE_ROWS])

    @property
    def stored(self) -> LoadCounts:
        return LoadCounts(rows=self.rows, rescued=self.rescued, deliveries=self.deliveries)

    def warnings(
        self, target: Target, checks: Mapping[str, Check], before: Snapshot | None
    ) -> Iterator[str]:
        """Warn of rescued, left-out and renamed data. `before` is the table before the refresh."""
        source = target.dataset.source
        if self.left_out:
            yield (
                f"{target.name}: {self.left_out:,} row(s) are not data, and were left out: "
                f"{'; '.join(self.places)}{'; and more' * (self.left_out > len(self.places))}."
            )
        if self.rescued:
            examples = (
                " As in " + ", ".join(f"{name} {quoted(str(it)[:200])}" for name, it in row.items())
                for row in checks[NOTHING_RESCUED].sample
            )
            texts = (row["_rescued"] or "" for row in checks[NOTHING_RESCUED].sample)
            advice = truncation_advice(texts, source.schema or {}) if source else ""
            yield (
                f"{target.name}: {self.rescued:,} row(s) have a value that does not parse or fit "
                f"its type, so it is null, and _rescued has it.{next(examples, '')}{advice}"
            )
        elif source and self.rows and before is None:
            for name in sorted(set(source.schema or ()) - self.filled):
                yield f'{target.name}: schema names "{name}", which nothing fills. Is it misspelt?'
        if before is not None:
            had = set(before.metadata.schema)
            # The names that start with _ are ours, and some of them are null as a rule.
            came, went = (
                ", ".join(f'"{name}"' for name in sorted(names) if not name.startswith("_"))
                for names in (self.filled - had, had - self.filled)
            )
            if came and went:
                yield (
                    f"{target.name}: the new rows add {came}, and have no value in {went}. "
                    "If a column was renamed, join the two in silver with pl.coalesce."
                )


def rescued_check(target: Target, place: Sequence[str]) -> Check:
    """The check of the latest load. `place` has the columns that say where a row came from."""
    state = BronzeState.of(target.standing.content) or BronzeState()
    latest, snapshot = state.last_load, target.snapshot
    sample = pl.DataFrame()
    if latest.rescued and snapshot:
        wanted = pl.col("_delivery").is_in(latest.deliveries) & pl.col("_rescued").is_not_null()
        rows = reader(snapshot).scan(files_matching(snapshot.metadata, snapshot.files, wanted))
        shown = pl.col(*place, "_rescued").cast(pl.String).str.head(_SAMPLE_CHARACTERS)
        sample = rows.filter(wanted).head(_SAMPLE_ROWS).select(shown).collect()
    shown_rows = tuple(sample.to_dicts())
    return Check(action="warn", checked=latest.rows, failed=latest.rescued, sample=shown_rows)
