"""A table's columns in relation to its inputs': lineage, renamed headers and changed types."""
