"""Column names and types: matching headers to columns, and parsing text into declared types."""
