"""Dagster sensors and schedules that keep the tables current and in good shape."""
