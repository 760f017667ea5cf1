"""A streaming table's new input rows, and the order in which they arrived."""
