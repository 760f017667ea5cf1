"""Keeping secrets and rows' values out of Dagster's storage, from which we cannot erase them."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
import polars as pl

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.quoting import HIDDEN, foreign, without_values
from lakehouse_assets.resources.binding import SHOW_VALUES_KEY, STORAGE_KEY
from lakehouse_assets.storage.redaction import mask_settings


class Redactor:
    """Masks secrets and hides rows' values in all text that a step or a tick gives Dagster.

    `to_see` says where a user finds the values that a failure hides.
    """

    def __init__(self, resources: Any, to_see: str = "") -> None:
        self.shows_values: bool = getattr(resources, SHOW_VALUES_KEY)
        self._options = getattr(resources, STORAGE_KEY).storage_options or {}
        self._to_see = to_see or "pass show_values=True to lh.build_definitions"

    def text(self, message: str) -> str:
        options = {
            name: given.get_value() if isinstance(given, dg.EnvVar) else str(given)
            for name, given in self._options.items()
        }
        message = mask_settings(message, options)
        return message if self.shows_values else without_values(message)

    def reason(self, error: BaseException) -> str:
        message = str(error) if isinstance(error, LakehouseError) else summary(error)
        reason = self.text(message)
        # One of our errors may repeat its cause's words without marking them.
        for cause in _chain(error):
            if not self.shows_values and _may_hold_values(cause):
                for line in filter(str.strip, str(cause).splitlines()):
                    whole = rf"(?<!\w){re.escape(line)}(?!\w)"
                    reason = self.text(foreign(line)).join(re.split(whole, reason))
        return self.with_way_to_see(reason)

    def with_way_to_see(self, reason: str) -> str:
        note = f"\nValues are kept out of Dagster. To see them, {self._to_see}."
        return reason + note if HIDDEN in reason else reason

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Redact what is raised or logged inside. Dagster stores errors with all their causes."""
        loggers = [
            logging.getLogger(name)
            for name in list(logging.root.manager.loggerDict)
            if name.startswith("lakehouse_assets.")
        ]
        for logger in loggers:
            logger.addFilter(self)
        try:
            yield
        except dg.Failure:
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            failure = dg.Failure(self.reason(error), {"traceback": self._trace(error)})
            try:
                raise failure from None
            finally:
                failure.__context__ = None  # Dagster logs it in spite of `from None`.
        finally:
            for logger in loggers:
                logger.removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        """Redact a log record, since Dagster captures what our loggers write to stderr."""
        record.msg, record.args = self.text(record.getMessage()), None
        return True

    def _trace(self, error: BaseException) -> str:
        """The traceback of each cause, with its message only if values are shown."""
        if self.shows_values:
            return self.text("".join(traceback.format_exception(error)))
        places = (
            "".join(traceback.format_tb(each.__traceback__)) + type(each).__name__
            for each in reversed(_chain(error))
        )
        return self.text("\n\n".join(places))


def _may_hold_values(error: BaseException) -> bool:
    """Whether an error may quote unmarked values. A broker's error or timeout does not."""
    is_kafkas = type(error).__name__ == "KafkaException"
    return not (is_kafkas or isinstance(error, LakehouseError | TimeoutError | ExceptionGroup))


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for each in chain:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        causes = (*members, each.__cause__ or each.__context__)
        chain += (it for it in causes if it and it not in chain)
    return chain
