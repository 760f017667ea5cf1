"""The Delta protocol as values: actions, schema, metadata, statistics and partition values."""
