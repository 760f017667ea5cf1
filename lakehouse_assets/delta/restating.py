"""Adding column statistics to the action of a file that was written without them."""

from collections.abc import Sequence

from lakehouse_assets.delta import statistics
from lakehouse_assets.delta.actions import DataFile
from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.reading import Reader


def with_statistics(
    log: Log, metadata: Metadata, file: DataFile, names: Sequence[str]
) -> DataFile | None:
    """The file's action with statistics of these columns. None if it has them already."""
    columns = [metadata.columns[name] for name in names]
    if not (lacking := [column for column in columns if not statistics.covers(file, column)]):
        return None
    whole = DataFile({**file.action, "deletionVector": None})
    rows = Reader(log, lacking, metadata.mapping).scan([whole]).collect()
    return DataFile({**file.action, "stats": statistics.extended(file, rows, lacking)})
