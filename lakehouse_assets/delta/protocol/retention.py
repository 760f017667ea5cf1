"""Retention periods: of deleted files, of the log, and of history for slow consumers."""

from datetime import timedelta

from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.properties import FILE_RETENTION, LOG_RETENTION, MAX_LAG, parse_duration

GRACE = timedelta(hours=24)
"""How long a writer may take to commit the files that it has staged."""

_SAFE = timedelta(days=7)
_DEFAULTS = {FILE_RETENTION: _SAFE, LOG_RETENTION: timedelta(days=30), MAX_LAG: timedelta(days=90)}


def stated(metadata: Metadata, name: str) -> timedelta:
    """A retention property's duration, or its default."""
    if (text := metadata.properties.get(name)) is None:
        return _DEFAULTS[name]
    if (duration := parse_duration(text)) is None:
        raise DeclarationError(
            f"{metadata.table}: property {name} is {text!r}, which is no length of time, so "
            'nothing was removed. Set it to one such as "interval 30 days".'
        )
    return duration


def of_log(metadata: Metadata, retain: timedelta | None) -> timedelta:
    """The log's retention. By default it is at least the files', which are no use without it."""
    keep = stated(metadata, LOG_RETENTION)
    if LOG_RETENTION in metadata.properties:
        return keep
    return max(keep, stated(metadata, FILE_RETENTION) if retain is None else retain)


def check_stated(metadata: Metadata) -> None:
    for name in _DEFAULTS:
        stated(metadata, name)


def check_retain(owner: str, retain: object, *, force: bool) -> None:
    if retain is None:
        return
    if not isinstance(retain, timedelta) or retain < timedelta():
        raise DeclarationError(
            f"{owner}: retain is {retain!r}. Pass a timedelta that is not negative, such as "
            "timedelta(days=7)."
        )
    if retain < _SAFE and not force:
        raise DeclarationError(
            f"{owner}: a retention of {in_words(retain)} is below 7 days (168 hours), and could "
            "delete files that a reader is still using. Force it if you are sure that none is."
        )


def in_ms(duration: timedelta) -> int:
    return duration // timedelta(milliseconds=1)


def in_words(duration: timedelta) -> str:
    hours = duration / timedelta(hours=1)
    amount, unit = (hours / 24, "day") if hours >= 48 else (hours, "hour")
    if 0 < hours < 1:
        amount, unit = hours * 60, "minute"
    return f"{round(amount, 1):g} {unit}{'s' * (round(amount, 1) != 1)}"
