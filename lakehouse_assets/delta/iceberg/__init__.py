"""Iceberg metadata over a Delta table's own Parquet files."""
