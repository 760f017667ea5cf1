"""Dagster sensors that keep the tables current."""
