"""The state files in a table's folder: which one is in force, and who consumes the table."""
