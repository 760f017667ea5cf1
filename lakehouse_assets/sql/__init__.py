"""Runs Delta Lake's SQL. Queries are compiled for DuckDB, and changes commit as transactions."""
