"""Dagster resources: where tables lie, how long they keep their history, and Spark."""
