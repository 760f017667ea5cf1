"""Dagster resources: storage, retention, Spark and the I/O manager."""
