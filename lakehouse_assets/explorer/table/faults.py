"""Turns an error in one part of the page into a message there, so that the rest still shows."""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.delta.failures import explained, summary
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.explorer.text import log_text


def or_fault(table: str, make: Callable[[], Json]) -> Json:
    try:
        with explained(table):
            return make()
    except LakehouseError as error:
        return {"fault": log_text(str(error))}
    except (Exception, pl.exceptions.PanicException) as error:
        # Any writer may have made the log, so it can be malformed in any way.
        cause = f"{table}: its log or its files are not as Delta defines them ({summary(error)})."
        return {"fault": log_text(f"{cause} Check it with the engine that wrote it.")}
