"""The table-valued function table_changes."""

from bisect import bisect_right
from datetime import date, datetime

from sqlglot import exp

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import existing, load_snapshot
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.table import Table
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.sql.analyzer.clauses.analyzer import Planned
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.storage import clock


def table_changes(compiler: "Compiler", call: exp.Expr, *, by_path: bool) -> Planned:
    table = compiler.constant(call.expressions[0]) if len(call.expressions) in (2, 3) else None
    if not isinstance(table, str):
        raise SqlError("Write table_changes('table', first version or time [, last]).", call)
    try:
        name = Name(("delta", table)) if by_path else _whole_name(table)
        log = compiler.context.tables.existing(Name(name.parts))
    except SqlError as error:
        raise SqlError(str(error), call) from None
    with explained(log.name):
        start, *end = (
            _version(compiler, log, each, is_start=place == 0)
            for place, each in enumerate(call.expressions[1:])
        )
        last = end[0] if end else compiler.latest(log).version
        rows = Table(log).changes(start, last)
        _check_recorded(log, start, last)
    return compiler.frame(rows)


def _check_recorded(log: Log, start: int, end: int) -> None:
    """Refuse versions without the change feed, in which rewritten rows would look changed."""
    is_on = load_snapshot(log, max(start, existing(log).oldest_snapshot)).metadata.is_on(
        CHANGE_FEED
    )
    unrecorded = []
    for commit in map(log.commit, range(start, end + 1)):
        for action in commit.of_kind("metaData"):
            is_on = Metadata(log.name, action).is_on(CHANGE_FEED)
        unrecorded += [] if is_on else [commit.version]
    if unrecorded:
        advice = f"Start at version {unrecorded[-1] + 1}."
        if unrecorded[-1] == end:
            advice = f"Turn it on with SET TBLPROPERTIES ('{CHANGE_FEED}' = 'true')."
        raise HistoryError(
            f"{log.name}: the change feed was off at version {unrecorded[-1]}. {advice}"
        )


def _whole_name(text: str) -> Name:
    words = Words(text)
    name = words.name()
    words.end()
    return name


def _version(compiler: "Compiler", log: Log, node: exp.Expr, *, is_start: bool) -> int:
    """Resolve a bound of table_changes. A time gives the next commit as start, the last as end."""
    if type(given := compiler.constant(node)) is int:
        return given
    if not isinstance(given, str | date):
        raise SqlError("Expected a version or a timestamp.", node)
    moment = compiler.constant(node, types.TIMESTAMP)

    def time_of(version: int) -> datetime:
        return clock.to_datetime(log.commit_time_ms(log.commit(version)))

    listing = existing(log)
    versions = range(listing.oldest_commit, listing.latest + 1)
    found = versions.start + bisect_right(versions, moment, key=time_of) - 1
    if found < versions.start and (versions.start > 0 or not is_start):
        raise HistoryError(
            f"{log.name}: {moment.isoformat()} is before the first commit in the log. "
            f"It has the changes of versions {versions.start} to {listing.latest}."
        )
    return found + (is_start and (found < 0 or time_of(found) < moment))
