"""The logical plan of a query, and its SQL for DuckDB."""
