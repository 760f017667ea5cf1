"""The Dagster code location that `lakehouse dev` serves for a pipeline file."""

import os

import dagster as dg

from lakehouse_assets.assets.definitions import build_definitions
from lakehouse_assets.cli.commands.dev import PIPELINE_VARIABLE
from lakehouse_assets.cli.project import load_project


def _load() -> dg.Definitions:
    project = load_project(os.environ[PIPELINE_VARIABLE])
    found = project.definitions or build_definitions(project.datasets)
    # Starting a process for each table would take far longer than refreshing it.
    executor = found.executor or dg.in_process_executor
    return dg.Definitions.merge(found, dg.Definitions(executor=executor))


defs = _load()
