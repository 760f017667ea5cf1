"""Taking JSON text apart while keeping numbers as written: in Python, and a column at a time."""
