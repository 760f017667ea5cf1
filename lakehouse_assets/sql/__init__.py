"""Delta Lake's SQL."""
