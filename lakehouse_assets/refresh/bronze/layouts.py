"""What a bronze table remembers of its files' layout, which its rows no longer show."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.ingest.reparsing import UNKNOWN
from lakehouse_assets.ingest.schema.twins import Twins, possible_twins
from lakehouse_assets.model.sources.files import Source
from lakehouse_assets.model.sources.schema import is_reserved

_KEY = "layouts"
_WITHOUT_HEADER = ("json", "jsonl", "debezium")


@dataclass(frozen=True)
class Layouts:
    kinds: list[str] = field(default_factory=list)
    """The formats that were loaded."""
    header: list[str] | None = None
    """That of the last file which had one."""
    renames: list[Json] = field(default_factory=list)
    """Each header that lacked columns (`went`) and brought new ones (`came`)."""
    twins: dict[str, bool] | None = None
    """The columns that hold a header in another case, and whether that is sure."""

    @classmethod
    def of(cls, content: Json) -> Self:
        """From a bronze table's state."""
        return cls(**content[_KEY]) if _KEY in content else cls([UNKNOWN] if content else [])

    def twins_for(self, source: Source | None, columns: Collection[str]) -> Twins:
        return Twins(source, possible_twins(columns) if self.twins is None else self.twins)

    @property
    def stored(self) -> Json:
        return {_KEY: asdict(self)}

    def after(
        self, kind: str, header: Sequence[str], known: Collection[str], declared: Collection[str]
    ) -> Self:
        """With a file of this `kind`. `known` are the columns that the table had before it."""
        layouts = replace(self, kinds=sorted({*self.kinds, kind}))
        if kind in _WITHOUT_HEADER:
            return layouts
        names = [it for it in header if not is_reserved(it)]
        old = {*known, *declared, *(self.header or ())}
        came = [it for it in names if it not in old]
        before = self.header if self.header is not None else known if UNKNOWN in self.kinds else ()
        # A late file with an old header does not make the next new column a rename.
        replaced = {
            it for each in self.renames if {*each["came"]} & {*names} for it in each["went"]
        }
        went = [it for it in before if it not in names and it not in replaced]
        renames = [*self.renames, {"went": went, "came": came}] if came and went else self.renames
        return replace(layouts, header=names, renames=renames)
