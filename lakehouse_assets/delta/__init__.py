"""Delta tables: the log, reading, writing and transactions."""
