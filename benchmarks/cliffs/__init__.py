"""Workloads whose cost could follow the table instead of the change."""
