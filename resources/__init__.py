"""Dagster resources: where tables lie, and how long they keep their history."""
