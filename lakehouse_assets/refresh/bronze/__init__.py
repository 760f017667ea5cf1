"""Loading a source's rows into a bronze table, and changing its columns' types."""
