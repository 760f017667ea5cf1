"""The order of a bronze table's files, for the streaming tables that depend on it."""
