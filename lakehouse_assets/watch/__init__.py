"""Keeping tables current in one process, with no Dagster."""
