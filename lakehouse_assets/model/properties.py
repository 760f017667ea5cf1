"""Delta table properties, checked before they are stored."""

import re
from collections.abc import Mapping
from datetime import timedelta

from lakehouse_assets.errors import DeclarationError

CHANGE_FEED = "delta.enableChangeDataFeed"
DELETION_VECTORS = "delta.enableDeletionVectors"
COMMIT_TIMESTAMPS = "delta.enableInCommitTimestamps"
APPEND_ONLY = "delta.appendOnly"
CHECKPOINT_INTERVAL = "delta.checkpointInterval"
TARGET_FILE_SIZE = "delta.targetFileSize"
INDEXED_COLUMNS = "delta.dataSkippingNumIndexedCols"
AUTO_COMPACT = "delta.autoOptimize.autoCompact"
COLUMN_MAPPING = "delta.columnMapping.mode"
FILE_RETENTION = "delta.deletedFileRetentionDuration"
LOG_RETENTION = "delta.logRetentionDuration"
ERASING = "lakehouse.erasing"
"""Names an erasure, until the rows are out of every table."""
MAX_LAG = "lakehouse.maxConsumerLag"
ICEBERG = "lakehouse.iceberg"
TUNED_FOR_REWRITES = "lakehouse.tuneFileSizesForRewrites"
MATERIALIZED_VIEW = "lakehouse.materializedView"
CONSTRAINT_PREFIX = "delta.constraints."

_SWITCH = ("true|false", '"true" or "false"')
_MODE = ("none|name|id", '"name", "id" or "none"')
_COUNT = ("[1-9][0-9]*", "a whole number above zero")
# delta-rs silently takes the default for any other spelling.
_INTERVAL = (
    "interval [0-9]+ (second|minute|hour|day|week)s?",
    'one amount and unit, such as "interval 30 days"',
)
_FORMS = {
    CHANGE_FEED: _SWITCH,
    DELETION_VECTORS: _SWITCH,
    COMMIT_TIMESTAMPS: _SWITCH,
    APPEND_ONLY: _SWITCH,
    CHECKPOINT_INTERVAL: _COUNT,
    TARGET_FILE_SIZE: (_COUNT[0], "a number of bytes"),
    INDEXED_COLUMNS: ("-1|[0-9]+", "a number of columns, or -1 for all"),
    FILE_RETENTION: _INTERVAL,
    LOG_RETENTION: _INTERVAL,
    MAX_LAG: _INTERVAL,
    ICEBERG: _SWITCH,
    TUNED_FOR_REWRITES: _SWITCH,
    COLUMN_MAPPING: _MODE,
    "delta.enableExpiredLogCleanup": _SWITCH,
    "delta.autoOptimize.optimizeWrite": _SWITCH,
    AUTO_COMPACT: _SWITCH,
    "delta.isolationLevel": ("(write)?serializable", '"Serializable" or "WriteSerializable"'),
}
_AMOUNT = r"([0-9]{1,9}) *(microsecond|millisecond|second|minute|hour|day|week)s?"


def parse_duration(text: str) -> timedelta | None:
    """Read an interval as Spark does: "interval 1 day 12 hours" is 36 hours."""
    amounts = " ".join(text.lower().split()).removeprefix("interval ")
    if not re.fullmatch(f"(?:{_AMOUNT} ?)+", amounts):
        return None
    try:
        found = re.findall(_AMOUNT, amounts)
        return sum((timedelta(**{f"{unit}s": int(count)}) for count, unit in found), timedelta())
    except OverflowError:
        return None


def spelled(key: str) -> str:
    """A known property's name in its usual case, since Delta accepts any."""
    return next((known for known in _FORMS if known.lower() == key.lower()), key)


def is_settable(key: str) -> bool:
    """False for constraints, and for the `delta.` properties that only a writer sets."""
    return spelled(key) in _FORMS or not key.lower().startswith("delta.")


def check_properties(table: str, properties: Mapping[str, object]) -> dict[str, str]:
    """Validate properties, and normalise their spelling. Unknown `delta.` ones are refused."""
    checked = {}
    for written, given in properties.items():
        key = spelled(written)
        value = str(given).lower() if isinstance(given, bool) else str(given)
        if key in _FORMS:
            pattern, advice = _FORMS[key]
            if _FORMS[key] is _INTERVAL:
                value = "interval " + " ".join(value.lower().split()).removeprefix("interval ")
            elif _FORMS[key] in (_SWITCH, _MODE):
                value = value.lower()
            if not re.fullmatch(pattern, value.lower()):
                raise DeclarationError(f"{table}: property {key} is {given!r}. Give {advice}.")
        elif key == MATERIALIZED_VIEW:
            raise DeclarationError(f"{table}: only CREATE MATERIALIZED VIEW sets {key}.")
        elif key.lower().startswith(("delta.universalformat.", "delta.enableicebergcompat")):
            raise DeclarationError(
                f"{table}: the property {key} is not supported. For Iceberg readers, set "
                f"{ICEBERG} to true."
            )
        elif key.lower().startswith("delta.") and not key.startswith(CONSTRAINT_PREFIX):
            raise DeclarationError(
                f"{table}: the property {key} is not supported. The supported Delta properties "
                f"are {', '.join(sorted(_FORMS))} and {CONSTRAINT_PREFIX}<name>."
            )
        checked[key] = value
    return checked


def check_dataset_properties(table: str, properties: Mapping[str, object]) -> dict[str, str]:
    checked = check_properties(table, properties)
    for needed in (CHANGE_FEED, COMMIT_TIMESTAMPS):
        if checked.get(needed) == "false":
            raise DeclarationError(f"{table}: a dataset needs {needed}. Leave the property out.")
    return checked
