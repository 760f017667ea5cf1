"""DuckDB's dialect. We resolve the names, and DuckDB itself says what each expression means."""
