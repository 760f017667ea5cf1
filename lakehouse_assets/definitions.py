"""The shop as a Dagster code location."""

import dagster as dg

from lakehouse_assets.assets.definitions import build_definitions
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.shop import bronze, gold, models, silver

defs = dg.Definitions.merge(
    build_definitions(
        bronze,
        silver,
        gold,
        models,
        storage=Storage(),
        retention=Retention(files="7 days", log="30 days"),
    ),
    # Starting a process for each table would take far longer than refreshing it.
    dg.Definitions(executor=dg.in_process_executor),
)
