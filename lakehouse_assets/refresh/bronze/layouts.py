"""Recording the formats and headers of loaded files, which the rows no longer show."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from lakehouse_assets.ingest.reparsing import UNKNOWN
from lakehouse_assets.ingest.schema.twins import Twins, possible_twins
from lakehouse_assets.model.sources.schema import is_reserved
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.state.bronze import HeaderChange, Layouts

_WITHOUT_HEADER = ("json", "jsonl", "debezium")


def twins_for(layouts: Layouts, source: Source | None, columns: Collection[str]) -> Twins:
    return Twins(source, possible_twins(columns) if layouts.twins is None else layouts.twins)


def with_file(
    layouts: Layouts, kind: str, header: Sequence[str], known: Sequence[str], source: Source
) -> Layouts:
    """Record a file's format and header. `known` are the columns that the table had before it."""
    kinds, renames = tuple(sorted({*layouts.kinds, kind})), layouts.renames
    if kind in _WITHOUT_HEADER:
        return replace(layouts, kinds=kinds)
    names = tuple(it for it in header if not is_reserved(it))
    old = {*known, *(source.schema or ()), *(layouts.header or ())}
    came = tuple(it for it in names if it not in old)
    unrecorded = known if UNKNOWN in layouts.kinds else ()
    before = unrecorded if layouts.header is None else layouts.header
    # A late file with an old header does not make the next new column a rename.
    replaced = {it for each in renames if {*each.came} & {*names} for it in each.went}
    went = tuple(it for it in before if it not in names and it not in replaced)
    if came and went:
        renames += (HeaderChange(went=went, came=came),)
    return replace(layouts, kinds=kinds, header=names, renames=renames)
