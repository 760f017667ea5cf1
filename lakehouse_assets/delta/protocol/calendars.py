"""Converting dates and timestamps from Spark's LEGACY calendar, Julian before 15 October 1582."""

from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.errors import UnsupportedTableError

# In days since 1970.
_REFORM, _YEAR_1900, _MARCH_OF_YEAR_0 = -141_427, -25_567, -719_470
_DAY_US = 86_400_000_000
_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z")


@dataclass(frozen=True)
class LegacyCalendar:
    """Which of a file's types are in the legacy calendar, and the writer's time zone."""

    dates: bool
    timestamps: bool
    zone: str

    def converted(self, values: pa.Array, place: str) -> pa.Array:
        """The same year, month and day in today's calendar. `place` names them in an error."""
        if self.dates and values.type == pa.date32():
            days = pl.Series(values.cast(pa.int32()))
            return (days + _shift(days)).to_arrow().cast(values.type)
        if not (self.timestamps and pa.types.is_timestamp(values.type) and values.type.tz):
            return values
        micros = pl.Series(values.cast(pa.int64()))
        if self.zone not in _UTC and (micros < _YEAR_1900 * _DAY_US).any():
            raise UnsupportedTableError(
                f"{place} has a timestamp before 1900 in Spark's LEGACY calendar, whose offsets "
                f"for {self.zone} only Java knows. Have Spark write the table again with "
                "spark.sql.parquet.datetimeRebaseModeInWrite and int96RebaseModeInWrite set to "
                "CORRECTED."
            )
        return (micros + _shift(micros // _DAY_US) * _DAY_US).to_arrow().cast(values.type)


def legacy_calendar(footer: pq.FileMetaData) -> LegacyCalendar | None:
    """The file's legacy calendar, if Spark used one and a value may be old enough to differ."""
    meta = footer.metadata or {}
    if (version := meta.get(b"org.apache.spark.version")) is None:
        return None
    leaves = [footer.schema.column(index) for index in range(footer.num_columns)]
    dates = timestamps = version < b"3.0.0" or b"org.apache.spark.legacyDateTime" in meta
    if has_int96 := any(leaf.physical_type == "INT96" for leaf in leaves):
        timestamps = version < b"3.1.0" or b"org.apache.spark.legacyINT96" in meta
    if (timestamps and has_int96) or (dates and _may_be_early(footer)):
        zone = meta.get(b"org.apache.spark.timeZone", b"UTC").decode(errors="replace")
        return LegacyCalendar(dates, timestamps, zone)
    return None


def _may_be_early(footer: pq.FileMetaData) -> bool:
    for index in range(footer.num_columns):
        # A timestamp's bounds can be in any unit, so all before 1970 count.
        least = {"DATE": _REFORM, "TIMESTAMP": 0}.get(footer.schema.column(index).logical_type.type)
        for group in range(footer.num_row_groups if least is not None else 0):
            stats = footer.row_group(group).column(index).statistics
            if stats is None or not stats.has_min_max or stats.min_raw < least:
                return True
    return False


def _shift(days: pl.Series) -> pl.Series:
    """The leap days that only the Julian calendar has had, by years that start in March."""
    year = (4 * (days.cast(pl.Int64) - _MARCH_OF_YEAR_0) + 3) // 1461
    return ((2 - year // 100 + year // 400) * (days < _REFORM)).cast(days.dtype)
